//! The name of a partition's consumer, which says enough that a list of names finds the current one.

use std::fmt;

/// `DURABLE@3of8_LINEAGE_GENERATION`. The server stores it, so the form must not change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerName {
    pub durable: String,
    pub partition: u32,
    pub count: u32,
    /// Random. A takeover keeps it, and a new durable or a seek has a new one.
    pub lineage: u32,
    /// Higher with each takeover or seek.
    pub generation: u64,
}

impl ConsumerName {
    pub fn parse(text: &str) -> Option<Self> {
        let (durable, rest) = text.rsplit_once('@')?;
        let (partition, rest) = rest.split_once("of")?;
        let (count, rest) = rest.split_once('_')?;
        let (lineage, generation) = rest.split_once('_')?;
        let name = Self {
            durable: durable.to_owned(),
            partition: partition.parse().ok()?,
            count: count.parse().ok()?,
            lineage: u32::from_str_radix(lineage, 16).ok()?,
            generation: generation.parse().ok()?,
        };
        (name.partition < name.count && name.to_string() == text).then_some(name)
    }

    /// The durable that a consumer of this name reads for, with partitions or without.
    pub fn durable_of(consumer: &str) -> String {
        Self::parse(consumer).map_or_else(|| consumer.to_owned(), |name| name.durable)
    }

    /// Whether this consumer has taken the other's place.
    pub fn supersedes(&self, other: &Self) -> bool {
        (self.partition, self.count, &self.durable)
            == (other.partition, other.count, &other.durable)
            && (self.generation, self.lineage) > (other.generation, other.lineage)
    }

    /// Whether this is the other consumer, or follows it by takeovers alone.
    pub fn continues(&self, other: &Self) -> bool {
        self.lineage == other.lineage && (self == other || self.supersedes(other))
    }
}

impl fmt::Display for ConsumerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}@{}of{}_{:08x}_{}",
            self.durable, self.partition, self.count, self.lineage, self.generation
        )
    }
}
