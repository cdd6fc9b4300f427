//! The key-value bucket that holds end markers, and the records of losses and purges.
//!
//! Reads go to the bucket's leader and create nothing, so a reader needs no right to create.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_nats::HeaderMap;
use bytes::Bytes;
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::{Api, decode};
use super::broker::Broker;
use super::content::header_lines;
use super::fault::{Cause, DEADLINE, Fault, Result, code, optional};
use super::info::{Entry, Stream};
use super::versioned;
use crate::feed::Marker;

const BUCKET: &str = "feedmill";
const BUCKET_STREAM: &str = "KV_feedmill";
/// Some accounts demand a limit. This one holds tens of thousands of markers.
const BUCKET_BYTES: u64 = 8 << 20;
/// The header that marks a key as deleted or purged.
const OPERATION: &str = "KV-Operation";

/// The settings of a key-value bucket's stream, with as many replicas as the stream that it serves.
pub fn config(bucket: &str, max_bytes: u64, beside: &Stream) -> Value {
    json!({
        "name": format!("KV_{bucket}"),
        "subjects": [format!("$KV.{bucket}.>")],
        "storage": "file",
        "num_replicas": beside.config.num_replicas,
        "max_msgs_per_subject": 1,
        "max_bytes": max_bytes,
        "discard": "new",
        "allow_rollup_hdrs": true,
        "allow_direct": true,
    })
}

#[derive(Debug, Serialize, Deserialize)]
struct Seal {
    run: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    started: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sealed: Option<Timestamp>,
    /// The bucket outlives a stream. One that ends below this was made after the marker.
    #[serde(default)]
    last_sequence: u64,
}

pub(super) async fn marker(broker: &Broker) -> Result<Option<Marker>> {
    let api = broker.api().await?;
    let key = Key::new(&api, "marker", &[]);
    let entry = key.get().await?;
    // Read second, so that it is never older than the marker.
    let (Some(stream), Some(entry)) = (broker.find(&api).await?, entry) else {
        return Ok(None);
    };
    let seal: Seal = key.parse(&entry)?;
    let marker = Marker {
        run: seal.run,
        started: seal.started,
        sealed: seal.sealed,
    };
    Ok((seal.last_sequence <= stream.state.last_seq).then_some(marker))
}

pub(super) async fn set_marker(broker: &Broker, marker: Option<&Marker>) -> Result<()> {
    let api = broker.api().await?;
    let key = Key::new(&api, "marker", &[]);
    let Some(marker) = marker.cloned() else {
        broker.find(&api).await?;
        return key.delete().await;
    };
    let stream = broker.ensure(&api).await?;
    let seal = Seal {
        run: marker.run,
        started: marker.started,
        sealed: marker.sealed,
        last_sequence: stream.state.last_seq,
    };
    key.put(&stream, seal).await
}

/// The last entries that were removed before a durable had settled them.
#[derive(Serialize, Deserialize)]
struct Loss {
    first: u64,
    last: u64,
}

/// The server moves a consumer past removed entries and keeps no trace, so it is kept here.
pub(super) async fn record_loss(
    api: &Api<'_>,
    stream: &Stream,
    durable: &str,
    offsets: RangeInclusive<u64>,
) -> Result<()> {
    let (first, last) = offsets.into_inner();
    let key = Key::new(api, "lost", &[durable]);
    key.put(stream, Loss { first, last }).await
}

/// Tells the durable's other workers of a loss, if this login may. The caller knows anyway.
pub(super) async fn share_loss(
    broker: &Broker,
    api: &Api<'_>,
    stream: &Stream,
    durable: &str,
    lost: Option<RangeInclusive<u64>>,
) {
    if let Some(offsets) = lost
        && let Err(fault) = record_loss(api, stream, durable, offsets).await
    {
        tracing::warn!(
            event = "loss_not_recorded",
            feed = broker.feed(),
            "other workers will not learn of the entries that retention removed: {}",
            fault.message
        );
    }
}

/// What the durable has lost, if that was recorded after `since`.
pub(super) async fn loss(
    api: &Api<'_>,
    durable: &str,
    since: Timestamp,
) -> Result<Option<RangeInclusive<u64>>> {
    let loss = Key::new(api, "lost", &[durable]).get_since(since).await?;
    Ok(loss.map(|Loss { first, last }| first..=last))
}

