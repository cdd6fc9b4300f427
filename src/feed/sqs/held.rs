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
use tokio::time::Instant;

use super::batch::Handle;
use super::{lock, message};
use crate::feed::{Delivery, Receipt};

/// By then SQS has shown the message again, whatever was asked of it.
const FORGET_AFTER: Duration = Duration::from_hours(12);

pub(super) struct Held {
    pub lease: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_id: HashMap<Bytes, Holding>,
    deliveries: u64,
    sweep_at: usize,
}

struct Holding {
    handle: String,
    /// The delivery that holds the message now.
    number: u64,
    /// Until when the pipeline is taken to hold it. One that it has stopped
    /// renewing must be handed over again, or it would never be handled.
    until: Instant,
}

/// What became of one receipt in a call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Deleted,
    Renewed,
    /// The lease is over, or soon will be.
    Lapsed,
}

impl Held {
    pub fn new(lease: Duration) -> Self {
        Self {
            lease,
            state: Mutex::default(),
        }
    }

    /// A little early, since SQS started its clock before we did.
    fn lease_end(&self, now: Instant) -> Instant {
        now + self.lease * 3 / 4
    }

    pub fn is_idle(&self) -> bool {
        let now = Instant::now();
        lock(&self.state)
            .by_id
            .values()
            .all(|holding| holding.until <= now)
    }

    /// Notes each message's handle, and returns those that are not held already.
    pub fn admit(&self, messages: Vec<Message>, fifo: bool) -> Vec<Delivery> {
        let arrivals: Vec<_> = messages
            .into_iter()
            .filter_map(|m| message::decode(m, fifo))
            .collect();
        let now = Instant::now();
        let mut deliveries = Vec::with_capacity(arrivals.len());
        let state = &mut *lock(&self.state);
        for arrival in arrivals {
            let token = Bytes::from(arrival.id);
            match state.by_id.entry(token.clone()) {
                Entry::Occupied(held) if held.get().until > now => {
                    held.into_mut().handle = arrival.handle
                }
                entry => {
                    state.deliveries += 1;
                    let number = state.deliveries;
                    entry.insert_entry(Holding {
                        handle: arrival.handle,
                        number,
                        until: self.lease_end(now),
                    });
                    deliveries.push(Delivery::new(arrival.unit, Receipt { number, token }));
                }
            }
        }
        if state.by_id.len() > state.sweep_at {
            state
                .by_id
                .retain(|_, holding| holding.until + FORGET_AFTER > now);
            state.sweep_at = state.by_id.len() * 2;
        }
        deliveries
    }

    /// The handles for a call that aims at `fate`. A receipt has none once it is
    /// deleted, or, unless it is to be deleted, once a later delivery has taken over.
    pub fn begin(&self, receipts: &[Receipt], fate: Fate) -> Vec<Handle> {
        let now = Instant::now();
        let mut state = lock(&self.state);
        let handle = |(index, receipt): (usize, &Receipt)| {
            let holding = state.by_id.get_mut(&receipt.token)?;
            if holding.number == receipt.number {
                // A message that is given back may return before the call does. Any
                // other is held until the call succeeds, however long an outage lasts.
                holding.until = if fate == Fate::Lapsed {
                    now
                } else {
                    now + FORGET_AFTER
                };
            } else if fate != Fate::Deleted {
                return None;
            }
            Some((index, holding.handle.clone()))
        };
        receipts.iter().enumerate().filter_map(handle).collect()
    }

    /// Records what SQS answered. Returns the indexes whose handle was replaced
    /// during the call, which therefore may have had no effect.
    pub fn finish<'a>(
        &self,
        receipts: &[Receipt],
        answered: impl Iterator<Item = (&'a Handle, Fate)>,
    ) -> Vec<usize> {
        let now = Instant::now();
        let mut overtaken = Vec::new();
        let mut state = lock(&self.state);
        for ((index, handle), fate) in answered {
            let receipt = &receipts[*index];
            let Some(holding) = state.by_id.get_mut(&receipt.token) else {
                continue;
            };
            match fate {
                _ if holding.handle != *handle => overtaken.push(*index),
                Fate::Deleted => drop(state.by_id.remove(&receipt.token)),
                _ if holding.number != receipt.number => {}
                Fate::Renewed => holding.until = holding.until.min(self.lease_end(now)),
                Fate::Lapsed => holding.until = now,
            }
        }
        overtaken
    }

    /// Drops these deliveries, unless their messages have been handed over again.
    pub fn forget<'a>(&self, receipts: impl Iterator<Item = &'a Receipt>) {
        let by_id = &mut lock(&self.state).by_id;
        for receipt in receipts {
            if by_id
                .get(&receipt.token)
                .is_some_and(|holding| holding.number == receipt.number)
            {
                by_id.remove(&receipt.token);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(30);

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

    #[tokio::test(start_paused = true)]
    async fn a_delete_that_a_new_handle_overtook_does_not_count() {
        let held = Held::new(LEASE);
        let receipts = arrive(&held, "old");
        let handles = held.begin(&receipts, Fate::Deleted);
        assert!(arrive(&held, "new").is_empty());
        assert_eq!(
            held.finish(&receipts, handles.iter().map(|h| (h, Fate::Deleted))),
            [0]
        );
        assert_eq!(
            held.begin(&receipts, Fate::Deleted),
            [(0, "new".to_owned())]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_message_stays_held_through_an_outage_but_not_once_renewals_stop() {
        let held = Held::new(LEASE);
        let first = arrive(&held, "1");
        held.begin(&first, Fate::Renewed);
        tokio::time::advance(LEASE * 10).await;
        assert!(arrive(&held, "2").is_empty());

        let handles = held.begin(&first, Fate::Renewed);
        held.finish(&first, handles.iter().map(|h| (h, Fate::Renewed)));
        tokio::time::advance(LEASE).await;
        assert_eq!(arrive(&held, "3").len(), 1);
        assert!(held.begin(&first, Fate::Lapsed).is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_message_given_back_may_return_before_the_call_does() {
        let held = Held::new(LEASE);
        let first = arrive(&held, "1");
        held.begin(&first, Fate::Lapsed);
        let second = arrive(&held, "2");
        held.forget(first.iter());
        assert_eq!(held.begin(&second, Fate::Renewed), [(0, "2".to_owned())]);
    }
}
