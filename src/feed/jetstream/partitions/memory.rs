//! The ledgers of this process, so that a worker which joins again knows what it had settled.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::ledger::Ledger;
use super::name::ConsumerName;
use super::settled::Settled;
use crate::feed::jetstream::lock::lock;

/// By durable and partition.
#[derive(Default)]
pub struct Memory(Mutex<HashMap<(String, u32), Kept>>);

struct Kept {
    lineage: u32,
    worker: String,
    ledger: Arc<Mutex<Ledger>>,
}

impl Memory {
    pub fn keep(&self, name: &ConsumerName, worker: &str, ledger: &Arc<Mutex<Ledger>>) {
        let kept = Kept {
            lineage: name.lineage,
            worker: worker.to_owned(),
            ledger: Arc::clone(ledger),
        };
        lock(&self.0).insert(key(name), kept);
    }

    pub fn recall(&self, name: &ConsumerName, worker: &str) -> Option<Settled> {
        let all = lock(&self.0);
        let kept = all.get(&key(name))?;
        (kept.lineage == name.lineage && kept.worker == worker)
            .then(|| lock(&kept.ledger).settled())
    }

    pub fn forget(&self, name: &ConsumerName, worker: &str) {
        let mut all = lock(&self.0);
        if all.get(&key(name)).is_some_and(|it| it.worker == worker) {
            all.remove(&key(name));
        }
    }
}

fn key(name: &ConsumerName) -> (String, u32) {
    (name.durable.clone(), name.partition)
}
