//! What can happen to a pipeline.

use super::action::Destination;
use super::conclusion::Outcome;
use crate::feed::{Depth, Failures, FeedError, Limits, Marker, Received, Roster, Shortfall};
use crate::handler::HandlerError;
use crate::output::Unstored;
use crate::step::Stepped;
use crate::store::{Reply, StoreError};
use crate::unit::{Answer, Results};

/// The answer to an [`Action`](super::Action), or news from outside.
#[derive(Debug)]
pub(crate) enum Event {
    DeadLettersChecked(Result<(), FeedError>),
    HandlerStarted(Result<(), HandlerError>),
    /// With no limits, another worker is the active one.
    Subscribed(Result<Option<Limits>, FeedError>),
    Partition(PartitionEvent),

    Received(Result<Received, FeedError>),
    /// For the batch of this number. With no answer, a stop cut it short.
    Answered(u64, Option<Answer>, Results),
    Stepped(Vec<Stepped>),
    Sighted(Result<Vec<bool>, StoreError>),
    Exchanged(Result<Reply, StoreError>),
    Written(Destination, Unstored),
    Settled(Failures),
    Renewed(Failures),
    Trimmed(Result<(), FeedError>),
    Read(Result<Reading, FeedError>),
    /// The pipeline of this name, which feeds this one, has ended.
    UpstreamEnded(String, Option<Outcome>),

    /// Stop within the grace.
    Stop,
    /// Stop with no grace.
    Abort,
    /// A call on a feed or a handler panicked.
    Panicked(String),
    ReaderStopped,
    Closed(Result<(), FeedError>),
    HandlerCompleted(Result<(), HandlerError>),
    HandlerStopped,
}

/// The answer to a [`PartitionCall`](super::PartitionCall).
#[derive(Debug)]
pub(crate) enum PartitionEvent {
    Roster(Result<Roster, FeedError>),
    /// With false, another worker still has it.
    Taken(u32, Result<bool, FeedError>),
    Released(u32, Result<(), FeedError>),
}

/// The answer to a [`Read`](super::Read).
#[derive(Debug)]
pub(crate) enum Reading {
    /// The offset after its last entry, or that of each partition.
    End(Vec<u64>),
    Marker(Option<Marker>),
    /// Of the feed or of its dead letters, whichever was asked for.
    Depth(Depth),
    Receive {
        took: bool,
    },
    Audit(Option<Shortfall>),
}
