//! What the engine has to say in the log.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::rules::Park;
use super::tries::Try;
use crate::feed::FeedError;
use crate::unit::{Origin, UnitId};

/// Why a unit could not be handled.
#[derive(Clone, Debug)]
pub(crate) struct Cause {
    pub id: Option<UnitId>,
    /// It may end in a detail that is not for the log.
    pub reason: String,
    pub attempts: u32,
    /// For a dead letter of a pipeline that has steps: where it failed.
    pub stage: Option<&'static str>,
    /// For one of a pipeline whose output is exactly once.
    pub origin: Option<Origin>,
}

/// How a batch fell short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BatchFailure {
    Failed,
    Rejected,
    /// The handler named the units that failed.
    Units,
}

#[derive(Debug)]
pub(crate) enum Notice {
    Subscribed,
    StandingBy,
    Suspended,
    /// So many workers share the partitions now, and so many of those are this one's.
    WorkersChanged {
        workers: usize,
        share: usize,
    },
    PartitionTaken(u32),
    /// Another worker has been slow to let it go.
    PartitionWaiting(u32),
    PartitionReleased(u32),
    /// A stop begins, with so many batches running.
    Stopping(usize),
    /// Why units may come again after a stop.
    StopIncomplete(String),
    HandlerUnavailable(String),
    FeedUnreachable(String),
    StoreUnreachable(String),
    OutputUnreachable(String),
    /// Every call works again, after this long.
    Reconnected(Duration),
    TrimFailed(FeedError),
    /// Why a job has not ended.
    JobWaiting(String),
    /// It Completes having handled nothing, on the marker of this run from before it started.
    NothingToDo(String),

    BatchFailed {
        how: BatchFailure,
        batch: u64,
        units: usize,
        reason: String,
    },
    /// With the reason, and the delay until the next try if that is known.
    TryFailed(Try, String, Option<Duration>),
    TryDone(Try),
    DeadLettered(Cause),
    Discarded(Cause),
    /// The unit stays in its feed: there is nowhere to put it, or the dead letters refused it.
    Left(Cause, Option<FeedError>),
    BreakerOpened(String),
    BreakerClosed,
    /// The breaker has only this unit to probe with, and it keeps failing.
    BreakerStuck(Cause),
    /// The key's name, and the reason.
    KeyPaused(String, String),
    KeyResumed(String),
    /// This unit runs alone, since it may kill the worker. It has been delivered so often.
    Suspected(Option<UnitId>, Option<u32>),
    /// The selector of this setting finds nothing in most units.
    SelectorFindsNothing(&'static str),
    /// What fills `hold`, as a sentence.
    HoldFull(String),
    /// The store has as many units, or bytes, as `park` allows.
    ParkFull(Park),

    /// Retention removed these offsets of a partition or a log before they were settled, as the sentence says.
    Dropped(Option<u32>, RangeInclusive<u64>, String),
    /// The broker passed over these offsets.
    Skipped(Option<u32>, RangeInclusive<u64>),
    /// So many leases ended before their units were settled.
    LeasesLapsed(usize),
    /// The broker's limit on units out is below the batch size.
    BatchCapped(usize),
    /// A handler is free, but the broker's limit on units out is reached.
    BrokerFull(usize),
}
