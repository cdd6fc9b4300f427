//! Going past a stated limit gives a clear refusal, within a cap on memory and CPU time.

mod descriptors;
mod disk;
mod files;
mod memory;
mod replies;
mod units;

use crate::support::{Finished, Process, Project, wrapped};

/// Room for the longest line, as its buffer doubles. An endless input would pass it in a second.
const MEMORY: usize = 384 << 20;

const LOCAL: &str = "[feeds.units]\nkind = 'local'\n";

async fn capped(project: &Project, arguments: &[&str]) -> Finished {
    capped_at(MEMORY, project, arguments).await
}

async fn capped_at(memory: usize, project: &Project, arguments: &[&str]) -> Finished {
    let caps = ["prlimit", &format!("--data={memory}"), "--cpu=20", "--"];
    let mut command = wrapped(&caps, &project.command(arguments));
    // Threads' stacks count as data, and their number would follow the machine's cores.
    command.env("TOKIO_WORKER_THREADS", "2");
    Process::spawn(&mut command).wait().await
}

#[track_caller]
fn assert_refused(run: Finished, code: i32, cause: &str) {
    let log = run.exited(code).stderr;
    assert!(log.contains(cause), "no {cause:?} in {log:.2000}");
    assert!(log.len() < 64 << 10, "the refusal quotes its input");
}

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}
