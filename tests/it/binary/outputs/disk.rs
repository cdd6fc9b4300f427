//! An output file that cannot grow.

use std::process::Command;

use super::{RUN, assert_says, project, publish};
use crate::support::{Process, Project, eventually, wrapped};

/// Notes the unit, and gives a line of that many bytes.
const PADDED: &str = r#"echo "$unit" >> ran; printf "%$((unit - 1))s\n" x"#;

fn line(length: usize) -> String {
    " ".repeat(length - 2) + "x\n"
}

#[tokio::test]
async fn a_full_disk_leaves_the_file_whole_and_the_handler_does_not_run_again() {
    let project = project(PADDED, "output = { file = 'disk/out', order = 'input' }");
    let mount = "mkdir disk && mount -t tmpfs -o size=2m none disk && head -c 1500000 /dev/zero > disk/ballast \
                 && echo mounted && exec sleep 600";
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", mount]);
    let namespace = Process::spawn(command.current_dir(project.dir()));
    eventually("the mount", async || namespace.stdout().pop()).await;
    let target = format!("--target={}", namespace.id());
    let enter = [
        "nsenter",
        &target,
        "--user",
        "--mount",
        "--wd",
        "--preserve-credentials",
    ];
    let inside = |command: &Command| Process::spawn(&mut wrapped(&enter, command));
    let cat = async || {
        inside(Command::new("cat").arg("disk/out"))
            .wait()
            .await
            .stdout
    };

    publish(&project, "1000\n").await;
    inside(&project.command(&RUN)).wait().await.exited(0);
    publish(&project, "900000\n").await;
    let mut job = inside(&project.command(&RUN));
    let is_full = |line: &serde_json::Value| line.to_string().contains("is full");
    job.log_line("a full disk", is_full).await;
    // Each further try makes the file longer for a moment.
    let is_whole = async || (cat().await == line(1000)).then_some(());
    eventually("the file to be whole", is_whole).await;

    let removal = inside(Command::new("rm").arg("disk/ballast"));
    removal.wait().await.exited(0);
    job.wait().await.exited(0);
    assert!(cat().await == line(1000) + &line(900_000));
    assert_eq!(project.lines("ran"), ["1000", "900000"]);
}

/// A project whose file is at a limit on its size, which is above that of every other file.
async fn at_limit() -> Project {
    let project = project(PADDED, "output.file = 'out'");
    publish(&project, "3000000\n").await;
    project.run(&RUN).await.exited(0);
    publish(&project, "1000\n").await;
    project
}

fn limited(project: &Project, bytes: usize) -> Process {
    let limit = ["prlimit", "--core=0", &format!("--fsize={bytes}"), "--"];
    Process::spawn(&mut wrapped(&limit, &project.command(&RUN)))
}

#[tokio::test]
async fn a_worker_that_dies_between_the_intent_and_the_append_writes_the_result_later() {
    let project = at_limit().await;
    // The kernel kills a process that writes at its limit.
    assert_eq!(limited(&project, 3_000_000).wait().await.code, None);
    project.run(&RUN).await.exited(0);
    assert!(project.read("out") == line(3_000_000) + &line(1000));
    assert_eq!(project.lines("ran"), ["3000000", "1000", "1000"]);
}

#[tokio::test]
async fn a_write_that_ends_within_a_sector_is_cut_back() {
    let project = at_limit().await;
    let mut job = limited(&project, 3_000_001);
    let is_full = |line: &serde_json::Value| line.to_string().contains("is full");
    job.log_line("a short write", is_full).await;
    let log = job
        .stop(crate::support::Signal::TERM)
        .await
        .exited(4)
        .stderr;
    assert_says(&log, "the output file");
    assert!(project.read("out") == line(3_000_000));
    project.run(&RUN).await.exited(0);
    assert!(project.read("out") == line(3_000_000) + &line(1000));
}
