//! Chooses the queue for each unit: the feed's only one, or a partition of its super stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use lapin::types::ShortString;

use super::broker::Broker;
use super::fault::Result;
use crate::unit::Unit;

/// What RabbitMQ's Java client hashes with. Another seed would send a key to another partition.
const SEED: u32 = 104_729;

fn hash(key: &str) -> u32 {
    murmur3::murmur3_32_of_slice(key.as_bytes(), SEED)
}

pub(super) struct Router {
    /// There is at least one.
    queues: Vec<(ShortString, Arc<Broker>)>,
    /// Units without a key go to the partitions in turn.
    turn: AtomicUsize,
}

impl Router {
    pub fn new(brokers: &[Arc<Broker>]) -> Result<Self> {
        let queue = |broker: &Arc<Broker>| Ok((broker.queue()?, Arc::clone(broker)));
        Ok(Self {
            queues: brokers.iter().map(queue).collect::<Result<_>>()?,
            // Otherwise producers that each publish one unit would all choose the first.
            turn: AtomicUsize::new(fastrand::u16(..).into()),
        })
    }

    /// The queue for a unit that is about to be published.
    pub fn route(&self, unit: &Unit) -> &ShortString {
        let number = match &unit.key {
            _ if self.queues.len() == 1 => 0,
            Some(key) => hash(key) as usize,
            None => self.turn.fetch_add(1, Ordering::Relaxed),
        };
        let (queue, broker) = &self.queues[number % self.queues.len()];
        broker.has_published.store(true, Ordering::Relaxed);
        queue
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_the_java_client() {
        assert_eq!(
            [hash("hello"), hash("key-0")],
            [1_321_743_225, 4_024_216_190]
        );
    }
}
