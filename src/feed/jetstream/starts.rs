//! Remembers where consumers began, since the server may not say.

use std::collections::HashMap;
use std::sync::Mutex;

use jiff::Timestamp;

use super::info::Consumer;
use super::lock::lock;

/// Where consumers stood when this process came to them, by name and with the time of their
/// creation. The server's floor may be zero until a consumer's first entry is acknowledged.
#[derive(Default)]
pub(super) struct Starts(Mutex<HashMap<String, (Timestamp, u64)>>);

impl Starts {
    pub fn note(&self, consumer: &Consumer) {
        let known = (consumer.created, self.floor(consumer));
        lock(&self.0).insert(consumer.name.clone(), known);
    }

    /// Everything below this is settled.
    pub fn floor(&self, consumer: &Consumer) -> u64 {
        match lock(&self.0).get(&consumer.name) {
            Some(&(created, floor))
                if created == consumer.created && consumer.ack_floor.consumer_seq == 0 =>
            {
                floor.max(consumer.floor())
            }
            _ => consumer.floor(),
        }
    }
}
