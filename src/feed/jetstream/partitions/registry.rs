//! One durable's keys in the bucket of workers and partitions.
//!
//! The bucket has no age limit, since each durable has a lease of its own. Live workers remove dead ones.

use std::sync::Arc;

use async_nats::HeaderMap;
use bytes::Bytes;
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::feed::Durable;
use crate::feed::jetstream::api::{Api, decode};
use crate::feed::jetstream::bucket::{self, escaped};
use crate::feed::jetstream::fault::{Cause, DEADLINE, Fault, Result, code, optional};
use crate::feed::jetstream::info::{Entry, Stream};
use crate::feed::jetstream::versioned;

const BUCKET: &str = "feedmill-partitions";
const BUCKET_STREAM: &str = "KV_feedmill-partitions";
/// Some accounts demand a limit. A key takes about 200 bytes, and more only behind unsettled entries.
const BUCKET_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy)]
pub enum Key<'a> {
    Worker(&'a str),
    Partition(u32),
}

/// A key's value, if it has one, and the revision that a write must name to replace it.
pub struct Stored<T> {
    pub revision: u64,
    pub time: Timestamp,
    pub value: Option<T>,
}

pub struct Registry {
    bucket: Api<'static>,
    /// The subject of the stream's keys, and of the durable's.
    stream: String,
    prefix: String,
}

impl Registry {
    pub fn new(api: &Api<'_>, durable: &str) -> Self {
        let stream = format!("$KV.{BUCKET}.{}", escaped(api.stream));
        Self {
            bucket: Api {
                link: Arc::clone(&api.link),
                stream: BUCKET_STREAM,
            },
            prefix: format!("{stream}.{}", escaped(durable)),
            stream,
        }
    }

