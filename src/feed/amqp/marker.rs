//! The end marker: the newest record in a companion stream.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::broker::Broker;
use super::companion;
use super::fault::Result;
use super::link::Link;
use crate::feed::Marker;

const COMPANION: &str = "marker";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// Null removes the marker. The key itself is required, so that a misspelling is an error.
    #[serde(deserialize_with = "Option::deserialize")]
    run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    started: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sealed: Option<Timestamp>,
    /// One past a stream's newest offset when it was sealed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tail: Option<u64>,
    /// The same for each partition of a super stream, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tails: Vec<u64>,
}

impl Record {
    pub fn of(marker: &Marker) -> Self {
        Self {
            run: Some(marker.run.clone()),
            started: marker.started,
            sealed: marker.sealed,
            ..Self::default()
        }
    }

    pub fn into_marker(self) -> Option<Marker> {
        Some(Marker {
            run: self.run?,
            started: self.started,
            sealed: self.sealed,
        })
    }
}

pub(super) async fn record(broker: &Broker, link: &Arc<Link>) -> Result<Option<Record>> {
    let name = broker.beside(COMPANION)?;
    let Some(entry) = companion::newest(link, &name).await? else {
        return Ok(None);
    };
    let record = companion::decode(&entry.message.data);
    record
        .map(Some)
        .map_err(|fault| fault.during(format!("cannot read the marker in `{name}`")))
}

pub(super) async fn read(broker: &Broker) -> Result<Record> {
    let link = broker.reads().await?;
    broker.find(&link).await?;
    Ok(record(broker, &link).await?.unwrap_or_default())
}

pub(super) async fn write(broker: &Broker, marker: &Marker, tail: Option<u64>) -> Result<()> {
    let mut record = Record::of(marker);
    record.tail = tail;
    store(broker, &record).await
}

pub(super) async fn store(broker: &Broker, record: &Record) -> Result<()> {
    let link = broker.writes().await?;
    companion::ensure(&link, &broker.beside(COMPANION)?).await?;
    append(broker, &link, record).await
}

pub(super) async fn remove(broker: &Broker) -> Result<()> {
    broker.find(&broker.writes().await?).await?;
    clear(broker).await
}

/// Removes the marker, without a look for the feed's queue.
pub(super) async fn clear(broker: &Broker) -> Result<()> {
    let link = broker.writes().await?;
    if companion::exists(&link, &broker.beside(COMPANION)?).await? {
        append(broker, &link, &Record::default()).await?;
    }
    Ok(())
}

async fn append(broker: &Broker, link: &Arc<Link>, record: &Record) -> Result<()> {
    let channel = link.confirming().await?;
    companion::append(&channel, &broker.beside(COMPANION)?, record).await?;
    channel.finish().await
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(json: &str) -> Result<Record> {
        companion::decode(json.as_bytes())
    }

    #[test]
    fn version_1_reads_and_writes_as_it_always_has() {
        let sample = r#"{"version":1,"run":"r7","started":"2026-01-05T10:00:00Z","tail":42}"#;
        let record = decode(sample).unwrap();
        assert_eq!((record.run.as_deref(), record.tail), (Some("r7"), Some(42)));
        assert_eq!(companion::encode(&record).unwrap(), sample.as_bytes());
    }

    #[test]
    fn the_ends_of_partitions_are_one_more_field_of_version_1() {
        let sample = r#"{"version":1,"run":"r7","tails":[42,0,7]}"#;
        let record = decode(sample).unwrap();
        assert_eq!(record.tails, [42, 0, 7]);
        assert_eq!(companion::encode(&record).unwrap(), sample.as_bytes());
    }

    #[test]
    fn only_the_run_is_required() {
        assert_eq!(decode(r#"{"run":"a"}"#).unwrap().run.as_deref(), Some("a"));
        assert_eq!(decode(r#"{"run":null}"#).unwrap(), Record::default());
        assert!(decode(r#"{"rnu":"a"}"#).unwrap_err().is_fatal());
    }

    #[test]
    fn an_unknown_version_is_refused_by_number() {
        let fault = decode(r#"{"version":2,"run":{}}"#).unwrap_err();
        assert!(fault.message.contains("version 2"), "{fault:?}");
    }
}
