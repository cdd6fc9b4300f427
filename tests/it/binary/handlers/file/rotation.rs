//! `rotate` and `compress`: finished files are whole, and no line is lost on the way.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use super::super::job::{Job, RUN, assert_says, sorted};
use crate::support::{Process, Signal, bodies};

const LIVE: &str = "out/a.txt";
const ONE_AT_A_TIME: &str = "batch.size = 1\nconcurrency = 1";
/// The date that a file gets which was last written one second into 1970.
const OLD: &str = "a-19700101T000001";

fn job(keys: &str, settings: &str) -> Job {
    let job = Job::new(&format!("kind = 'file', path = '{LIVE}', {keys}"), settings);
    fs::create_dir(job.path("out")).unwrap();
    job
}

fn names(job: &Job) -> Vec<String> {
    let entries = fs::read_dir(job.path("out")).unwrap();
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
    let mut names: Vec<_> = entries.map(|entry| name(entry).unwrap()).collect();
    names.sort();
    names
}

/// The text of each finished file, in the order of their names. Panics at one that is not whole.
fn finished(job: &Job) -> Vec<String> {
    let unpack = |name: String| {
        let mut file = File::open(job.path(&format!("out/{name}"))).unwrap();
        let mut text = String::new();
        match name.rsplit('.').next() {
            Some("gz") => GzDecoder::new(file).read_to_string(&mut text),
            Some("zst") => zstd::Decoder::new(file).unwrap().read_to_string(&mut text),
            _ => file.read_to_string(&mut text),
        }
        .unwrap();
        assert!(text.ends_with('\n'), "{name}");
        text
    };
    let names = names(job).into_iter().filter(|name| name.starts_with("a-"));
    names.map(unpack).collect()
}

#[track_caller]
fn assert_only_finished_files(job: &Job, extension: &str) {
    let is_finished = |name: &String| name.starts_with("a-") && name.ends_with(extension);
    assert!(names(job).iter().all(is_finished), "{:?}", names(job));
}

fn write_old_live_file(job: &Job, text: impl AsRef<[u8]>) {
    let file = File::open(job.write(LIVE, text)).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(1))
        .unwrap();
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn files_are_finished_before_they_pass_their_size_and_at_the_end_of_a_job() {
    for (compress, extension) in [
        ("", "Z.txt"),
        (", compress = 'gzip'", "Z.txt.gz"),
        (", compress = 'zstd'", "Z.txt.zst"),
    ] {
        let job = job(&format!("rotate.bytes = 7{compress}"), ONE_AT_A_TIME);
        job.publish(["aa", "bb", "cc", "longer than a file", "dd"])
            .await;
        let run = job.ends(0).await;
        let expected = ["aa\nbb\n", "cc\n", "longer than a file\n", "dd\n"];
        assert_eq!(finished(&job), expected);
        assert_eq!(run.events("file_finished").len(), 4);

        job.ends(0).await;
        assert_eq!(finished(&job), expected);
        assert_only_finished_files(&job, extension);
    }
}

#[tokio::test]
async fn a_job_that_stalls_finishes_its_file_too() {
    let job = job("compress = 'gzip'", "");
    job.publish(["a", "two\nlines"]).await;
    job.ends(3).await;
    assert_eq!(finished(&job), ["a\n"]);
    assert_only_finished_files(&job, ".gz");
}

#[tokio::test]
async fn a_file_is_finished_on_time_though_no_unit_comes() {
    let job = job("rotate.every = '200ms', compress = 'zstd'", "");
    let mut run = job.spawn(&["run"]);
    for (count, unit) in [(1, "a"), (2, "b")] {
        job.publish([unit]).await;
        run.until("a finished file", || finished(&job).len() == count)
            .await;
    }
    run.stop(Signal::TERM).await.exited(0);
    assert_eq!(finished(&job), ["a\n", "b\n"]);
}

#[tokio::test]
async fn a_daemon_goes_on_with_its_file_after_a_restart_unless_it_is_from_an_earlier_period() {
    let job = job("rotate.every = '365d'", "");
    write_old_live_file(&job, "whole\ntor");
    for (unit, live) in [("a", "a\n"), ("b", "a\nb\n")] {
        job.publish([unit]).await;
        let mut run = job.spawn(&["run"]);
        run.until("the line", || job.read(LIVE) == live).await;
        run.stop(Signal::TERM).await.exited(0);
    }
    assert_eq!(names(&job), [&format!("{OLD}.000Z.txt"), "a.txt"]);
    assert_eq!(finished(&job), ["whole\ntor\n"]);
}

