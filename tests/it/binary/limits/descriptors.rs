//! The limit on open files.

use crate::support::{Process, Project, Signal, wrapped};

const PIPELINES: usize = 30;

fn start(project: &Project, soft: u64, hard: u64) -> Process {
    let limit = ["prlimit", &format!("--nofile={soft}:{hard}"), "--"];
    Process::spawn(&mut wrapped(&limit, &project.command(&["run"])))
}

fn many_pipelines() -> Project {
    let pipeline = |n| {
        format!(
            "[feeds.f{n}]\nkind = 'local'\n[pipelines.p{n}]\nfeed = 'f{n}'\n\
             handler = {{ kind = 'exec', command = ['true'] }}\n"
        )
    };
    Project::new(&(0..PIPELINES).map(pipeline).collect::<String>())
}

#[tokio::test]
async fn a_soft_limit_that_is_too_low_is_raised() {
    let project = many_pipelines();
    let mut daemon = start(&project, 64, 1024);
    let all_subscribed = async || {
        (daemon.events("subscribed").len() == PIPELINES || !daemon.is_running()).then_some(())
    };
    crate::support::eventually("every pipeline", all_subscribed).await;
    daemon.stop(Signal::TERM).await.exited(0);
}

#[tokio::test]
async fn a_hard_limit_that_is_too_low_is_named() {
    let project = many_pipelines();
    let mut daemon = start(&project, 64, 64);
    let names_it =
        |line: &serde_json::Value| line.to_string().contains("hard limit of 64 open files");
    daemon.log_line("the limit", names_it).await;
    assert!(!daemon.stderr().contains("permissions"));
}
