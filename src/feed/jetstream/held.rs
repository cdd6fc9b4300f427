//! The entries that a subscription holds, so that one which the server sends again is not run again.
//!
//! The server does that when a lease lapses, and after a restart or a change of leader, when it
//! counts each lease from the entry's publish.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;

use crate::feed::Receipt;

/// What a delivery is to this subscription.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    /// A unit to run, which is now held.
    New,
    /// A unit that is held already.
    Held,
    /// A unit that was finished while this delivery was on its way.
    Finished,
}

#[derive(Default)]
pub(super) struct Held {
    unsettled: SequenceSet,
    /// Acknowledged since the reader last took all that was at hand.
    finished: SequenceSet,
    /// The ack subject of the newest delivery, for the held entries that came again.
    redelivered: HashMap<u64, Bytes>,
    /// The latest publish time seen, in nanoseconds.
    latest: u64,
}

impl Held {
    /// Takes in a delivery of an entry that was published at this time, in nanoseconds.
    pub fn admit(&mut self, receipt: &Receipt, published: u64) -> Arrival {
        // A later entry is new whatever its sequence, since a stream that is made anew reuses them.
        if published > self.latest {
            self.latest = published;
        } else if self.unsettled.contains(receipt.number) {
            self.redelivered
                .insert(receipt.number, receipt.token.clone());
            return Arrival::Held;
        } else if self.finished.contains(receipt.number) {
            return Arrival::Finished;
        }
        self.unsettled.insert(receipt.number);
        Arrival::New
    }

    pub fn contains(&self, sequence: u64) -> bool {
        self.unsettled.contains(sequence)
    }

    /// These receipts, each with the ack subject of its entry's newest delivery.
    pub fn newest<'a>(&self, receipts: &'a [Receipt]) -> Cow<'a, [Receipt]> {
        if self.redelivered.is_empty() {
            return receipts.into();
        }
        let newest = |receipt: &Receipt| Receipt {
            number: receipt.number,
            token: Bytes::clone(
                self.redelivered
                    .get(&receipt.number)
                    .unwrap_or(&receipt.token),
            ),
        };
        receipts.iter().map(newest).collect()
    }

    /// These entries are about to be given back, so their next delivery is to be run.
    pub fn release(&mut self, receipts: &[Receipt]) {
        self.unsettled.remove_all(receipts);
        if !self.redelivered.is_empty() {
            for receipt in receipts {
                self.redelivered.remove(&receipt.number);
            }
        }
    }

    /// The server has confirmed that these entries are done.
    pub fn finish(&mut self, receipts: &[Receipt]) {
        self.release(receipts);
        self.finished.insert_all(receipts);
    }

    /// The reader has taken all that was at hand, and so all that was sent before those confirms.
    pub fn caught_up(&mut self) {
        self.finished = SequenceSet::default();
    }
}

/// One bit for each sequence. Neighbours share a word, so the map stays small and fast.
#[derive(Default)]
struct SequenceSet(BTreeMap<u64, u64>);

impl SequenceSet {
    fn place(sequence: u64) -> (u64, u64) {
        (sequence / 64, 1 << (sequence % 64))
    }

    fn contains(&self, sequence: u64) -> bool {
        let (word, bit) = Self::place(sequence);
        self.0.get(&word).is_some_and(|bits| bits & bit != 0)
    }

    fn insert(&mut self, sequence: u64) {
        self.add(Self::place(sequence));
    }

    fn insert_all(&mut self, receipts: &[Receipt]) {
        Self::words(receipts).for_each(|word| self.add(word));
    }

    fn remove_all(&mut self, receipts: &[Receipt]) {
        for (word, gone) in Self::words(receipts) {
            if let Some(bits) = self.0.get_mut(&word) {
                *bits &= !gone;
                if *bits == 0 {
                    self.0.remove(&word);
                }
            }
        }
    }

    fn add(&mut self, (word, bits): (u64, u64)) {
        // Sequences mostly rise, and the last word is found without a search.
        match self.0.last_entry() {
            Some(mut last) if *last.key() == word => *last.get_mut() |= bits,
            _ => *self.0.entry(word).or_default() |= bits,
        }
    }

    /// The bits of these receipts, with each run of neighbours in one word.
    fn words(receipts: &[Receipt]) -> impl Iterator<Item = (u64, u64)> {
        let runs = receipts.chunk_by(|one, other| one.number / 64 == other.number / 64);
        runs.map(|run| {
            let places = run.iter().map(|receipt| Self::place(receipt.number));
            places.fold((0, 0), |(_, bits), (word, bit)| (word, bits | bit))
        })
    }
}
