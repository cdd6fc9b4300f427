//! What the engine asks the pipeline to do.

use std::sync::Arc;
use std::time::Duration;

use super::notes::Notes;
use super::notice::{Cause, Notice};
use crate::feed::{Credit, Marker, Receipt};
use crate::output::Parcel;
use crate::step::StepInput;
use crate::store::{Request, Sightings};
use crate::unit::{Batch, Unit};

/// Something to do. A call is answered by the [`Event`](super::Event) that is named here.
#[derive(Debug)]
pub(crate) enum Action {
    /// Open the dead-letter feed, waiting at most this long; `DeadLettersChecked`.
    CheckDeadLetters(Duration),
    /// Start the output and the handler; `HandlerStarted`.
    StartHandler,
    /// `Subscribed`.
    Subscribe,
    /// Drop the subscription, with every call that is out on it.
    Unsubscribe,
    /// `Partition`.
    Partition(PartitionCall),

    /// Take the first of these through the steps, until this much has come of them; `Stepped`.
    Step(Vec<StepInput>, Credit),
    /// `Sighted`.
    Sight(Sightings),
    /// Give the batch to the handler; `Answered`.
    Run(Arc<Batch>),
    /// The same, once no other pipeline has a batch on trial, and these notes are written.
    RunOnTrial(Arc<Batch>, Notes),
    /// Write these before any later action.
    Note(Notes),
    /// `Exchanged`.
    Exchange(Box<Request>),
    /// Make the write, and wait for the confirm; `Written`.
    Write(Write),
    /// `Settled`.
    Settle(Settle, Vec<Receipt>),
    /// `Renewed`.
    Renew(Vec<Receipt>),
    /// Apply the feeds' retention policies; `Trimmed`.
    Trim,
    /// A read for a job's end check; `Read`.
    Read(Read),
    /// Drop that read, since its answer would be out of date.
    CancelRead,
    Log(Notice),

    /// Drop any start, subscribe, trim or read that is out, and stop the reader; `ReaderStopped`.
    StopReading,
    /// Cut the running batches short; each is `Answered`.
    Interrupt,
    /// Drop the running batches, and close the subscription within this time; `Closed`.
    Close(Duration),
    /// Tell the handler that the job is about to Complete; `HandlerCompleted`.
    CompleteHandler,
    /// `HandlerStopped`.
    StopHandler,
}

/// A call on a subscription to a feed that has partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PartitionCall {
    /// Wait for the next roster.
    Roster,
    /// Ask for the partition, and read it.
    Take(u32),
    /// It is answered by a `Received` that is the partition's last.
    StopReading(u32),
    /// Make its settlements last, and free it.
    Release(u32),
}

/// Where a unit is written before it is settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    DeadLetters,
    Output,
}

/// What goes there in one call.
#[derive(Debug)]
pub(crate) enum Write {
    DeadLetters(Vec<(Unit, Cause)>),
    Results(Vec<Arc<Parcel>>),
}

/// How the units of one call are settled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Settle {
    Ack,
    GiveBack(Duration),
    /// With a reason for each unit.
    Terminate(Vec<String>),
}

/// What the end check needs to know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Read {
    /// Where the log ends.
    End,
    Marker,
    Depth,
    DeadLetters,
    /// Whether one more receive takes a unit.
    Receive,
    /// Whether a unit of this marker's run left the feed unhandled.
    Audit(Option<Marker>),
}
