//! A durable's other workers, and when each one's lease ends. It does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::membership::LONGEST_LEASE;

/// A worker's record has been written or removed. Only the bucket decides who has a partition,
/// so news that is lost costs time and nothing else.
#[derive(Serialize, Deserialize)]
pub struct News {
    pub worker: String,
    pub revision: u64,
    /// What is left of its lease. `None`: it is gone.
    pub lease_ms: Option<u64>,
}

#[derive(Default)]
pub struct Peers(BTreeMap<String, (u64, Instant)>);

impl Peers {
    /// Takes in the news, unless it is older than what is known.
    pub fn hear(&mut self, news: News, now: Instant) {
        let known = self.0.get(&news.worker);
        if known.is_some_and(|(revision, _)| *revision >= news.revision) {
            return;
        }
        match news.lease_ms {
            Some(left) => {
                let end = now + Duration::from_millis(left).min(LONGEST_LEASE);
                self.0.insert(news.worker, (news.revision, end))
            }
            None => self.0.remove(&news.worker),
        };
    }

    pub fn remove(&mut self, worker: &str) {
        self.0.remove(worker);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn count_before(&self, worker: &str) -> usize {
        self.0.keys().take_while(|it| it.as_str() < worker).count()
    }

    /// The worker whose lease ends first, the revision of its record, and that end.
    pub fn next_to_end(&self) -> Option<(&str, u64, Instant)> {
        let ends = self
            .0
            .iter()
            .map(|(name, &(revision, end))| (&**name, revision, end));
        ends.min_by_key(|(_, _, end)| *end)
    }
}
