//! What a partition's owner has been delivered, and what of that is not settled. It does no I/O.
//!
//! Its size follows the unsettled entries, however many have been settled behind them.

use std::collections::{BTreeMap, VecDeque};

use super::settled::{Run, Settled};
use crate::feed::jetstream::info::Sequences;

pub struct Ledger {
    /// Each unsettled entry, with the delivery that came just before it.
    unsettled: BTreeMap<u64, Sequences>,
    newest: Sequences,
    /// What earlier owners settled, and the consumer has yet to deliver.
    inherited: VecDeque<Run>,
}

impl Ledger {
    /// For a new consumer that starts at the floor of `settled`.
    pub fn new(settled: &Settled) -> Self {
        Self {
            unsettled: BTreeMap::new(),
            newest: Sequences {
                consumer_seq: 0,
                stream_seq: settled.floor().saturating_sub(1),
            },
            inherited: settled.runs().iter().copied().collect(),
        }
    }

    pub fn newest(&self) -> Sequences {
        self.newest
    }

    /// Takes in the next delivery, and returns whether it is yet to be handled.
    pub fn admit(&mut self, at: Sequences) -> bool {
        let offset = at.stream_seq;
        if offset <= self.newest.stream_seq {
            self.count_to(at.consumer_seq);
            return false;
        }
        let before = std::mem::replace(&mut self.newest, at);
        while self.inherited.pop_front_if(|run| run.1 < offset).is_some() {}
        match self.inherited.front_mut() {
            Some(Run(first, last, count)) if *first <= offset => {
                (*first, *count) = (offset + 1, count.saturating_sub(1));
                if first > last {
                    self.inherited.pop_front();
                }
                false
            }
            _ => self.unsettled.insert(offset, before).is_none(),
        }
    }

    /// The deliveries up to this number brought nothing new.
    pub fn count_to(&mut self, delivery: u64) {
        self.newest.consumer_seq = self.newest.consumer_seq.max(delivery);
    }

    pub fn settle(&mut self, offset: u64) {
        self.unsettled.remove(&offset);
    }

    pub fn oldest_unsettled(&self) -> Option<u64> {
        self.unsettled.keys().next().copied()
    }

    /// The delivery whose acknowledgement covers the most, and nothing that is unsettled.
    pub fn to_acknowledge(&self) -> Sequences {
        *self.unsettled.values().next().unwrap_or(&self.newest)
    }

    pub fn settled(&self) -> Settled {
        let ends = self.unsettled.values().skip(1).chain([&self.newest]);
        let runs = self.unsettled.iter().zip(ends);
        let runs = runs.filter(|((offset, _), end)| end.stream_seq > **offset);
        let runs = runs.map(|((offset, before), end)| {
            let count = end.consumer_seq.saturating_sub(before.consumer_seq + 1);
            Run(offset + 1, end.stream_seq, count)
        });
        let floor = self.oldest_unsettled();
        Settled::new(
            floor.unwrap_or(self.newest.stream_seq + 1),
            runs.chain(self.inherited.iter().copied()).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Owners follow one another on a partition that has every third sequence. Each
    /// reads a random way, and settles a random half of what it is given.
    #[test]
    fn each_owner_is_given_exactly_what_no_earlier_one_settled() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let entries: Vec<u64> = (1..40).map(|it| it * 3).collect();
            let (mut done, mut settled) = (BTreeSet::new(), Settled::new(1, Vec::new()));
            for _ in 0..8 {
                let mut ledger = Ledger::new(&settled);
                let ahead = entries.iter().filter(|&&it| it >= settled.floor());
                for (consumer_seq, &stream_seq) in (1..).zip(ahead.take(rng.usize(..50))) {
                    let is_new = ledger.admit(Sequences {
                        consumer_seq,
                        stream_seq,
                    });
                    assert_eq!(is_new, !done.contains(&stream_seq), "seed {seed}");
                    if is_new && rng.bool() {
                        ledger.settle(stream_seq);
                        done.insert(stream_seq);
                    }
                }
                let acked = ledger.to_acknowledge().stream_seq;
                assert!(entries.iter().all(|it| *it > acked || done.contains(it)));
                settled = ledger.settled();
                let above = done.range(settled.floor()..).count() as u64;
                assert_eq!(settled.count(0, u64::MAX), above, "seed {seed}");
                for entry in &entries {
                    let is_skipped = settled.skip(*entry) > *entry;
                    assert_eq!(is_skipped, done.contains(entry), "seed {seed}");
                }
            }
        }
    }
}
