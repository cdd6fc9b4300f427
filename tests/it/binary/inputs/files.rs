//! Several files, compressed files, folders, NUL lists, pipes and `--min-units`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use super::{assert_refused, assert_same, bodies, doubts, project, publish, utf16};
use crate::support::{Process, Project};

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

async fn marker(project: &Project) -> Value {
    let status = project.run(&["status", "--json"]).await.exited(0);
    serde_json::from_str::<Value>(&status.stdout).unwrap()["pipelines"][0]["marker"].take()
}

#[tokio::test]
async fn gzip_and_zstd_are_unpacked_whatever_the_file_is_called() {
    let saved = [
        ("a.gz", gzip("one\ntwo")),
        ("b.zst", zstd("one\ntwo\n")),
        ("joined.gz", [gzip("one\nt"), gzip("wo\n")].concat()),
        ("joined.zst", [zstd("one\n"), zstd("two\n")].concat()),
        ("utf16.gz", gzip(utf16("\u{feff}one\r\ntwo"))),
        ("unnamed", gzip("one\ntwo\n")),
        ("plain.gz", "one\ntwo\n".into()),
    ];
    assert_same("lines", &saved, &["one", "two"]).await;
}

#[tokio::test]
async fn a_damaged_archive_is_refused_before_any_of_it_is_published() {
    let text = crate::support::bodies(30_000).join("\n");
    let (gzipped, zstd) = (gzip(&text), zstd(&text));
    let mut tar = vec![0; 1024];
    tar[257..262].copy_from_slice(b"ustar");
    let cases: &[(&[u8], &str)] = &[
        (
            &gzipped[..gzipped.len() - 4],
            "cannot be unpacked to its end",
        ),
        (&zstd[..zstd.len() - 4], "cannot be unpacked to its end"),
        (&gzip(gzip("a")), "compressed twice"),
        (&gzip(tar), "a tar archive"),
    ];
    assert_refused("lines", cases).await;
}

#[tokio::test]
async fn other_compression_is_refused_for_its_true_cause() {
    let project = project();
    for (start, words) in [
        (&b"\xfd7zXZ\0\0\x04\r\x01"[..], "compressed with xz"),
        (b"BZh91AY&SY\r\x01", "compressed with bzip2"),
    ] {
        let run = project.run_with_input(&["publish", "in"], start).await;
        let stderr = run.exited(1).stderr;
        assert!(stderr.contains(words), "{stderr}");
    }
    let like_bzip2 = project.run_with_input(&["publish", "in"], "BZh9\n").await;
    like_bzip2.exited(0);
    assert_eq!(bodies(&project).await, ["BZh9"]);
}

