//! What each consumer of a partition hands on to the next, in its description.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::feed::Durable;
use crate::feed::jetstream::fault::{Fault, Result};
use crate::feed::jetstream::info::Consumer;
use crate::feed::jetstream::versioned;

#[derive(Clone, Serialize, Deserialize)]
pub struct Lineage {
    /// The `start` that was configured when the durable was made or last moved.
    pub start: Option<String>,
    /// The sequence at which it then began.
    pub origin: u64,
    /// When that was. The first consumer leaves it out, since it is the time of its creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

impl Lineage {
    pub fn new(durable: &Durable, origin: u64) -> Self {
        Self {
            start: Some(durable.start.to_string()),
            origin,
            since: None,
        }
    }

    pub fn of(consumer: &Consumer) -> Result<Self> {
        let read = versioned::parse::<Self>(consumer.config.description.as_bytes());
        let mut lineage = read.map_err(|why| {
            let name = &consumer.name;
            Fault::fatal(format!(
                "cannot read the description of the consumer `{name}`: {why}"
            ))
        })?;
        lineage.since.get_or_insert(consumer.created);
        Ok(lineage)
    }

    /// Losses and purges from before this time do not concern the consumer's durable.
    pub fn since(consumer: &Consumer) -> Result<Timestamp> {
        Ok(Self::of(consumer)?.since.unwrap_or(consumer.created))
    }
}
