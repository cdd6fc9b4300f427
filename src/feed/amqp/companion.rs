//! Small streams beside a feed that hold its markers and checkpoints, as versioned JSON.

use std::sync::Arc;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::fault::{Cause, Fault, Result};
use super::link::{Channel, Link};
use super::stream_consumer::{self, Entry};
use super::{broker, publisher};

const VERSION: u64 = 1;
/// Retention keeps the newest segment, which may hold no message. So the limit
/// spans several segments, and there is no limit on age.
const SEGMENT_BYTES: i32 = 100_000;
const MAX_BYTES: i32 = 500_000;

pub(super) async fn exists(link: &Arc<Link>, name: &ShortString) -> Result<bool> {
    match link.inspect(name).await {
        Err(fault) if fault.cause == Cause::Missing => Ok(false),
        found => found.map(|_| true),
    }
}

pub(super) async fn ensure(link: &Arc<Link>, name: &ShortString) -> Result<()> {
    if exists(link, name).await? {
        return Ok(());
    }
    let mut arguments = FieldTable::default();
    arguments.insert(
        "x-queue-type".into(),
        AMQPValue::LongString("stream".into()),
    );
    arguments.insert(
        "x-stream-max-segment-size-bytes".into(),
        AMQPValue::LongInt(SEGMENT_BYTES),
    );
    arguments.insert("x-max-length-bytes".into(), AMQPValue::LongInt(MAX_BYTES));
    broker::create(link, name, arguments).await
}

/// The newest record, or `None` if the companion is missing or empty.
pub(super) async fn newest(link: &Arc<Link>, name: &ShortString) -> Result<Option<Entry>> {
    match stream_consumer::newest(link, name).await {
        Err(fault) if fault.cause == Cause::Missing => Ok(None),
        newest => newest,
    }
}

/// Appends a record on a confirming channel.
pub(super) async fn append(
    channel: &Channel,
    name: &ShortString,
    record: &impl Serialize,
) -> Result<()> {
    let json = BasicProperties::default().with_content_type("application/json".into());
    let stored = publisher::send(channel, name, encode(record)?.into(), json).await?;
    stored
        .then_some(())
        .ok_or_else(|| Fault::passing(format!("RabbitMQ refused a write to `{name}`")))
}

pub(super) fn encode(record: &impl Serialize) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u64,
        #[serde(flatten)]
        record: T,
    }
    serde_json::to_vec(&Versioned {
        version: VERSION,
        record,
    })
    .map_err(Fault::fatal)
}

/// A record that names no version is of the first.
pub(super) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Option<u64>,
    }
    // serde's own message may quote the record, which could be anybody's message.
    let damaged = |error: serde_json::Error| {
        Fault::fatal(format!(
            "it is not the JSON that feedmill expects (at column {})",
            error.column()
        ))
    };
    match serde_json::from_slice::<Versioned>(json)
        .map_err(damaged)?
        .version
    {
        None | Some(VERSION) => serde_json::from_slice(json).map_err(damaged),
        Some(other) => Err(Fault::fatal(format!(
            "it has format version {other}, and this feedmill reads only version {VERSION}"
        ))),
    }
}