    fn subject(&self, key: Key<'_>) -> String {
        match key {
            Key::Worker(name) => format!("{}.worker.{name}", self.prefix),
            Key::Partition(number) => format!("{}.partition.{number}", self.prefix),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, key: Key<'_>) -> Result<Stored<T>> {
        let query = json!({"last_by_subj": self.subject(key)});
        match optional(self.bucket.entry(query).await, &[code::NO_STREAM])?.flatten() {
            Some(entry) => stored(&entry),
            None => Ok(Stored {
                revision: 0,
                time: Timestamp::UNIX_EPOCH,
                value: None,
            }),
        }
    }

    /// How many bytes a value may have.
    pub fn room(&self) -> usize {
        self.bucket.link.client.max_payload()
    }

    /// The newest revision of any key in the bucket.
    pub async fn revision(&self) -> Result<u64> {
        let bucket = optional(self.bucket.info().await, &[code::NO_STREAM])?;
        Ok(bucket.map_or(0, |it| it.state.last_seq))
    }

    /// The first partition whose record was written after this revision.
    pub async fn next_change<T: DeserializeOwned>(
        &self,
        after: u64,
    ) -> Result<Option<(u32, Stored<T>)>> {
        let filter = [format!("{}.partition.*", self.prefix)];
        let Some(entry) = self.bucket.next_entry(after + 1, &filter).await? else {
            return Ok(None);
        };
        let number = last_word(&entry.subject).parse().unwrap_or(u32::MAX);
        Ok(Some((number, stored(&entry)?)))
    }

    pub async fn workers(&self) -> Result<Vec<String>> {
        let subjects = self.subjects(&self.subject(Key::Worker("*"))).await?;
        Ok(subjects.iter().map(|it| last_word(it).into()).collect())
    }

    /// The replays of this stream that have keys, by their names in those.
    pub async fn replays(&self) -> Result<Vec<String>> {
        let subjects = self.subjects(&format!("{}.>", self.stream)).await?;
        let durables = subjects.iter().filter_map(|it| it.rsplit('.').nth(2));
        let replays = durables.filter(|it| Durable::replayed_by(it).is_some());
        let mut replays: Vec<_> = replays.map(str::to_owned).collect();
        replays.dedup();
        Ok(replays)
    }

    async fn subjects(&self, filter: &str) -> Result<Vec<String>> {
        let subjects = optional(self.bucket.subjects(filter).await, &[code::NO_STREAM])?;
        Ok(subjects.unwrap_or_default().into_keys().collect())
    }

    /// Writes whatever the key holds, and creates the bucket if it must. Returns the revision.
    pub async fn put(&self, beside: &Stream, key: Key<'_>, value: &impl Serialize) -> Result<u64> {
        let json = Bytes::from(versioned::write(value)?);
        let mut created = None;
        loop {
            match (
                self.write(key, HeaderMap::new(), json.clone()).await,
                created,
            ) {
                (Err(fault), None) if fault.cause == Cause::Unheard => {
                    self.create(beside).await?;
                    created = Some(Instant::now());
                }
                // In a cluster, our node may hear of a new bucket's leader only a moment later.
                (Err(fault), Some(at))
                    if fault.cause == Cause::Unheard && at.elapsed() < DEADLINE =>
                {
                    sleep(DEADLINE / 100).await;
                }
                (written, _) => return written,
            }
        }
    }

    async fn create(&self, beside: &Stream) -> Result<()> {
        let config = bucket::config(BUCKET, BUCKET_BYTES, beside);
        self.bucket.create(config).await
    }

    /// Writes if the key is still at `revision`, and returns the new one.
    pub async fn replace(
        &self,
        key: Key<'_>,
        revision: u64,
        value: &impl Serialize,
    ) -> Result<Option<u64>> {
        let json = versioned::write(value)?.into();
        let written = self.write(key, expecting(revision), json).await;
        optional(written, &code::WRONG_REVISION)
    }

    /// Removes the key if it is still at `revision`, and returns the revision of the removal.
    pub async fn remove(&self, key: Key<'_>, revision: u64) -> Result<Option<u64>> {
        let mut headers = expecting(revision);
        headers.insert("KV-Operation", "DEL");
        let written = self.write(key, headers, Bytes::new()).await;
        let removal = optional(written, &code::WRONG_REVISION)?;
        if let Some(removal) = removal {
            self.erase(removal).await;
        }
        Ok(removal)
    }

    /// Erases the mark of a removal, since every worker that ever ran would leave one.
    /// If this fails, the next worker that joins tries again.
    pub async fn erase(&self, removal: u64) {
        let request = json!({"seq": removal, "no_erase": true});
        let erase = self
            .bucket
            .ask::<IgnoredAny>("STREAM.MSG.DELETE", None, request);
        erase.await.ok();
    }

    /// Erases all the keys of a durable of this stream, by its name in those.
    pub async fn clear(&self, durable: &str) -> Result<()> {
        let request = json!({"filter": format!("{}.{durable}.>", self.stream)});
        let purge = self.bucket.ask::<IgnoredAny>("STREAM.PURGE", None, request);
        optional(purge.await, &[code::NO_STREAM]).map(drop)
    }

    async fn write(&self, key: Key<'_>, headers: HeaderMap, value: Bytes) -> Result<u64> {
        #[derive(Deserialize)]
        struct Confirm {
            seq: u64,
        }
        let (link, subject) = (&self.bucket.link, self.subject(key));
        let confirm = link.request(&subject, headers, value).await?;
        Ok(decode::<Confirm>(&confirm.payload)?.seq)
    }
}

fn expecting(revision: u64) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Expected-Last-Subject-Sequence", revision.to_string());
    headers
}

fn last_word(subject: &str) -> &str {
    subject.rsplit('.').next().unwrap_or_default()
}

fn stored<T: DeserializeOwned>(entry: &Entry) -> Result<Stored<T>> {
    let value = (!entry.data.is_empty()).then(|| versioned::parse(&entry.data));
    let unreadable = |why| Fault::fatal(format!("cannot read `{}`: {why}", entry.subject));
    Ok(Stored {
        revision: entry.seq,
        time: entry.time,
        value: value.transpose().map_err(unreadable)?,
    })
}
