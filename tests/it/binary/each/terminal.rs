//! What a person sees, on a terminal that `script` provides.

use std::process::{Command, Stdio};

use super::{Desk, shows};
use crate::support::{Process, until};

fn on_terminal(desk: &Desk, arguments: &str) -> Process {
    let line = format!("stty cols 200 rows 50; exec \"$FEEDMILL\" {arguments}");
    let mut command = Command::new("script");
    command
        .args(["-qefc", &line, "/dev/null"])
        .current_dir(desk.work.dir())
        .envs([
            ("FEEDMILL", env!("CARGO_BIN_EXE_feedmill")),
            ("TERM", "xterm"),
            ("SHELL", "/bin/sh"),
        ])
        .env("XDG_STATE_HOME", desk.state.dir())
        .stdin(Stdio::piped());
    Process::spawn(&mut command)
}

async fn sees(process: &Process, words: &str) {
    until(words, || process.stdout().contains(words)).await;
}

#[tokio::test]
async fn the_bar_resumes_where_it_was_and_a_failure_shows_at_once() {
    let desk = Desk::new("a b bad hang");
    desk.each("list -j 1 --limit 2 -- sh do.sh").await.exited(4);
    let process = on_terminal(&desk, "each list -j 1 --resume -- sh do.sh");
    sees(&process, "3/4").await;
    sees(&process, "bad: exited with code 75: cannot do bad").await;
    desk.work.write("mended", "");
    let screen = process.wait().await.exited(3).stdout;
    shows(&screen, &["1 failed", "2 of 4 inputs failed"]);
    assert!(
        !screen.contains("INFO") && !screen.contains("WARN"),
        "{screen}"
    );
}

#[tokio::test]
async fn a_paused_job_says_why_and_when_it_gives_up() {
    let desk = Desk::new("bad");
    desk.work.write(
        "feedmill.toml",
        "feeds.f.kind = 'local'\n[pipelines.p]\nfeed = 'f'\nretry.backoff = '50ms'\n\
         handler = { kind = 'exec', command = ['sh', 'do.sh', '{}'] }",
    );
    let process = on_terminal(&desk, "run --input list");
    sees(&process, "paused, gives up in 9m").await;
    sees(
        &process,
        "s: the handler exited with code 75: cannot do bad",
    )
    .await;
    desk.work.write("mended", "");
    process.wait().await.exited(0);
}
