//! Under a service manager: systemd's notices, and being PID 1.

use std::process::Command;

use rustix::process::{Pid, kill_process};
use tokio::net::UnixDatagram;

use super::{copying, numbers, publish, scripted};
use crate::support::{Process, Project, Signal, within};

struct Manager(UnixDatagram);

impl Manager {
    fn start(project: &Project) -> (Self, Process) {
        let path = project.path("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        let mut command = project.command(&["run"]);
        command
            .env("NOTIFY_SOCKET", path)
            .env("WATCHDOG_USEC", "400000")
            .env_remove("WATCHDOG_PID");
        (Self(socket), Process::spawn(&mut command))
    }

    /// Passes over notices until one has this text.
    async fn notice(&self, text: &str) -> String {
        within(text, async {
            let mut buffer = [0; 4096];
            loop {
                let length = self.0.recv(&mut buffer).await.unwrap();
                let notice = String::from_utf8_lossy(&buffer[..length]);
                if notice.contains(text) {
                    return notice.into_owned();
                }
            }
        })
        .await
    }
}

#[tokio::test]
async fn systemd_hears_of_readiness_progress_a_reload_and_the_stop() {
    let project = Project::new(&copying("a"));
    let (manager, mut process) = Manager::start(&project);
    manager.notice("READY=1\n").await;
    publish(&project, "a", "x\ny").await;
    manager.notice("STATUS=1 active; 2 handled").await;
    manager.notice("WATCHDOG=1\n").await;

    for config in [copying("a") + "concurrency = 2", "not toml".into()] {
        project.write("feedmill.toml", config);
        process.signal(Signal::HUP);
        assert!(
            manager
                .notice("RELOADING=1\n")
                .await
                .contains("MONOTONIC_USEC=")
        );
        manager.notice("READY=1\n").await;
    }
    process.signal(Signal::TERM);
    manager.notice("STOPPING=1\n").await;
    process.wait().await.exited(0);
}

#[cfg(feature = "jetstream")]
#[tokio::test]
async fn a_broker_that_is_down_holds_up_neither_readiness_nor_the_watchdog() {
    let keys = super::Stream::new().keys(&format!(
        "nats://127.0.0.1:{}",
        crate::support::closed_port()
    ));
    let project =
        Project::new(&(copying("a").replace("kind = 'local'", &keys) + "dead_letters = 'discard'"));
    let (manager, process) = Manager::start(&project);
    assert!(
        manager
            .notice("READY=1\n")
            .await
            .contains(" (a); 0 handled")
    );
    manager.notice("WATCHDOG=1\n").await;
    process.stop(Signal::TERM).await.exited(0);
}

/// The ids of a process's children, the zombies among them.
fn children(parent: u32) -> Vec<u32> {
    let parent_of = |id: &u32| {
        let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        stat.rsplit(") ")
            .next()?
            .split(' ')
            .nth(1)?
            .parse::<u32>()
            .ok()
    };
    let entries = std::fs::read_dir("/proc").unwrap();
    let ids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter(|id| parent_of(id) == Some(parent)).collect()
}

#[tokio::test]
#[ignore = "needs a PID namespace: use tests/run"]
async fn as_pid_1_it_reaps_orphans_and_passes_on_signals_and_the_exit_code() {
    let project = Project::new(&scripted(
        "a",
        r#"echo "$0" >>out.txt; sleep 0.05 >/dev/null 2>&1 &"#,
    ));
    project
        .run_with_input(&["publish", "a"], numbers(20).join("\n"))
        .await
        .exited(0);
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args([
        "--pid",
        "--fork",
        "--kill-child",
        env!("CARGO_BIN_EXE_feedmill"),
    ]);
    command
        .args(["run", "-c", "feedmill.toml", "--until", "sealed"])
        .env_remove("STATE_DIRECTORY");
    let mut unshare = Process::spawn(command.current_dir(project.dir()));
    unshare
        .log_line("the start", |line| line["event"] == "starting")
        .await;

    let init = children(unshare.id())[0];
    unshare
        .until("the handlers", || project.lines("out.txt").len() == 20)
        .await;
    unshare
        .until("only the worker to be left", || children(init).len() == 1)
        .await;
    kill_process(Pid::from_raw(init as i32).unwrap(), Signal::TERM).unwrap();
    assert_eq!(
        unshare
            .wait()
            .await
            .exited(4)
            .events("signal_received")
            .len(),
        1
    );
}
