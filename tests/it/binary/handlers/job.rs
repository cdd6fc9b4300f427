//! One pipeline on a local feed, with the handler under test.

use std::ops::Deref;

use bytes::Bytes;
use feedmill::feed::{Durable, LocalFeed, LocalOptions};
use feedmill::{Feed, Unit};
use serde_json::Value;

use crate::support::{Finished, Process, Project};

pub const RUN: [&str; 3] = ["run", "--until", "empty"];

/// Settings under which a unit is tried until the test mends its handler.
pub const PERSISTENT: &str = "retry = { attempts = 1000, backoff = '10ms', max_backoff = '50ms' }";

/// Settings under which any failure is a dead letter at once.
pub const ONE_TRY: &str = "breaker = false\nretry = { attempts = 1 }";

/// `hold FILE` waits for that file. It also ends with the test's folder, so no script outlives a failed test.
const PRELUDE: &str =
    "hold() { while [ -e feedmill.toml ] && [ ! -e \"$1\" ]; do sleep 0.05; done; }\n";

/// The pipeline `work`, on the feed `units`.
pub struct Job(Project);

impl Deref for Job {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.0
    }
}

impl Job {
    /// `handler` is the inside of its table. `settings` are further keys of the pipeline,
    /// and then any other tables. Without a `retry` among them, a unit has two attempts.
    pub fn new(handler: &str, settings: &str) -> Self {
        let retry = if settings.contains("retry =") {
            ""
        } else {
            "retry = { attempts = 2, backoff = '10ms' }"
        };
        Self(Project::new(&format!(
            "state_dir = 'state'\n[feeds.units]\nkind = 'local'\n\
             [pipelines.work]\nfeed = 'units'\nhandler = {{ {handler} }}\n{retry}\n{settings}\n"
        )))
    }

    /// The same, with a shell script as the handler's `command`.
    pub fn script(handler: &str, settings: &str, script: &str) -> Self {
        let handler = format!("command = ['sh', 'handler.sh'], {handler}");
        let job = Self::new(&handler, settings);
        job.write("handler.sh", format!("{PRELUDE}{script}\n"));
        job
    }

    pub fn feed(&self, name: &str) -> LocalFeed {
        LocalFeed::new(name, LocalOptions::new(self.path("state")))
    }

    pub async fn publish<B: AsRef<[u8]>>(&self, bodies: impl IntoIterator<Item = B>) {
        let unit = |body: B| Unit::new(Bytes::copy_from_slice(body.as_ref()));
        let units: Vec<_> = bodies.into_iter().map(unit).collect();
        self.publish_units(&units).await;
    }

    pub async fn publish_units(&self, units: &[Unit]) {
        let publisher = self.feed("units").publisher().await.unwrap();
        assert_eq!(publisher.publish(units).await.unwrap(), []);
    }

    /// Starts it, to end when the feed is empty.
    pub fn start(&self) -> Process {
        self.spawn(&RUN)
    }

    /// Runs it until the feed is empty, and asserts the exit code.
    pub async fn ends(&self, code: i32) -> Finished {
        self.start().wait().await.exited(code)
    }

    /// How many units are not settled.
    pub async fn left(&self) -> u64 {
        let (feed, durable) = (self.feed("units"), Durable::new("work"));
        feed.depth(&durable).await.unwrap().total()
    }

    pub async fn units_of(&self, feed: &str) -> Vec<Unit> {
        let mut units = Vec::new();
        let mut keep = |unit| {
            units.push(unit);
            true
        };
        self.feed(feed).peek(None, &mut keep).await.unwrap();
        units
    }

    /// Asserts that the dead letters are these bodies, in any order, each with these words in its reason.
    pub async fn assert_dead(&self, expected: &[(&str, &str)]) {
        let letter = |unit: Unit| {
            let reason = unit.headers.text("feedmill-reason").unwrap().to_owned();
            (String::from_utf8_lossy(&unit.body).into_owned(), reason)
        };
        let dead = self.units_of("units-dead").await;
        let dead: Vec<_> = dead.into_iter().map(letter).collect();
        let is_there = |(body, words): &(&str, &str)| {
            dead.iter()
                .any(|(found, reason)| found == body && reason.contains(words))
        };
        assert!(
            dead.len() == expected.len() && expected.iter().all(is_there),
            "expected {expected:#.200?}, found {dead:#.200?}"
        );
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    text.lines().map(parse).collect()
}

pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// Waits for the pipeline to pause, and asserts that the reason has these words.
pub async fn pauses(process: &mut Process, words: &str) {
    assert_says(&process.event("breaker_opened").await["reason"], words);
}

#[track_caller]
pub fn assert_says(text: &Value, words: &str) {
    assert!(
        text.as_str().is_some_and(|text| text.contains(words)),
        "{text} does not say {words:?}"
    );
}
