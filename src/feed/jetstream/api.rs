//! The JetStream API's requests about one stream.

use std::sync::Arc;

use async_nats::HeaderMap;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::fault::{Fault, Refusal, Result, code, optional};
use super::info::{Consumer, Entry, Stream, is_literal};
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