#[tokio::test]
async fn raw_makes_one_unit_of_each_file_and_unpacks_none() {
    let project = project();
    project.write("a.gz", gzip("x"));
    project.write("empty", "");
    let arguments = ["a.gz", "empty", "--format", "raw"];
    publish(&project, &arguments).await.exited(0);
    let units = project.run(&["run", "--until", "empty"]).await.stdout;
    assert_eq!(units.lines().count(), 2);
    assert!(units.contains(r#""body_base64":"H4sI"#), "{units}");
}

#[tokio::test]
async fn more_files_than_stay_open_and_a_pipe_are_published_in_order() {
    let project = project();
    let mut names = crate::support::bodies(40);
    for name in &names {
        project.write(name, name);
    }
    names.insert(20, "-".into());
    let arguments: Vec<_> = names.iter().map(String::as_str).collect();
    let arguments = [&["publish", "in"], &arguments[..]].concat();
    project.run_with_input(&arguments, "-").await.exited(0);
    assert_eq!(bodies(&project).await, names);
}

#[tokio::test]
async fn input_that_is_checked_first_leaves_the_feed_and_its_marker_alone_when_it_is_bad() {
    let project = project();
    project.run(&["seal", "in", "--run", "old"]).await.exited(0);
    project.write("good", "a\nb\n");
    project.write("bad", "c\nd\re\n");
    let dies = "printf 'a\\n1\\n'; exit 7";
    let cases: [(&[&str], &str); 7] = [
        (&["good", "bad"], "bad, line 2: it holds a carriage return"),
        (&["good", "missing"], "cannot read missing"),
        (
            &["good", "--min-units", "3"],
            "found 2 units in good, and --min-units asks for 3",
        ),
        (
            &["--min-units", "1", "--", "true"],
            "found 0 units in the output of `true`",
        ),
        (
            &["--format", "csv", "--", "sh", "-c", dies],
            "exit status: 7",
        ),
        (&["--format", "paths"], "so name one"),
        (&["-", "-"], "only once"),
    ];
    for (arguments, words) in cases {
        let run = publish(&project, &[&["--seal"], arguments].concat()).await;
        let is_usage = ["missing", "paths", "-"].contains(&arguments[1]);
        let stderr = run.exited(if is_usage { 2 } else { 1 }).stderr;
        assert!(stderr.contains(words), "{stderr}");
    }
    assert_eq!(marker(&project).await, "old");

    let enough = ["good", "--min-units", "2", "--seal", "--run", "new"];
    publish(&project, &enough).await.exited(0);
    assert_eq!(marker(&project).await, "new");
    assert_eq!(bodies(&project).await, ["a", "b"]);
}

#[tokio::test]
async fn a_file_that_changes_after_its_check_is_not_sealed() {
    let project = project();
    project.write("first", "a\n");
    let (reader, mut writer) = std::io::pipe().unwrap();
    let arguments = ["publish", "in", "first", "-", "--seal"];
    let run = Process::spawn(project.command(&arguments).stdin(reader));
    // More than a pipe holds, so this returns only once the check has passed the first file.
    writer.write_all(&vec![b' '; 2 << 20]).unwrap();
    project.write("first", "b\n");
    drop(writer);
    let stderr = run.wait().await.exited(1).stderr;
    assert!(stderr.contains("first changed while"), "{stderr}");
    assert_eq!(marker(&project).await, Value::Null);
}

#[tokio::test]
async fn a_folder_gives_its_files_sorted_and_says_what_it_left_out() {
    let project = project();
    fs::create_dir_all(project.path("d/b/empty")).unwrap();
    for name in ["d/c", "d/b/two\nlines", "d/a b", "d/.hidden", "single"] {
        project.write(name, "");
    }
    for (target, link) in [
        ("c", "d/link"),
        (".", "d/loop"),
        ("gone", "d/x"),
        ("d/b", "e"),
    ] {
        symlink(target, project.path(link)).unwrap();
    }
    let arguments = ["d/", "single", "e", "--format", "paths"];
    let run = publish(&project, &arguments).await.exited(0);
    assert!(
        matches!(&doubts(&run)[..], [doubt] if doubt.contains("2 in all")),
        "{run:?}"
    );
    let expected = [
        "d/.hidden",
        "d/a b",
        "d/b/two\nlines",
        "d/c",
        "d/link",
        "single",
        "e/two\nlines",
    ];
    assert_eq!(bodies(&project).await, expected);

    let stderr = publish(&project, &["d"]).await.exited(2).stderr;
    assert!(stderr.contains("the format `paths`"), "{stderr}");
}

#[tokio::test]
async fn entries_of_a_nul_list_are_kept_byte_for_byte() {
    let saved = [
        ("list", " a\r\nb \0c\0".into()),
        ("unended", " a\r\nb \0\0c".into()),
        ("list.gz", gzip(" a\r\nb \0c\0")),
    ];
    assert_same("nul", &saved, &[" a\r\nb ", "c"]).await;
    assert_refused("nul", &[(b"a\nb\n", "line breaks and no NUL")]).await;
}

#[tokio::test]
async fn the_default_format_warns_of_a_table_or_an_array_and_still_cuts_lines() {
    let project = project();
    let cases = [
        ("t.CSV", "a,b\n1,2\n", Some("--format csv"), 2),
        ("t.tsv.gz", "a\n1\n", Some("--format csv"), 2),
        ("one", "[1, 2]\n", Some("--format json"), 1),
        (
            "spread",
            "[{\"a\":1},\n{\"a\":2}]\n",
            Some("--format json"),
            2,
        ),
        ("indented", "[\n1\n]\n", Some("--format json"), 3),
        ("arrays", "[1]\n[2]\n", None, 2),
        ("csv", "[INFO] started\n", None, 1),
    ];
    for (name, text, advice, units) in cases {
        project.write(name, text);
        let run = publish(&project, &[name]).await.exited(0);
        let doubts = doubts(&run);
        assert_eq!(doubts.len(), usize::from(advice.is_some()), "{name}");
        assert!(
            advice.is_none_or(|advice| doubts[0].contains(advice)),
            "{name}"
        );
        assert_eq!(run.events("published")[0]["units"], units, "{name}");
    }
    let meant = publish(&project, &["t.CSV", "one", "--format", "lines"]).await;
    assert_eq!(doubts(&meant.exited(0)), [""; 0]);
}

#[tokio::test]
async fn a_piece_that_never_ends_is_refused_at_the_limit_and_its_producer_is_stopped() {
    let project = project();
    for (format, start, words) in [
        (
            "lines",
            "a\\n",
            "line 2: it is longer than the limit of 64 MiB",
        ),
        (
            "nul",
            "a\\0",
            "entry 2: it is longer than the limit of 64 MiB",
        ),
        (
            "csv",
            "a\\n\"",
            "line 2: the quote that opens column 1 is not closed, or the row",
        ),
    ] {
        let script = format!("printf '{start}'; exec tr '\\0' x < /dev/zero");
        let run = publish(&project, &["--format", format, "--", "sh", "-c", &script]).await;
        let stderr = run.exited(1).stderr;
        assert!(stderr.contains(words), "{stderr}");
    }
}
