//! What the server reports of a stream, a consumer and a stored entry.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
pub(super) struct Stream {
    pub config: StreamConfig,
    pub state: StreamState,
    /// The server's time, from 2.10 on.
    pub ts: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct StreamConfig {
    pub subjects: Vec<String>,
    pub retention: String,
    pub storage: String,
    pub persist_mode: String,
    pub num_replicas: u32,
    pub no_ack: bool,
    pub sealed: bool,
    pub allow_msg_counter: bool,
    pub allow_msg_ttl: bool,
    pub allow_rollup_hdrs: bool,
    pub max_msgs_per_subject: i64,
    pub discard_new_per_subject: bool,
    pub subject_transform: Option<SubjectTransform>,
    pub consumer_limits: ConsumerLimits,
    mirror: Option<Origin>,
    sources: Vec<Origin>,
}

/// Another stream from which this one takes entries.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Origin {
    subject_transforms: Vec<SubjectTransform>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct SubjectTransform {
    /// The subjects that are stored under another name. Empty means all.
    pub src: String,
    pub dest: String,
}

/// What a consumer inherits unless it sets its own.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ConsumerLimits {
    /// In nanoseconds. Zero is no limit.
    pub inactive_threshold: u64,
}

#[derive(Deserialize)]
pub(super) struct StreamState {
    pub messages: u64,
    pub first_seq: u64,
    pub last_seq: u64,
    #[serde(default)]
    pub num_subjects: u64,
    /// Only if they were asked for.
    #[serde(default)]
    pub subjects: BTreeMap<String, u64>,
}

impl Stream {
    /// The subject of every entry, if the stream has only one.
    pub fn only_subject(&self) -> Option<&str> {
        match &self.config.subjects[..] {
            [only] if is_literal(only) => Some(only),
            _ => None,
        }
    }

    pub fn takes(&self, subject: &str) -> bool {
        self.config.subjects.iter().any(|it| fits(it, subject))
    }

    pub fn renames(&self, subject: &str) -> bool {
        let transform = self.config.subject_transform.as_ref();
        transform.is_some_and(|it| it.src.is_empty() || fits(&it.src, subject))
    }

    /// Whether it is a mirror or has sources.
    pub fn has_origins(&self) -> bool {
        self.config.mirror.is_some() || !self.config.sources.is_empty()
    }

    /// Every transform by which an entry may get its subject.
    pub fn transforms(&self) -> impl Iterator<Item = &SubjectTransform> {
        let origins = self.config.mirror.iter().chain(&self.config.sources);
        let theirs = origins.flat_map(|origin| &origin.subject_transforms);
        self.config.subject_transform.iter().chain(theirs)
    }

    /// Whether a consumer with these filters is sure to get what is published to `subject`.
    pub fn routes_to(&self, filters: &[String], subject: &str) -> bool {
        let is_renamed = self.renames(subject);
        let takes = |filter: &String| filter == ">" || (!is_renamed && fits(filter, subject));
        filters.is_empty() || filters.iter().any(takes)
    }

    /// Whether the stream confirms a publish that no consumer wants, and discards it.
    pub fn needs_interest(&self) -> bool {
        self.config.retention == "interest"
    }

    /// Whether entries outlast their acknowledgements, unlike in a work queue or an interest stream.
    pub fn is_log(&self) -> bool {
        self.config.retention == "limits"
    }

    /// Whether entries have been removed from among the others.
    pub fn has_gaps(&self) -> bool {
        let offsets = self.offsets();
        self.state.messages != offsets.end.saturating_sub(offsets.start)
    }

    /// From the oldest entry to one past the newest.
    pub fn offsets(&self) -> std::ops::Range<u64> {
        self.state.first_seq.max(1)..self.state.last_seq + 1
    }
}

#[derive(Deserialize)]
pub(super) struct Consumer {
    pub name: String,
    pub created: Timestamp,
    pub config: ConsumerConfig,
    pub delivered: Sequences,
    pub ack_floor: Sequences,
    pub num_ack_pending: u64,
    pub num_redelivered: u64,
    pub num_waiting: u64,
    pub num_pending: u64,
    #[serde(default)]
    pub paused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(super) struct Sequences {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

/// Durations are in nanoseconds. A limit that is not positive is no limit.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ConsumerConfig {
    pub description: String,
    pub deliver_subject: String,
    pub deliver_policy: String,
    pub opt_start_seq: u64,
    pub ack_policy: String,
    pub headers_only: bool,
    pub filter_subject: String,
    pub filter_subjects: Vec<String>,
    pub ack_wait: u64,
    pub backoff: Vec<u64>,
    pub max_deliver: i64,
    pub max_ack_pending: i64,
    pub max_batch: i64,
    pub max_bytes: i64,
    pub max_expires: i64,
    pub max_waiting: i64,
    pub inactive_threshold: u64,
    pub mem_storage: bool,
    pub priority_groups: Vec<String>,
    pub pause_until: Option<Timestamp>,
}

impl Consumer {
    /// The subjects that it takes. Empty takes all.
    pub fn filters(&self) -> &[String] {
        match self.config.filter_subject.as_str() {
            "" => &self.config.filter_subjects,
            _ => std::slice::from_ref(&self.config.filter_subject),
        }
    }

    /// Everything below this is settled.
    pub fn floor(&self) -> u64 {
        match self.num_ack_pending {
            0 => self.delivered.stream_seq + 1,
            // Until the first acknowledgement, the server may report a floor of zero.
            _ => (self.ack_floor.stream_seq + 1).max(self.config.opt_start_seq),
        }
    }

    /// How many entries, at least, have used up `max_deliver`. Only this count remembers them.
    pub fn given_up(&self) -> u64 {
        match self.config.max_deliver {
            1.. => self.num_redelivered.saturating_sub(self.num_ack_pending),
            _ => 0,
        }
    }

    /// Whether it delivers each entry that its filters take, and not only the newest of a subject.
    pub fn skips_nothing(&self) -> bool {
        self.config.deliver_policy != "last_per_subject"
    }

    /// A `backoff` overrides the ack wait, with another value for each delivery.
    pub fn lease(&self) -> Duration {
        let shortest = self.config.backoff.iter().min();
        Duration::from_nanos(*shortest.unwrap_or(&self.config.ack_wait))
    }
}

/// A limit of a consumer, if it is set.
pub(super) fn limit(value: i64) -> Option<usize> {
    usize::try_from(value).ok().filter(|&value| value > 0)
}

/// A stored message, as JSON carries it whatever its bytes.
#[derive(Deserialize)]
pub(super) struct Entry {
    pub seq: u64,
    pub time: Timestamp,
    /// A byte that is not UTF-8 has become U+FFFD.
    pub subject: String,
    #[serde(default, deserialize_with = "base64")]
    pub hdrs: Vec<u8>,
    #[serde(default, deserialize_with = "base64")]
    pub data: Vec<u8>,
}

fn base64<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    let text = String::deserialize(from)?;
    BASE64_STANDARD
        .decode(text)
        .map_err(serde::de::Error::custom)
}

pub(super) fn is_literal(subject: &str) -> bool {
    !subject
        .split('.')
        .any(|word| matches!(word, "" | "*" | ">"))
}

/// Whether a subject fits a pattern, in which `*` is one word and `>` is all the rest.
pub(super) fn fits(pattern: &str, subject: &str) -> bool {
    let mut words = subject.split('.');
    for expected in pattern.split('.') {
        match words.next() {
            Some(_) if expected == ">" => return true,
            Some(word) if expected == "*" || expected == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}
