//! The JetStream API's requests about one stream.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_nats::HeaderMap;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::fault::{Fault, Refusal, Result, code, optional};
use super::info::{Consumer, Entry, Stream, is_literal};
use super::link::Link;

/// How many requests of one call are out at once. A server drops what overflows its API's queue.
const AT_ONCE: usize = 32;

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

    /// Every consumer of the stream that answers, and whether all of them did.
    pub async fn consumers(&self) -> Result<(Vec<Consumer>, bool)> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            consumers: Option<Vec<Consumer>>,
            missing: Option<Vec<String>>,
        }
        let mut all = Vec::new();
        loop {
            let request = json!({"offset": all.len()});
            let page: Page = self.ask("CONSUMER.LIST", None, request).await?;
            let found = page.consumers.unwrap_or_default();
            let is_short = (found.is_empty() && all.len() < page.total)
                || page.missing.is_some_and(|names| !names.is_empty());
            all.extend(found);
            if is_short || all.len() >= page.total {
                return Ok((all, !is_short));
            }
        }
    }

    /// The names of the stream's consumers. Each that exists throughout the call is among them.
    pub async fn consumer_names(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            consumers: Option<Vec<String>>,
        }
        let mut all: Vec<String> = Vec::new();
        loop {
            // The names are sorted, so pages that overlap by one show that none has slipped between them.
            let last = all.pop();
            let request = json!({"offset": all.len()});
            let page: Page = self.ask("CONSUMER.NAMES", None, request).await?;
            let found = page.consumers.unwrap_or_default();
            let is_last = all.len() + found.len() >= page.total;
            if (last.is_some() && found.first() != last.as_ref()) || (!is_last && found.len() < 2) {
                return Err(Fault::passing(
                    "the stream's consumers changed while they were listed",
                ));
            }
            all.extend(found);
            if is_last {
                return Ok(all);
            }
        }
    }

    /// How many entries the stream has of each subject that fits. The server lists at most 100,000.
    pub async fn subjects(&self, filter: &str) -> Result<BTreeMap<String, u64>> {
        let request = json!({"subjects_filter": filter});
        let stream: Stream = self.ask("STREAM.INFO", None, request).await?;
        Ok(stream.state.subjects)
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

/// Makes the requests, several at a time, and returns their answers in order.
pub(super) async fn in_bulk<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(requests).buffered(AT_ONCE).try_collect().await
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
