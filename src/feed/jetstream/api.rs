//! The JetStream API's requests about one stream, and the parts of its answers that matter here.

use std::sync::Arc;
use std::time::Duration;

use async_nats::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::fault::{Fault, Refusal, Result, code, optional};
use super::link::Link;

pub(super) struct Api<'a> {
    pub link: Arc<Link>,
    pub stream: &'a str,
}

impl Api<'_> {
    /// Asks `$JS.API.<verb>.<stream>`, with the consumer's name after it if there is one.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        verb: &str,
        consumer: Option<&str>,
        body: Value,
    ) -> Result<T> {
        let mut subject = format!("$JS.API.{verb}.{}", self.stream);
        if let Some(name) = consumer {
            check_name("durable", name)?;
            subject.extend([".", name]);
        }
        let body = match body {
            Value::Null => Bytes::new(),
            body => body.to_string().into(),
        };
        let answer = self.link.request(&subject, HeaderMap::new(), body).await?;
        decode(&answer.payload)
    }

    pub async fn info(&self) -> Result<Stream> {
        self.ask("STREAM.INFO", None, Value::Null).await
    }

    /// Creates the stream. One that somebody else has just made is as good.
    pub async fn create(&self, config: Value) -> Result<()> {
        let created = self.ask::<IgnoredAny>("STREAM.CREATE", None, config).await;
        optional(created, &[code::STREAM_EXISTS])
            .map(drop)
            .map_err(|fault| fault.during(format!("cannot create the stream `{}`", self.stream)))
    }

    pub async fn consumer(&self, name: &str) -> Result<Option<Consumer>> {
        let info = self.ask("CONSUMER.INFO", Some(name), Value::Null).await;
        optional(info, &[code::NO_CONSUMER])
    }

    pub async fn entry(&self, query: Value) -> Result<Option<Entry>> {
        #[derive(Deserialize)]
        struct Found {
            message: Entry,
        }
        let found = self.ask::<Found>("STREAM.MSG.GET", None, query).await;
        Ok(optional(found, &[code::NO_ENTRY])?.map(|found| found.message))
    }

    /// The first entry at or after `from` that one of the filters takes. No filter takes all.
    pub async fn next_entry(&self, from: u64, filters: &[String]) -> Result<Option<Entry>> {
        let mut first: Option<Entry> = None;
        let all = [">".to_owned()];
        for filter in if filters.is_empty() {
            &all[..]
        } else {
            filters
        } {
            let query = json!({"seq": from.max(1), "next_by_subj": filter});
            let found = self.entry(query).await?;
            first = first.into_iter().chain(found).min_by_key(|entry| entry.seq);
        }
        Ok(first)
    }
}

/// Reads an answer of the API, or the confirm of a publish.
pub(super) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Answer {
        error: Option<Refusal>,
    }
    let garbled = |error| Fault::passing(format!("the server's answer makes no sense: {error}"));
    let answer: Answer = serde_json::from_slice(json).map_err(garbled)?;
    match answer.error {
        Some(refusal) => Err(refusal.into()),
        None => serde_json::from_slice(json).map_err(garbled),
    }
}

/// A name becomes one word of a subject, where anything else would be syntax.
pub(super) fn check_name(what: &str, name: &str) -> Result<()> {
    if (1..=255).contains(&name.len()) && !name.contains(|c| is_blank(c) || r".*>/\".contains(c)) {
        return Ok(());
    }
    Err(Fault::fatal(format!(
        r"{name:?} cannot name a {what}: use 1 to 255 bytes, with no space and none of . * > / \"
    )))
}

pub(super) fn check_subject(subject: &str) -> Result<()> {
    if is_literal(subject) && !subject.contains(is_blank) && subject.len() <= 1024 {
        return Ok(());
    }
    Err(Fault::fatal(format!(
        "{subject:?} is not a subject to publish to: use words joined by dots, with no space or wildcard"
    )))
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c.is_control()
}

fn is_literal(subject: &str) -> bool {
    !subject
        .split('.')
        .any(|word| matches!(word, "" | "*" | ">"))
}

#[derive(Deserialize)]
pub(super) struct Stream {
    pub config: StreamConfig,
    pub state: StreamState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct StreamConfig {
    pub subjects: Vec<String>,
    pub retention: String,
    pub num_replicas: u32,
    pub no_ack: bool,
}

#[derive(Deserialize)]
pub(super) struct StreamState {
    pub messages: u64,
    pub first_seq: u64,
    pub last_seq: u64,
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
        self.config.subjects.iter().any(|pattern| {
            let mut words = subject.split('.');
            for expected in pattern.split('.') {
                match words.next() {
                    Some(_) if expected == ">" => return true,
                    Some(word) if expected == "*" || expected == word => {}
                    _ => return false,
                }
            }
            words.next().is_none()
        })
    }

    /// Whether entries outlast their acknowledgements, unlike in a work queue or an interest stream.
    pub fn is_log(&self) -> bool {
        self.config.retention == "limits"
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
    pub deliver_subject: String,
    pub deliver_policy: String,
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
            _ => self.ack_floor.stream_seq + 1,
        }
    }

    /// How many entries, at least, have used up `max_deliver`. Only this count remembers them.
    pub fn given_up(&self) -> u64 {
        match self.config.max_deliver {
            1.. => self.num_redelivered.saturating_sub(self.num_ack_pending),
            _ => 0,
        }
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

fn base64<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<Vec<u8>, D::Error> {
    let text = String::deserialize(from)?;
    BASE64_STANDARD
        .decode(text)
        .map_err(serde::de::Error::custom)
}
