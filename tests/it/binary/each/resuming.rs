//! `each` run again.

use super::{Desk, shows};
use crate::support::Signal;

#[tokio::test]
async fn resume_runs_what_was_mended_and_its_absence_runs_all() {
    let desk = Desk::new("a bad c");
    desk.each("list -j 1 --output out -- sh do.sh")
        .await
        .exited(3);
    desk.list("c b a");
    desk.each("./list -j 2 --output ./out --resume -- sh do.sh")
        .await
        .exited(0);
    assert_eq!(desk.work.lines("out"), ["did a", "did c", "did b"]);
    desk.each("list -j 1 --output out -- sh do.sh")
        .await
        .exited(0);
    assert_eq!(desk.work.lines("out"), ["did c", "did b", "did a"]);
    assert_eq!(desk.tried(), "a bad c b c b a");
}

#[tokio::test]
async fn the_closing_line_is_the_command_that_does_the_rest() {
    let desk = Desk::new("a b c");
    let mut command = desk.command(&["list", "--limit", "1", "-k", "--", "echo", "it's {}"]);
    let stopped = crate::support::Process::spawn(&mut command)
        .wait()
        .await
        .exited(4);
    shows(&stopped.stderr, &["Stopped with 1 of 3 inputs done"]);
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", stopped.stderr.lines().last().unwrap()]);
    shell
        .current_dir(desk.work.dir())
        .env("XDG_STATE_HOME", desk.state.dir());
    let rest = crate::support::Process::spawn(&mut shell)
        .wait()
        .await
        .exited(0);
    assert_eq!(rest.stdout, "it's b\nit's c\n");
}

#[tokio::test]
async fn commands_in_one_folder_do_not_meet() {
    let desk = Desk::new("a hang c");
    let mut first = desk.spawn("list -j 1 --output out -- sh do.sh");
    first
        .until("the hang", || desk.work.path("hung").exists())
        .await;
    assert_eq!(
        desk.each("list -k --resume -- echo").await.exited(0).stdout,
        "a\nhang\nc\n"
    );
    shows(
        &desk
            .each("list --output out -- echo")
            .await
            .exited(2)
            .stderr,
        &["is writing out"],
    );
    first
        .until("a result", || !desk.work.read("out").is_empty())
        .await;
    first.stop(Signal::KILL).await;

    let other = desk
        .each("list --output out --resume -- echo")
        .await
        .exited(2);
    shows(&other.stderr, &["nothing to resume"]);
    desk.work.write("mended", "");
    desk.each("list --output out --resume -- sh do.sh")
        .await
        .exited(0);
    assert_eq!(desk.work.lines("out"), ["did a", "did hang", "did c"]);
}

#[tokio::test]
async fn a_second_interrupt_ends_the_commands_and_fails_no_input() {
    let desk = Desk::new("a hang c");
    let mut first = desk.spawn("list -j 1 -- sh do.sh");
    first
        .until("the hang", || desk.work.path("hung").exists())
        .await;
    first.signal(Signal::INT);
    crate::support::until("the notice", || first.stderr().contains("Ctrl-C again")).await;
    let stopped = first.stop(Signal::INT).await.exited(4);
    shows(
        &stopped.stderr,
        &["Stopped with 1 of 3 inputs done. To go on:"],
    );
    desk.work.write("mended", "");
    desk.each("list -j 1 --resume -- sh do.sh").await.exited(0);
    assert_eq!(desk.tried(), "a hang hang c");
}

#[tokio::test]
async fn a_file_of_the_users_is_not_replaced() {
    let desk = Desk::new("a");
    desk.work.write("out", "mine\n");
    desk.each("list --output out -- sh do.sh").await.exited(2);
    desk.each("list --output out --resume -- sh do.sh")
        .await
        .exited(2);
    assert_eq!((&*desk.work.read("out"), &*desk.tried()), ("mine\n", ""));
}
