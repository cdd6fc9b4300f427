//! A local feed on a small file system that a producer has filled.

use std::process::Command;

use crate::support::{Finished, Process, Project, wrapped};

const UNIT: usize = 2000;
/// More than the disk holds.
const UNITS: usize = 12_500;

/// A project whose `state` is a file system of 20 MiB, which only its own commands see.
struct SmallDisk {
    project: Project,
    namespace: Process,
}

impl SmallDisk {
    /// Publishes until the feed refuses. Returns how many units were stored.
    async fn filled(pipeline: &str) -> (Self, usize) {
        let project = Project::new(&format!(
            "state_dir = 'state'
            [feeds.units]\nkind = 'local'
            [feeds.next]\nkind = 'local'
            [pipelines.work]\nfeed = 'units'\n{pipeline}"
        ));
        project.write("input", ("x".repeat(UNIT - 1) + "\n").repeat(UNITS));
        let mount = "mkdir state && mount -t tmpfs -o size=20m none state && echo mounted && exec sleep 600";
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", mount]);
        let mut namespace = Process::spawn(command.current_dir(project.dir()));
        let is_mounted =
            async || (!namespace.stdout().is_empty() || !namespace.is_running()).then_some(());
        crate::support::eventually("the mount", is_mounted).await;

        let disk = Self { project, namespace };
        let mut producer = disk.spawn(&["publish", "units", "input"]);
        let line = producer.event("publish_retrying").await.to_string();
        assert!(line.contains("too full to publish to"), "{line}");
        // Each try may store a little more, so wait for one that stores nothing.
        let mut stored = 0;
        let mut tries = 0;
        loop {
            let has_retried =
                async || (producer.events("publish_retrying").len() > tries).then_some(());
            crate::support::eventually("another try", has_retried).await;
            let now = disk.count("units").await;
            if std::mem::replace(&mut stored, now) == now {
                break;
            }
            tries = producer.events("publish_retrying").len();
        }
        drop(producer);
        let stored = disk.count("units").await;
        assert!((4000..UNITS).contains(&stored), "{stored}");
        disk.run(&["seal", "units"]).await.exited(0);
        (disk, stored)
    }

    fn spawn(&self, arguments: &[&str]) -> Process {
        let target = format!("--target={}", self.namespace.id());
        let enter = [
            "nsenter",
            &target,
            "--user",
            "--mount",
            "--wd",
            "--preserve-credentials",
        ];
        Process::spawn(&mut wrapped(&enter, &self.project.command(arguments)))
    }

    async fn run(&self, arguments: &[&str]) -> Finished {
        self.spawn(arguments).wait().await
    }

    async fn count(&self, feed: &str) -> usize {
        let units = self.run(&["peek", feed, "--all"]).await.exited(0);
        units.stdout.lines().count()
    }

    async fn assert_has_room(&self) {
        self.project
            .write("more", ("x".repeat(UNIT - 1) + "\n").repeat(2500));
        let run = self.run(&["publish", "units", "more"]).await.exited(0);
        assert!(run.events("publish_retrying").len() < 3, "{}", run.stderr);
    }
}

const JOB: [&str; 3] = ["run", "--until", "sealed"];

#[tokio::test]
async fn a_worker_drains_it_and_publishing_goes_on() {
    let (disk, stored) = SmallDisk::filled("handler = { kind = 'file', path = 'out' }").await;
    disk.run(&JOB).await.exited(0);
    assert_eq!(disk.project.lines("out").len(), stored);
    disk.assert_has_room().await;
}

#[tokio::test]
async fn it_can_be_purged() {
    let (disk, _) = SmallDisk::filled("handler = { kind = 'file', path = 'out' }").await;
    disk.run(&["purge", "units", "--yes"]).await.exited(0);
    disk.assert_has_room().await;
}

#[tokio::test]
async fn all_of_it_can_be_forwarded_on_the_same_disk() {
    let (disk, stored) = SmallDisk::filled("handler = { kind = 'forward', to = 'next' }").await;
    disk.run(&JOB).await.exited(0);
    assert_eq!(disk.count("next").await, stored);
}

#[tokio::test]
async fn all_of_it_can_be_dead_lettered_on_the_same_disk() {
    // The handler needs JSON, so every unit is rejected.
    let handler = "handler = { kind = 'file', path = 'out', format = 'jsonl', body = 'json' }";
    let (disk, stored) = SmallDisk::filled(handler).await;
    disk.run(&JOB).await.exited(3);
    assert_eq!(disk.count("units-dead").await, stored);
}
