//! One run of `each`: its inputs, its flags and what it prints.

use super::{Desk, shows};
use crate::support::Process;

#[tokio::test]
async fn success_prints_only_the_commands_output_and_leaves_nothing_behind() {
    let desk = Desk::new("a $(b) c;d");
    let mut command = desk.command(&["-j", "1", "--", "echo", "got"]);
    command.stdin(std::fs::File::open(desk.work.path("list")).unwrap());
    let done = Process::spawn(&mut command).wait().await.exited(0);
    assert_eq!(
        (&*done.stdout, &*done.stderr),
        ("got a\ngot $(b)\ngot c;d\n", "")
    );
    assert_eq!(std::fs::read_dir(desk.work.dir()).unwrap().count(), 2);
}

#[tokio::test]
async fn a_shells_script_gets_the_input_as_the_argument_that_it_reads() {
    let desk = Desk::new("a");
    for script in ["echo \"$1\"", "echo $0", "cat; echo"] {
        let mut command = desk.command(&["list", "--", "sh", "-c", script]);
        assert_eq!(
            Process::spawn(&mut command).wait().await.exited(0).stdout,
            "a\n"
        );
    }
}

#[tokio::test]
async fn a_reader_that_leaves_stops_it_quietly() {
    let desk = Desk::new(&"a ".repeat(1000));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ended = desk
        .command(&["list", "--", "echo"])
        .stdout(writer)
        .output()
        .unwrap();
    assert_eq!((ended.status.code(), &*ended.stderr), (Some(4), &b""[..]));
}

#[tokio::test]
async fn a_table_gives_fields_and_a_folder_gives_paths() {
    let desk = Desk::new("");
    desk.work.write("t.csv", "city,n\n\"Rio, BR\",1\n");
    assert_eq!(
        desk.each("t.csv -- echo {n}:{city}").await.exited(0).stdout,
        "1:Rio, BR\n"
    );
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packed, b"n\n7\n").unwrap();
    desk.work.write("t.csv.gz", packed.finish().unwrap());
    assert_eq!(
        desk.each("t.csv.gz -- echo {n}").await.exited(0).stdout,
        "7\n"
    );
    desk.work
        .write("photo.jpg", b"\xff\xd8\xff\xe0\0\x10JFIF\0");
    shows(
        &desk.each("photo.jpg -- echo").await.exited(2).stderr,
        &["photo.jpg", "name"],
    );
    desk.work.write("in/a.txt", "");
    desk.work.write("in/b/c.txt", "");
    for _ in 0..2 {
        let mut command = desk.command(&["in", "--output", "in/out", "--", "echo", "{/.}"]);
        command.env("XDG_STATE_HOME", desk.work.path("in/state"));
        Process::spawn(&mut command).wait().await.exited(0);
        assert_eq!(desk.work.lines("in/out"), ["a", "c"]);
    }
}

#[tokio::test]
async fn output_is_whole_and_with_k_in_input_order() {
    let desk = Desk::new("first second");
    // The first ends only after the second, and both have begun to print by then.
    let script = "echo $1; touch $1; until [ -e first ] && [ -e second ]; do sleep 0.01; done\n\
                  [ $1 = second ] || until [ -e over ]; do sleep 0.01; done; echo $1; touch over";
    desk.work.write("race.sh", script);
    let ordered = desk.each("list -j 2 -k -- sh race.sh").await.exited(0);
    assert_eq!(ordered.stdout, "first\nfirst\nsecond\nsecond\n");
    let whole = desk.each("list -j 2 -- sh race.sh").await.exited(0).stdout;
    shows(&whole, &["first\nfirst\n", "second\nsecond\n"]);
}

#[tokio::test]
async fn many_failures_in_a_row_pause_nothing_and_are_listed_by_input() {
    let bad: Vec<_> = (1..=12).map(|n| format!("bad{n}")).collect();
    let desk = Desk::new(&(bad.join(" ") + " good"));
    let ended = desk.each("list -j 1 -- sh do.sh").await.exited(3);
    assert_eq!(ended.stdout, "did good\n");
    assert_eq!(desk.work.lines("tried").len(), 13);
    let closing = "12 of 13 inputs failed. To run only those again:\n";
    shows(
        &ended.stderr,
        &[
            "\nbad12         exited with code 75: cannot do bad12\n",
            closing,
        ],
    );
    assert!(
        ended
            .stderr
            .ends_with(" each list -j 1 --resume -- sh do.sh\n")
    );
    assert!(
        !ended.stderr.contains("batch") && !ended.stderr.contains("warning"),
        "{}",
        ended.stderr
    );
}

#[tokio::test]
async fn retries_a_timeout_and_max_dead_take_effect() {
    let desk = Desk::new("bad");
    desk.each("list --retries 1 -- sh do.sh").await.exited(3);
    assert_eq!(desk.tried(), "bad bad");
    desk.list("hang");
    shows(
        &desk
            .each("list --timeout 0.1 -- sh do.sh")
            .await
            .exited(3)
            .stderr,
        &["\nhang ", "100ms"],
    );
    desk.list(&"bad ".repeat(200));
    let ended = desk
        .each("list -j 1 --max-dead 2 -- sh do.sh")
        .await
        .exited(1);
    shows(&ended.stderr, &["Gave up", "--max-dead", "to go"]);
}

#[tokio::test]
async fn a_mistake_in_the_command_is_refused_before_anything_runs() {
    let desk = Desk::new("a");
    for (arguments, words) in [
        ("list echo", "after `--`"),
        ("list -- ehco", "`ehco` is not in PATH"),
        ("list -- sh od.sh", "od.sh"),
        ("list -- sh -c cat<{}", "\"$1\""),
        ("lsit -- echo", "lsit"),
    ] {
        let refused = desk.each(arguments).await.exited(2);
        shows(&refused.stderr, &[words]);
        assert!(!refused.stderr.contains("pipelines."), "{}", refused.stderr);
    }
    desk.work.write("no-interpreter", "#!/nowhere\n");
    let mode = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(desk.work.path("no-interpreter"), mode).unwrap();
    shows(
        &desk.each("list -- ./no-interpreter").await.exited(1).stderr,
        &["`#!`"],
    );
}

#[tokio::test]
async fn the_printed_config_does_the_same_under_run() {
    let desk = Desk::new("");
    desk.work.write("t.csv", "n\n1\n2\n");
    let flags = "--rate 500 --retries 2 --timeout 1m --output ${o}.txt --print-config";
    let printed = desk
        .each(&format!("t.csv {flags} -- echo '\"\\${{HOME}} {{n}}"))
        .await;
    let printed = printed.exited(0).stdout;
    shows(&printed, &["rate = 500", "attempts = 3", "\"1m\""]);
    desk.work.write("feedmill.toml", &printed);
    let advised = printed.lines().nth(1).unwrap().split_whitespace().skip(2);
    desk.work.run(&advised.collect::<Vec<_>>()).await.exited(0);
    assert_eq!(
        desk.work.lines("${o}.txt"),
        ["'\"\\${HOME} 1", "'\"\\${HOME} 2"]
    );
}
