//! A feed with partitions and two keys in each, and the workers of one ordered pipeline on it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use feedmill::feed::Durable;
use feedmill::{Depth, Feed, Unit};
use serde_json::json;

use super::record::Record;
use crate::support::{Kind, Process, Project, Site, eventually, until};

pub const BATCH: usize = 5;
pub const CONCURRENCY: usize = 2;

/// It outlasts a test's patience, so no stall ends it, and a handover that waits for it fails.
const LONG_LEASE: &str = "3m";
/// A busy machine may make a healthy worker lose this one, so a test with it must allow repeats.
const SHORT_LEASE: &str = "6s";

pub struct Team {
    pub project: Project,
    pub site: Site,
    /// One key of each partition in turn, and then a second one of each.
    pub keys: Vec<String>,
    feed: Arc<dyn Feed>,
    /// How many units of each key have been published.
    rounds: Cell<usize>,
}

impl Team {
    /// Each key has one unit already. `settings` are further keys of the pipeline.
    pub async fn new(kind: Kind, partitions: u32, settings: &str) -> Self {
        let site = Site::partitioned(kind, partitions).await;
        let project = Project::new(&format!(
            "{feed}
            [feeds.dead]
            kind = 'local'
            [pipelines.work]
            feed = '{name}'
            dead_letters = 'dead'
            order_by = {{ json = '/key' }}
            batch = {{ size = {BATCH}, wait = '20ms' }}
            concurrency = {CONCURRENCY}
            breaker = false
            lease = '${{LEASE:-{LONG_LEASE}}}'
            handler = {{ kind = 'coprocess', command = ['python3', 'handler.py'] }}
            {settings}",
            feed = site.toml(&site.url),
            name = site.name,
        ));
        project.write("handler.py", include_str!("handler.py"));
        let key = |number: u32| {
            let names = (0..).map(|n| format!("k{n}"));
            let mut names = names.filter(|it| site.partition_of(it) == number % partitions);
            names.nth((number / partitions) as usize).unwrap()
        };
        let team = Self {
            project,
            keys: (0..2 * partitions).map(key).collect(),
            feed: site.feed(),
            site,
            rounds: Cell::new(0),
        };
        team.produce(1).await;
        team
    }

    pub fn rounds(&self) -> usize {
        self.rounds.get()
    }

    /// The keys and bodies of so many more units of each key.
    fn next_rounds(&self, count: usize) -> impl Iterator<Item = (&str, String)> {
        let first = self.rounds.replace(self.rounds() + count);
        (first..first + count).flat_map(|n| {
            (self.keys.iter()).map(move |key| (&key[..], json!({"key": key, "n": n}).to_string()))
        })
    }

    /// Publishes so many more units of each key, with the broker's own client.
    pub async fn produce(&self, rounds: usize) {
        let placed = |(key, body)| (self.site.partition_of(key), body);
        let units = self.next_rounds(rounds).map(placed);
        self.site.produce_to(units).await;
    }

    /// Keeps publishing, with feedmill's own publisher, for as long as `steps` take.
    pub async fn under_load<T>(&self, steps: impl Future<Output = T>) -> T {
        let (publisher, has_ended) = (self.feed.publisher().await.unwrap(), Cell::new(false));
        let load = async {
            while !has_ended.get() {
                let unit = |(key, body)| Unit::new(body).with_key(key);
                let units: Vec<_> = self.next_rounds(1).map(unit).collect();
                assert_eq!(publisher.publish(&units).await.unwrap(), []);
                tokio::time::sleep(Duration::from_millis(150)).await;
            }
        };
        let steps = async {
            let output = steps.await;
            has_ended.set(true);
            output
        };
        tokio::join!(steps, load).0
    }

    pub async fn seal(&self) {
        self.project.run(&["seal", &self.site.name]).await.exited(0);
    }

    /// Starts a daemon, whose handler records this name.
    pub fn start(&self, name: &str) -> Process {
        Process::spawn(self.project.command(&["run"]).env("WORKER", name))
    }

    /// Starts a daemon that will be killed or frozen, with a lease that a test can wait out.
    pub fn start_doomed(&self, name: &str) -> Process {
        let mut command = self.project.command(&["run"]);
        Process::spawn(command.env("WORKER", name).env("LEASE", SHORT_LEASE))
    }

    pub fn start_job(&self, name: &str, until: &str) -> Process {
        let mut command = self.project.command(&["run", "--until", until]);
        Process::spawn(command.env("WORKER", name))
    }

    /// Sets one of the flags that `handler.py` lists, for a key or a worker.
    pub fn set(&self, flag: &str, name: &str) {
        self.project.write(&format!("{flag}-{name}"), "");
    }

    pub fn unset(&self, flag: &str, name: &str) {
        std::fs::remove_file(self.project.path(&format!("{flag}-{name}"))).unwrap();
    }

    pub fn record(&self) -> Record {
        Record::parse(&self.project.read("record"))
    }

    pub async fn wait_for_gate(&self) {
        let is_there = || self.project.path("at-gate").exists();
        until("a batch at the gate", is_there).await;
    }

    /// Waits until the depth, as another process sees it, passes this test.
    pub async fn wait_for_depth(&self, what: &str, holds: impl Fn(&Depth) -> bool) {
        eventually(what, async || {
            // A read asks about every partition, so it is made less often than other probes.
            tokio::time::sleep(Duration::from_millis(250)).await;
            match self.feed.depth(&Durable::new("work")).await {
                Ok(depth) => holds(&depth).then_some(()),
                Err(error) => {
                    assert!(!error.is_fatal(), "{error}");
                    None
                }
            }
        })
        .await;
    }

    /// Waits until the owners have so many partitions each, the smallest share first.
    pub async fn wait_for_shares(&self, expected: &[usize]) {
        self.wait_for_depth(&format!("the shares {expected:?}"), |depth| {
            let mut shares = BTreeMap::new();
            for owner in depth.partitions.iter().filter_map(|it| it.owner.as_ref()) {
                *shares.entry(owner).or_insert(0) += 1;
            }
            let mut shares: Vec<usize> = shares.into_values().collect();
            shares.sort_unstable();
            shares == expected
        })
        .await;
    }

    /// Waits until the newest unit of each of these keys has succeeded.
    pub async fn wait_for(&self, keys: &[String]) {
        let last = self.rounds() - 1;
        until(&format!("unit {last} of each of {keys:?}"), || {
            let record = self.record();
            keys.iter().all(|key| record.done(key).contains(&last))
        })
        .await;
    }

    #[track_caller]
    pub fn assert_once_and_in_order(&self) {
        self.assert_each_key(Record::done);
    }

    /// A unit may have run again, but none succeeded before all earlier ones of its key had.
    #[track_caller]
    pub fn assert_none_lost_or_overtaken(&self) {
        self.assert_each_key(Record::first_done);
    }

    #[track_caller]
    fn assert_each_key(&self, done: fn(&Record, &str) -> Vec<usize>) {
        let (record, all) = (self.record(), Vec::from_iter(0..self.rounds()));
        for key in &self.keys {
            assert_eq!(done(&record, key), all, "the units of {key}");
        }
        for it in record.tries() {
            assert_eq!(it.partition, self.site.partition_of(&it.key), "{it:?}");
        }
    }
}
