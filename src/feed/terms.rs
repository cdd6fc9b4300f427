//! The data by which brokers differ, and what they report.

use std::time::Duration;

use jiff::Timestamp;

use super::Start;

/// Begins the name of a replay's durable. A random word and the pipeline's own durable follow.
const REPLAY: &str = "feedmill-replay-";

/// What is known of a feed before connecting to it.
/// The default is a queue with exact counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Terms {
    /// Set when the counts may lag, so that one empty read proves nothing.
    pub lag: Option<Lag>,
    /// The feed is a log, in which each durable has a position of its own.
    pub log: bool,
    /// The broker withholds the rest of a key's units while any of them is out.
    pub locks_keys: bool,
    /// A peek counts as a delivery.
    pub peek_delivers: bool,
    /// In a queue: the broker makes each unit's id, so no two units have the same.
    pub own_ids: bool,
    /// How many partitions the log has, each with one worker at a time. Zero if it has none.
    pub partitions: u32,
    /// An offset means something only within its partition, since each counts its own.
    pub offsets_by_partition: bool,
}

/// How long, and how often, to watch counts that lag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    /// The default for `end.window`.
    pub window: Duration,
    /// The default for `end.interval`.
    pub interval: Duration,
}

/// What the broker allows one subscription. The default sets no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How long a unit stays ours unless renewed. `None`: as long as the subscription.
    pub lease: Option<Duration>,
    /// The most units that the broker lets out at once.
    pub max_out: Option<usize>,
    /// The longest delay with which a unit can be given back. `None`: it cannot delay.
    pub max_delay: Option<Duration>,
    /// Tells this log from an earlier one of its name, where units' timestamps cannot.
    pub incarnation: u64,
}

/// Who reads a feed. A queue looks only at the lease.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Durable {
    /// Names a position in a log. Workers with the same name share the work.
    pub name: String,
    /// Where the durable starts if it does not exist yet.
    pub start: Start,
    /// The JetStream subjects to take. Empty takes all.
    pub subjects: Vec<String>,
    /// Where a RabbitMQ stream's position is kept.
    pub checkpoint: Checkpoint,
    /// The lease to ask for.
    pub lease: Duration,
}

impl Durable {
    /// The durable of a dead-letter log: what it has not settled is still dead.
    pub const REDRIVE: &'static str = "redrive";

    /// A durable that starts at the first entry, with a lease of 30 s.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            start: Start::First,
            subjects: Vec::new(),
            checkpoint: Checkpoint::Broker,
            lease: Duration::from_secs(30),
        }
    }

    /// A durable that reads what this one does, from `offset` on, for one replay.
    /// If its process dies, its feed sees to it that it does not pin the log for ever.
    pub(crate) fn for_replay(&self, offset: u64) -> Self {
        Self {
            name: format!("{REPLAY}{:08x}-{}", fastrand::u32(..), self.name),
            start: Start::Offset(offset),
            ..self.clone()
        }
    }

    /// If `name` is that of a replay's durable, the name of the durable that it imitates.
    pub(crate) fn replayed_by(name: &str) -> Option<&str> {
        let (word, original) = name.strip_prefix(REPLAY)?.split_once('-')?;
        (word.len() == 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(original)
    }
}

/// Where a RabbitMQ stream's position is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checkpoint {
    /// In a companion stream.
    Broker,
    /// In a file under this folder.
    Local(std::path::PathBuf),
}

/// How many units of a feed are not settled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Depth {
    /// The feed's name.
    pub name: String,
    /// The counts may lag.
    pub approximate: bool,
    /// Waiting for a worker.
    pub visible: u64,
    /// Waiting for a delay to pass.
    pub delayed: u64,
    /// Held by some worker.
    pub in_flight: u64,
    /// Waiting in a store. A feed leaves this at zero.
    pub parked: u64,
    /// In a log, the offset of the oldest unit that the durable has not settled, or one that is
    /// past the newest. It counts only the settlements that would outlast a crash of the worker.
    pub position: Option<u64>,
    /// What an operator should know about these counts, as a clause for the log.
    pub note: Option<String>,
    /// The depth of each partition, in order, if the feed has partitions.
    pub partitions: Vec<Depth>,
    /// For one partition, the worker that has it.
    pub owner: Option<String>,
}

impl Depth {
    /// An empty depth.
    pub fn new(name: impl Into<String>, approximate: bool) -> Self {
        Self {
            name: name.into(),
            approximate,
            visible: 0,
            delayed: 0,
            in_flight: 0,
            parked: 0,
            position: None,
            note: None,
            partitions: Vec::new(),
            owner: None,
        }
    }

    /// The counts together.
    pub fn total(&self) -> u64 {
        self.visible
            .saturating_add(self.delayed)
            .saturating_add(self.in_flight)
            .saturating_add(self.parked)
    }

    /// Whether all the counts are zero.
    pub fn is_empty(&self) -> bool {
        self.total() == 0
    }
}

/// A producer's word that it has published all of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Marker {
    /// The run's id.
    pub run: String,
    /// When the run began to publish, if the producer said.
    pub started: Option<Timestamp>,
    /// When the marker was written, if the producer said.
    pub sealed: Option<Timestamp>,
}

impl Marker {
    /// The marker of this run.
    pub fn new(run: impl Into<String>) -> Self {
        Self {
            run: run.into(),
            started: None,
            sealed: None,
        }
    }
}

/// Why a feed that reads empty has still not been worked through.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shortfall {
    /// The broker set units aside, or may have let them expire. The job is Stalled.
    SetAside(String),
    /// Retention dropped units that were not settled. The job has Failed.
    Dropped(String),
}
