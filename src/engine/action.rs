//! What the engine asks of the pipeline, and what it tells it.

use super::CloseReason;
use crate::feed::{FeedError, Receipt, Settlement};
use crate::unit::{Batch, Unit, UnitId};

/// Something to do. Each call is answered by the event named.
pub(crate) enum Action {
    /// Give the batch to the handler; then `answered` or `abandoned`.
    Run(Batch),
    /// Then `settled`.
    Settle(Settlement, Vec<Receipt>),
    /// Then `renewed`.
    Renew(Vec<Receipt>),
    /// Publish these to the dead letters; then `lettered`.
    DeadLetter(Vec<(Unit, Cause)>),
    /// The job's breaker has been open for too long.
    GiveUp(String),
    Tell(Notice),
}

/// Why a unit could not be handled.
#[derive(Clone, Debug)]
pub(crate) struct Cause {
    pub id: Option<UnitId>,
    pub reason: String,
    pub attempts: u32,
}

/// Something for the log.
#[derive(Debug)]
pub(crate) enum Notice {
    DeadLettered(Cause),
    Discarded(Cause),
    /// The unit stays in its feed: there is nowhere to put it, or the dead letters refused it.
    Left(Cause, Option<FeedError>),
    BreakerOpened(String),
    BreakerClosed,
    /// So many leases ended before their units were settled.
    LeasesLapsed(usize),
    /// The broker's limit on units out is below the batch size.
    BatchCapped(usize),
    /// A handler is free, but the broker's limit on units out is reached.
    BrokerFull(usize),
}

/// What becomes of a unit that cannot be handled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    DeadLetter,
    Discard,
    /// It stays in its feed, and its key stays locked.
    Stay,
    /// It is a dead letter already, and stays one. Failures never pause a redrive.
    StayDead,
}

/// How near a job may be to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Busy,
    /// A free handler waits for the open batch to fill. So many units are held.
    Gathering(usize),
    /// There is nothing to do. So many units are held that will never be handled.
    Idle(usize),
    /// Such units fill all the room there is, so nothing more can come.
    Jammed(usize),
}

/// Counts that only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub received: u64,
    pub handled: u64,
    pub retried: u64,
    pub dead_lettered: u64,
    pub given_back: u64,
    /// Entries that retention removed before they were settled.
    pub dropped: u64,
    /// Offsets that the broker passed over.
    pub skipped: u64,
    pub reconnects: u64,
    /// In the order of [`CloseReason::ALL`].
    pub batches_closed: [u64; CloseReason::ALL.len()],
}