/// The end of the last `feedmill purge`.
#[derive(Serialize, Deserialize)]
struct Purge {
    last: u64,
}

/// A cluster does not replicate that a purge moved its consumers on. After a change
/// of leader, only this record tells the purge from a loss.
pub(super) async fn record_purge(api: &Api<'_>, purged: &Stream) -> Result<()> {
    let last = purged.offsets().start - 1;
    let key = Key::new(api, "purged", &[]);
    key.put(purged, Purge { last }).await
}

/// The last sequence that a purge removed, if that was recorded after `since`.
pub(super) async fn purged(api: &Api<'_>, since: Timestamp) -> Result<Option<u64>> {
    let purge = Key::new(api, "purged", &[]).get_since(since).await?;
    Ok(purge.map(|Purge { last }| last))
}

struct Key {
    bucket: Api<'static>,
    name: String,
}

impl Key {
    fn new(api: &Api<'_>, kind: &str, more: &[&str]) -> Self {
        let mut name = kind.to_owned();
        for word in [&api.stream].into_iter().chain(more) {
            name.push('.');
            name.push_str(&escaped(word));
        }
        let bucket = Api {
            link: Arc::clone(&api.link),
            stream: BUCKET_STREAM,
        };
        Self { bucket, name }
    }

    fn subject(&self) -> String {
        format!("$KV.{BUCKET}.{}", self.name)
    }

    async fn get(&self) -> Result<Option<Entry>> {
        let newest = self.bucket.entry(json!({"last_by_subj": self.subject()}));
        let entry = optional(newest.await, &[code::NO_STREAM])?.flatten();
        let is_removal =
            |entry: &Entry| entry.data.is_empty() && header_lines(&entry.hdrs).next().is_some();
        Ok(entry.filter(|entry| !is_removal(entry)))
    }

    async fn get_since<T: DeserializeOwned>(&self, since: Timestamp) -> Result<Option<T>> {
        let entry = self.get().await?.filter(|entry| entry.time >= since);
        entry.map(|entry| self.parse(&entry)).transpose()
    }

    fn parse<T: DeserializeOwned>(&self, entry: &Entry) -> Result<T> {
        versioned::parse(&entry.data).map_err(|why| {
            let key = &self.name;
            Fault::fatal(format!(
                "cannot read `{key}` in the bucket `{BUCKET}`: {why}"
            ))
        })
    }

    async fn put(&self, beside: &Stream, record: impl Serialize) -> Result<()> {
        let json = Bytes::from(versioned::write(&record)?);
        match self.write(HeaderMap::new(), json.clone()).await {
            Err(fault) if fault.cause == Cause::Unheard => {}
            written => return written,
        }
        let mut config = config(BUCKET, BUCKET_BYTES, beside);
        config["deny_delete"] = true.into();
        self.bucket.create(config).await?;
        // In a cluster, our node may hear of the new bucket's leader only after its creation is confirmed.
        let end = Instant::now() + DEADLINE;
        loop {
            match self.write(HeaderMap::new(), json.clone()).await {
                Err(fault) if fault.cause == Cause::Unheard && Instant::now() < end => {
                    sleep(DEADLINE / 100).await;
                }
                written => return written,
            }
        }
    }

    async fn delete(&self) -> Result<()> {
        if self.get().await?.is_none() {
            return Ok(());
        }
        let mut headers = HeaderMap::new();
        headers.insert(OPERATION, "DEL");
        self.write(headers, Bytes::new()).await
    }

    async fn write(&self, headers: HeaderMap, value: Bytes) -> Result<()> {
        let confirm = self
            .bucket
            .link
            .request(&self.subject(), headers, value)
            .await?;
        decode::<IgnoredAny>(&confirm.payload).map(drop)
    }
}

/// A name as one word of a key.
pub(super) fn escaped(name: &str) -> String {
    let mut word = String::new();
    for byte in name.bytes() {
        if byte.is_ascii_alphanumeric() || b"-_".contains(&byte) {
            word.push(byte.into());
        } else {
            let _ = write!(word, "={byte:02X}");
        }
    }
    word
}
