//! The messages that one subscription holds, each with its newest receipt handle.
//!
//! SQS may deliver a message that we already hold, and from then on only the new
//! handle deletes it. So a [`Receipt`] names the message, and the handle stays here.

use std::collections::hash_map::Entry;
use std::sync::Mutex;
use std::time::Duration;

use aws_sdk_sqs::types::Message;
use bytes::Bytes;
use foldhash::HashMap;

use super::batch::Handle;
use super::{lock, message};
use crate::feed::{Delivery, Receipt};

pub(super) struct Held {
    pub lease: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_id: HashMap<Bytes, Holding>,
    deliveries: u64,
}

struct Holding {
    handle: String,
    /// Tells this delivery from an earlier one that was given back.
    number: u64,
    aim: Aim,
}

/// What the pipeline wants for a message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aim {
    Keep,
    Delete,
    /// It may come again before the call has returned, and is then a new delivery.
    GiveBack,
}

impl State {
    fn find(&mut self, receipt: &Receipt) -> Option<&mut Holding> {
        self.by_id
            .get_mut(&receipt.token)
            .filter(|holding| holding.number == receipt.number)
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
        lock(&self.state).by_id.is_empty()
    }

    /// Notes each message's handle, and returns those that are not held already.
    pub fn admit(&self, messages: Vec<Message>, fifo: bool) -> Vec<Delivery> {
        let arrivals: Vec<_> = messages
            .into_iter()
            .filter_map(|m| message::decode(m, fifo))
            .collect();
        let mut deliveries = Vec::with_capacity(arrivals.len());
        let state = &mut *lock(&self.state);
        for message::Arrival { id, handle, unit } in arrivals {
            let token = Bytes::from(id);
            match state.by_id.entry(token.clone()) {
                Entry::Occupied(held) if held.get().aim != Aim::GiveBack => {
                    held.into_mut().handle = handle
                }
                entry => {
                    state.deliveries += 1;
                    let number = state.deliveries;
                    entry.insert_entry(Holding {
                        handle,
                        number,
                        aim: Aim::Keep,
                    });
                    deliveries.push(Delivery::new(unit, Receipt { number, token }));
                }
            }
        }
        deliveries
    }

    /// The handles for a call. A receipt that is settled already has none.
    pub fn begin(&self, receipts: &[Receipt], aim: Aim) -> Vec<Handle> {
        let mut state = lock(&self.state);
        let handle = |(index, receipt)| {
            let holding = state.find(receipt)?;
            if aim != Aim::Keep {
                holding.aim = aim;
            } else if holding.aim == Aim::GiveBack {
                return None;
            }
            Some((index, holding.handle.clone()))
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
        let mut overtaken = Vec::new();
        let mut state = lock(&self.state);
        for (index, handle) in settled {
            match state.find(&receipts[*index]) {
                Some(holding) if holding.handle != *handle => overtaken.push(*index),
                Some(_) => drop(state.by_id.remove(&receipts[*index].token)),
                None => {}
            }
        }
        overtaken
    }

    /// Whether this delivery is still wanted, and this is still its handle.
    pub fn is_kept(&self, receipt: &Receipt, handle: &str) -> bool {
        let mut state = lock(&self.state);
        state
            .find(receipt)
            .is_some_and(|holding| holding.aim == Aim::Keep && holding.handle == handle)
    }

    /// Lets go of deliveries that the pipeline never got.
    pub fn forget(&self, deliveries: &[Delivery]) {
        let mut state = lock(&self.state);
        for delivery in deliveries {
            state.by_id.remove(&delivery.receipt.token);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrive(held: &Held, handle: &str) -> Vec<Receipt> {
        let message = Message::builder()
            .message_id("m")
            .receipt_handle(handle)
            .body("x")
            .build();
        held.admit(vec![message], false)
            .into_iter()
            .map(|d| d.receipt)
            .collect()
    }

    #[test]
    fn a_delete_that_a_new_handle_overtook_does_not_count() {
        let held = Held::new(Duration::ZERO);
        let receipts = arrive(&held, "old");
        let handles = held.begin(&receipts, Aim::Delete);
        assert!(arrive(&held, "new").is_empty());
        assert_eq!(held.finish(&receipts, handles.iter()), [0]);

        let handles = held.begin(&receipts, Aim::Delete);
        assert_eq!(handles, [(0, "new".to_owned())]);
        assert!(held.finish(&receipts, handles.iter()).is_empty() && held.is_empty());
    }

    #[test]
    fn a_message_given_back_may_return_before_the_call_does() {
        let held = Held::new(Duration::ZERO);
        let first = arrive(&held, "1");
        let handles = held.begin(&first, Aim::GiveBack);
        let second = arrive(&held, "2");
        assert!(held.finish(&first, handles.iter()).is_empty());
        assert!(held.begin(&first, Aim::GiveBack).is_empty());
        assert_eq!(held.begin(&second, Aim::Keep), [(0, "2".to_owned())]);
    }
}
