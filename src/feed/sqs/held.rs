//! The messages that one subscription holds, each with its newest receipt handle.
//!
//! SQS may deliver a message that we already hold, and from then on only the new
//! handle deletes it. So a [`Receipt`] names the message, and the handle stays here.

use std::collections::hash_map::Entry;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::batch::Handle;
use super::message::Arrival;
use crate::feed::{Delivery, Receipt};

/// How many deleted messages are remembered, at least. It is many times what the polls can have on their way.
const REMEMBERED: usize = 3500;

pub(super) struct Held {
    lease: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_id: HashMap<Bytes, HeldMessage>,
    deliveries: u64,
    /// The newer and the older half of the ids that were deleted lately. A copy that was
    /// on its way during the delete arrives after it, and has made that delete void.
    deleted: [HashSet<Bytes>; 2],
}

struct HeldMessage {
    handle: String,
    /// Tells this delivery from an earlier one that was given back.
    number: u64,
    intent: Intent,
}

/// What the pipeline wants for a message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    Keep,
    Delete,
    /// It may come again before the call has returned, and is then a new delivery.
    GiveBack,
}

impl State {
    fn remove(&mut self, id: &Bytes) {
        if let Some((id, message)) = self.by_id.remove_entry(id)
            && message.intent == Intent::Delete
        {
            if self.deleted[0].len() == REMEMBERED {
                self.deleted.swap(0, 1);
                self.deleted[0].clear();
            }
            self.deleted[0].insert(id);
        }
    }

    fn find(&mut self, receipt: &Receipt) -> Option<&mut HeldMessage> {
        self.by_id
            .get_mut(&receipt.token)
            .filter(|message| message.number == receipt.number)
    }
}

impl Held {
    pub fn new(lease: Duration) -> Self {
        Self {
            lease,
            state: Mutex::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state().by_id.is_empty()
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes each message's handle. Returns the messages that are new, and the
    /// handles of those that were settled already and only need deleting again.
    pub fn admit(&self, arrivals: Vec<Arrival>) -> (Vec<Delivery>, Vec<Handle>) {
        let (mut deliveries, mut settled) = (Vec::with_capacity(arrivals.len()), Vec::new());
        let state = &mut *self.state();
        for Arrival {
            id,
            handle,
            unit,
            refused,
        } in arrivals
        {
            let token = Bytes::from(id);
            if state.deleted.iter().any(|ids| ids.contains(&token)) {
                settled.push((settled.len(), handle));
                continue;
            }
            match state.by_id.entry(token.clone()) {
                Entry::Occupied(held) if held.get().intent != Intent::GiveBack => {
                    held.into_mut().handle = handle
                }
                entry => {
                    state.deliveries += 1;
                    let number = state.deliveries;
                    entry.insert_entry(HeldMessage {
                        handle,
                        number,
                        intent: Intent::Keep,
                    });
                    deliveries.push(Delivery {
                        refused: refused.map(Into::into),
                        ..Delivery::new(unit, Receipt { number, token })
                    });
                }
            }
        }
        (deliveries, settled)
    }

    /// The handles for a call. A receipt that is settled already has none.
    pub fn begin(&self, receipts: &[Receipt], intent: Intent) -> Vec<Handle> {
        let mut state = self.state();
        let handle = |(index, receipt)| {
            let message = state.find(receipt)?;
            if intent != Intent::Keep {
                message.intent = intent;
            } else if message.intent == Intent::GiveBack {
                return None;
            }
            Some((index, message.handle.clone()))
        };
        receipts.iter().enumerate().filter_map(handle).collect()
    }

    /// Lets go of the messages that a call has settled. Returns the indexes whose
    /// handle was replaced during the call, which therefore may have had no effect.
    pub fn finish<'a>(
        &self,
        receipts: &[Receipt],
        settled: impl Iterator<Item = &'a Handle>,
    ) -> Vec<usize> {
        let mut superseded = Vec::new();
        let mut state = self.state();
        for (index, handle) in settled {
            match state.find(&receipts[*index]) {
                Some(message) if message.handle != *handle => superseded.push(*index),
                Some(_) => state.remove(&receipts[*index].token),
                None => {}
            }
        }
        superseded
    }

    /// Whether this delivery is still wanted, and this is still its handle.
    pub fn is_kept(&self, receipt: &Receipt, handle: &str) -> bool {
        let mut state = self.state();
        state
            .find(receipt)
            .is_some_and(|message| message.intent == Intent::Keep && message.handle == handle)
    }

    /// Lets go of deliveries that the pipeline never got.
    pub fn forget(&self, deliveries: &[Delivery]) {
        let mut state = self.state();
        for delivery in deliveries {
            state.by_id.remove(&delivery.receipt.token);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrive(held: &Held, handle: &str) -> Vec<Receipt> {
        let arrival = Arrival {
            id: "m".into(),
            handle: handle.into(),
            unit: crate::Unit::new("x"),
            refused: None,
        };
        held.admit(vec![arrival])
            .0
            .into_iter()
            .map(|d| d.receipt)
            .collect()
    }

    #[test]
    fn a_delete_that_a_new_handle_overtook_does_not_count() {
        let held = Held::new(Duration::ZERO);
        let receipts = arrive(&held, "old");
        let handles = held.begin(&receipts, Intent::Delete);
        assert!(arrive(&held, "new").is_empty());
        assert_eq!(held.finish(&receipts, handles.iter()), [0]);

        let handles = held.begin(&receipts, Intent::Delete);
        assert_eq!(handles, [(0, "new".to_owned())]);
        assert!(held.finish(&receipts, handles.iter()).is_empty() && held.is_empty());
    }

    #[test]
    fn a_message_given_back_may_return_before_the_call_does() {
        let held = Held::new(Duration::ZERO);
        let first = arrive(&held, "1");
        let handles = held.begin(&first, Intent::GiveBack);
        let second = arrive(&held, "2");
        assert!(held.finish(&first, handles.iter()).is_empty());
        assert!(held.begin(&first, Intent::GiveBack).is_empty());
        assert_eq!(held.begin(&second, Intent::Keep), [(0, "2".to_owned())]);
    }
}