#[tokio::test]
async fn a_name_that_is_taken_is_never_overwritten() {
    let cases = [
        ("rotate.bytes = 100", "txt", b"theirs\n".to_vec()),
        ("compress = 'gzip'", "txt.gz", gzip("theirs\n")),
    ];
    for (keys, extension, theirs) in cases {
        let job = job(keys, "");
        job.write(&format!("out/{OLD}.000Z.{extension}"), theirs);
        write_old_live_file(&job, "ours\n");
        job.ends(0).await;
        assert_eq!(finished(&job), ["theirs\n", "ours\n"]);
        assert_eq!(names(&job)[1], format!("{OLD}.001Z.{extension}"));
    }
}

#[tokio::test]
async fn an_archive_is_no_more_open_than_its_lines_were() {
    let job = job("compress = 'gzip'", "");
    let private = fs::Permissions::from_mode(0o600);
    fs::set_permissions(job.write(LIVE, "a\n"), private).unwrap();
    job.ends(0).await;
    let archive = job.path(&format!("out/{}", names(&job)[0]));
    assert_eq!(
        archive.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

/// The hidden names are a stored format, so they are spelt out here.
#[tokio::test]
async fn the_next_start_finishes_what_a_kill_left_at_any_step() {
    let (lines, whole) = (b"old\n".to_vec(), gzip("old\n"));
    let steps: [&[(&str, &[u8])]; 6] = [
        &[("plain", &lines)],
        &[("plain", &lines), ("part", b"")],
        &[("plain", &lines), ("part", &whole[..12])],
        &[("plain", &lines), ("part", &whole)],
        &[("plain", &lines), ("whole", &whole)],
        &[("whole", &whole)],
    ];
    for left in steps {
        // The setting has changed meanwhile, and the live file wants the same date.
        for keys in ["compress = 'gzip'", "compress = 'zstd'"] {
            let job = job(keys, "");
            job.write("out/.a.txt.feedmill1.lock", "");
            for (stage, bytes) in left {
                job.write(&format!("out/.a.txt.feedmill1.1000.gz.{stage}"), bytes);
            }
            write_old_live_file(&job, "new\n");
            job.ends(0).await;
            assert_eq!(finished(&job), ["old\n", "new\n"], "{left:?}");
            assert_only_finished_files(&job, "");
        }
    }
}

#[tokio::test]
async fn what_was_left_is_finished_even_if_the_path_is_no_longer_rotated() {
    let job = job("format = 'lines'", "");
    job.write("out/.a.txt.feedmill1.1000.gz.plain", "old\n");
    job.spawn(&["run"]).event("file_finished").await;
    assert_eq!(finished(&job), ["old\n"]);
}

#[tokio::test]
async fn kills_at_any_moment_lose_no_line_and_leave_no_broken_archive() {
    let settings = "batch.size = 5\nconcurrency = 1";
    let job = job("rotate.bytes = 100, compress = 'gzip'", settings);
    let units = bodies(1_000);
    job.publish(&units).await;
    for _ in 0..6 {
        let (before, mut run) = (finished(&job).len(), job.spawn(&["run"]));
        let has_gone_on = || {
            let archives = finished(&job);
            archives.len() > before || archives.concat().contains(&units[999])
        };
        run.until("another archive", has_gone_on).await;
        run.stop(Signal::KILL).await;
    }
    job.ends(0).await;
    let text = finished(&job).concat();
    let mut lines = sorted(&text);
    lines.dedup();
    assert_eq!(lines, units);
    assert_only_finished_files(&job, ".gz");
}

#[tokio::test]
async fn units_are_handled_while_compression_waits() {
    let job = job("rotate.bytes = 1, compress = 'gzip'", ONE_AT_A_TIME);
    let lock = File::create(job.path("out/.a.txt.feedmill1.lock")).unwrap();
    lock.lock().unwrap();
    job.publish(["a", "b", "c"]).await;
    let mut run = job.start();
    let waiting = || {
        names(&job)
            .iter()
            .filter(|name| name.ends_with(".plain"))
            .count()
    };
    run.until("three rotated files", || waiting() == 3).await;
    assert!(finished(&job).is_empty() && run.is_running());

    lock.unlock().unwrap();
    run.wait().await.exited(0);
    assert_eq!(finished(&job), ["a\n", "b\n", "c\n"]);
}

#[tokio::test]
async fn workers_and_pipelines_that_share_a_path_write_each_line_once() {
    let second = format!(
        "batch.size = 5\nconcurrency = 2\n[feeds.more]\nkind = 'local'\n\
         [pipelines.plain]\nfeed = 'more'\nbatch.size = 5\n\
         handler = {{ kind = 'file', path = '{LIVE}' }}"
    );
    let job = job("rotate.bytes = 100, compress = 'zstd'", &second);
    let units = bodies(900);
    job.publish(&units[..600]).await;
    let more = job.run_with_input(&["publish", "more"], units[600..].join("\n"));
    more.await.exited(0);
    for worker in [job.start(), job.start()] {
        worker.wait().await.exited(0);
    }
    assert_eq!(sorted(&(finished(&job).concat() + &job.read(LIVE))), units);
}

#[tokio::test]
async fn a_job_does_not_complete_while_there_is_no_room_for_its_archive() {
    const LIMIT: usize = 4 << 20;
    let job = job("compress = 'zstd'", "");
    let mut noise = vec![0; LIMIT + (1 << 18)];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise.push(b'\n');
    write_old_live_file(&job, &noise);
    // A limit on a file's size cuts a write short as a full disk does.
    let limited = format!(r#"trap '' XFSZ; ulimit -f {}; exec "$@""#, LIMIT / 512);
    let mut command = Command::new("sh");
    command.args(["-c", &limited, "sh", env!("CARGO_BIN_EXE_feedmill")]);
    command.args(RUN).args(["-c", "feedmill.toml"]);
    let mut run = Process::spawn(command.env_remove("RUST_LOG").current_dir(job.dir()));
    assert_says(
        &run.event("file_not_finished").await["message"],
        "File too large",
    );
    run.stop(Signal::TERM).await.exited(4);
    assert!(names(&job).iter().all(|name| name.starts_with('.')));

    job.ends(0).await;
    let archive = format!("{OLD}.000Z.txt.zst");
    assert_eq!(names(&job), [&*archive]);
    let archive = File::open(job.path(&format!("out/{archive}"))).unwrap();
    assert!(zstd::decode_all(archive).unwrap() == noise);
}

#[tokio::test]
async fn a_link_is_refused_before_any_unit_is_taken() {
    let job = job("compress = 'gzip'", "");
    symlink("/dev/null", job.path(LIVE)).unwrap();
    job.publish(["a"]).await;
    let run = job.start().wait().await;
    assert!(matches!(run.code, Some(1 | 2)), "{run:?}");
    assert_says(&run.stderr.into(), "need a regular file");
    assert_eq!((job.left().await, names(&job)), (1, vec!["a.txt".into()]));
}

#[tokio::test]
async fn settings_that_cannot_do_what_they_seem_to_are_named() {
    let long = format!("path = '{}', compress = 'gzip'", "x".repeat(201));
    let warning = "`rotate` gives finished files dated names, and `compress`";
    for (keys, code, words) in [
        ("path = 'a-%Y%m%d.jsonl.gz'", 0, warning),
        ("path = 'a-%F.jsonl'", 0, warning),
        ("path = 'a.zst', compress = 'zstd'", 0, warning),
        ("path = '-', rotate.bytes = 1", 2, "`path` is stdout"),
        ("path = 'a', rotate = {}", 2, "`bytes`, `every` or both"),
        ("path = 'a', compress = 'xz'", 2, "gzip"),
        (&long, 2, "at most 200 bytes"),
    ] {
        let job = Job::new(&format!("kind = 'file', {keys}"), "");
        let run = job.run(&["check"]).await.exited(code);
        assert_says(&(run.stdout + &run.stderr).into(), words);
    }
    let job = job("compress = 'gzip'", "");
    let warning = job.spawn(&["run"]).event("file_not_finished").await;
    assert_says(&warning["message"], "without `rotate`");
}
