//! Reads the checkpoints of other workers. A partition's is read again only when it has changed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::record::Stored;
use super::store::Store;
use super::tripwire::Tripwire;
use crate::feed::Durable;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::Result;
use crate::feed::amqp::link::Link;
use crate::feed::amqp::mutex::lock;

/// Each costs a channel, and 256 partitions share the 2,047 of one connection.
const MOST_DURABLES: usize = 6;

type Known = (Option<Stored>, Tripwire);

pub(super) struct CheckpointCache {
    broker: Arc<Broker>,
    /// By the durable's name.
    known: Mutex<HashMap<String, Arc<Known>>>,
}

impl CheckpointCache {
    pub fn new(broker: &Arc<Broker>) -> Self {
        Self {
            broker: Arc::clone(broker),
            known: Mutex::default(),
        }
    }

    pub async fn read(&self, link: &Arc<Link>, durable: &Durable) -> Result<Option<Stored>> {
        let store = Store::of(&self.broker, durable)?;
        let (Store::Broker(stream, _), Some(_)) = (&store, self.broker.partition()) else {
            return Ok(store.read(link).await?.0);
        };
        let known = lock(&self.known).get(&durable.name).cloned();
        if let Some((stored, tripwire)) = known.as_deref()
            && tripwire.is_quiet().await
        {
            return Ok(stored.clone());
        }
        lock(&self.known).remove(&durable.name);
        let (stored, newest) = store.read(link).await?;
        let has_room = lock(&self.known).len() < MOST_DURABLES;
        // Without a tripwire the next read is only slower.
        if let Some(newest) = newest.filter(|_| has_room)
            && let Ok(tripwire) = Tripwire::set(&self.broker, stream, newest + 1).await
        {
            let known = Arc::new((stored.clone(), tripwire));
            lock(&self.known).insert(durable.name.clone(), known);
        }
        Ok(stored)
    }
}
