//! The units on their way from the feed to the store.

use std::mem;

use foldhash::{HashMap, HashSet};

use super::parts::Parts;
use super::waits::{to_park, wait_of};
use crate::engine::identity::Origins;
use crate::engine::ledger::{Entry, Ledger, Slot, Stage};
use crate::engine::rules::Rules;
use crate::store::{Append, Wait};

/// One append of the exchange that is out.
pub(super) struct Sent {
    /// The hash of its lane's key, or zero.
    pub key: u64,
    /// The key's first units, each with its sequence. They are busy, so the store gets copies and they go on here.
    pub copied: Vec<(Slot, u64)>,
    pub moved: Vec<Slot>,
}

#[derive(Default)]
pub(super) struct Appends {
    queue: Vec<Slot>,
    sent: Vec<Sent>,
    /// The order keys of all of those. Later units of these keys must follow.
    keys: HashSet<u64>,
}

impl Appends {
    pub fn push(&mut self, slot: Slot, entry: &Entry) {
        self.queue.push(slot);
        self.keys
            .extend(Some(entry.keys.order).filter(|key| *key != 0));
    }

    pub fn has_key(&self, key: u64) -> bool {
        self.keys.contains(&key)
    }

    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.keys.iter().copied()
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn is_sending(&self) -> bool {
        !self.sent.is_empty()
    }

    /// The keys for which the appends that are being sent need the lease.
    pub fn leased_keys(&self) -> HashSet<u64> {
        let leased = self.sent.iter().filter(|sent| !sent.copied.is_empty());
        leased.map(|sent| sent.key).collect()
    }

    /// Sends the first units, as far as there is room for their count and their bytes.
    pub fn send(
        &mut self,
        parts: &Parts<'_>,
        (rules, origins): (&Rules, &Origins),
        (mut units, mut bytes): (u64, u64),
    ) -> Vec<Append> {
        let (now, ledger) = (parts.now, parts.held.ledger());
        ledger.sort(&mut self.queue);
        let fits = |slot: &&Slot| {
            let has_room = units > 0 && bytes > 0;
            (units, bytes) = (
                units.saturating_sub(1),
                bytes.saturating_sub(ledger[**slot].bytes as u64),
            );
            has_room
        };
        let count = self.queue.iter().take_while(fits).count();
        let mut busy = self.busy_units(ledger);
        let running: HashMap<_, _> = match busy.is_empty() {
            true => HashMap::default(),
            false => parts.running.units().collect(),
        };
        let record = |slot: Slot| {
            let (entry, lent) = (&ledger[slot], running.get(&slot));
            let unit = lent.copied().unwrap_or(&entry.unit);
            (origins.of(unit, entry.sequence), to_park(now, entry, unit))
        };

        let (mut appends, mut by_key) = (Vec::<Append>::new(), HashMap::default());
        for slot in self.queue.drain(..count) {
            let (entry, key) = (&ledger[slot], ledger[slot].lane_key());
            // With no order, a unit's own delay must not hold up the others of its key.
            let is_alone = rules.order_by.is_none() && entry.due_after(now).is_some();
            let lanes_by = rules.lanes_by().filter(|_| !is_alone);
            let index = match lanes_by {
                Some(_) => *by_key.entry(key).or_insert(appends.len()),
                None => appends.len(),
            };
            if index == appends.len() {
                // One that was given up out of turn is no part of the lane.
                let mut copied = busy.remove(&key).unwrap_or_default();
                copied.retain(|(_, sequence)| *sequence < entry.sequence);
                copied.sort_unstable_by_key(|(_, sequence)| *sequence);
                appends.push(Append {
                    key: lanes_by.map(|by| by.value(&entry.unit).into_owned().into()),
                    wait: match copied.is_empty() {
                        true => wait_of(now, entry, rules, parts.evidence),
                        false => Wait::default(),
                    },
                    units: copied.iter().map(|(slot, _)| record(*slot)).collect(),
                    needs_lease: !copied.is_empty(),
                });
                let (key, moved) = (lanes_by.map_or(0, |_| key), Vec::new());
                self.sent.push(Sent { key, copied, moved });
            }
            appends[index].units.push(record(slot));
            self.sent[index].moved.push(slot);
        }
        appends
    }

    /// Ends the exchange that is out. The caller pushes again what was not stored.
    pub fn take_sent(&mut self, ledger: &Ledger) -> Vec<Sent> {
        let keys = self.queue.iter().map(|slot| ledger[*slot].keys.order);
        self.keys = keys.filter(|key| *key != 0).collect();
        mem::take(&mut self.sent)
    }

    /// Takes the units that have not been sent, in feed order.
    pub fn take_queue(&mut self, ledger: &Ledger) -> Vec<Slot> {
        if self.sent.is_empty() {
            self.keys.clear();
        }
        ledger.sort(&mut self.queue);
        mem::take(&mut self.queue)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let sent = self.sent.iter().flat_map(|sent| &sent.moved);
        self.queue.iter().chain(sent).copied()
    }

    /// The feed's units of the queued keys that are in a handler or have been given up.
    /// If the lane began after them, a crash would bring them back behind it.
    fn busy_units(&self, ledger: &Ledger) -> HashMap<u64, Vec<(Slot, u64)>> {
        let mut busy = HashMap::<_, Vec<_>>::default();
        let is_busy = |stage| {
            matches!(
                stage,
                Stage::Running | Stage::Exhausted | Stage::Writing | Stage::Storing | Stage::Left
            )
        };
        for (slot, entry) in ledger.iter().take_while(|_| !self.keys.is_empty()) {
            if is_busy(entry.stage) && entry.stored.is_none() && self.has_key(entry.keys.order) {
                (busy.entry(entry.keys.order).or_default()).push((slot, entry.sequence));
            }
        }
        busy
    }
}
