//! Queues and logs, behind the one trait that a pipeline knows.

#[cfg(feature = "amqp")]
mod amqp;
#[cfg(any(feature = "amqp", feature = "jetstream", feature = "sqs"))]
mod boxing;
#[cfg(any(feature = "amqp", feature = "jetstream"))]
mod connection;
mod error;
#[cfg(feature = "jetstream")]
mod jetstream;
mod local;
mod marker_file;
pub mod memory;
#[cfg(any(feature = "amqp", feature = "jetstream", feature = "sqs"))]
pub(crate) mod packed;
pub(crate) mod partitions;
pub(crate) mod position;
mod reopening;
#[cfg(feature = "sqs")]
mod sqs;
pub(crate) mod start;
mod subscription;
mod terms;

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;

#[cfg(feature = "amqp")]
pub use amqp::{AmqpOptions, AmqpQueue, AmqpStream, Gaps};
#[cfg(any(feature = "amqp", feature = "jetstream"))]
pub use connection::Connection;
pub use error::{Failures, FeedError, Remedy};
#[cfg(feature = "jetstream")]
pub use jetstream::{JetStream, JetStreamOptions};
pub use local::{LocalFeed, LocalOptions};
pub use marker_file::FileMarked;
#[doc(hidden)]
pub use partitions::{Member, Roster};
pub(crate) use reopening::ReopeningPublisher;
#[cfg(feature = "sqs")]
pub use sqs::{Sqs, SqsOptions};
pub use start::Start;
pub(crate) use subscription::FromPartition;
pub use subscription::{
    Credit, Delivery, Reader, Receipt, Received, Settlement, Settler, Subscribe, Subscription,
};
pub use terms::{Checkpoint, Depth, Durable, Lag, Limits, Marker, Shortfall, Terms};

use crate::unit::Unit;

/// A queue or a log.
///
/// Making a feed does no I/O. Each call connects if it must, tries once and has
/// a deadline; the caller decides when to try again. Any future may be dropped:
/// a read then changes nothing, and a write may or may not have happened.
#[async_trait]
pub trait Feed: Send + Sync + 'static {
    /// The name that logs and errors use.
    fn name(&self) -> &str;

    /// How this broker differs from others.
    fn terms(&self) -> Terms;

    /// Opens a subscription, and creates the durable if it is new. `None` means
    /// that another worker is the active one, and this one should stand by.
    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError>;

    /// Takes the place of `subscribe` on a feed that has [`Terms::partitions`].
    #[doc(hidden)]
    async fn join(&self, _request: &Subscribe) -> Result<Arc<dyn Member>, FeedError> {
        Err(FeedError::fatal(self.name(), "it has no partitions"))
    }

    /// One of its [`Terms::partitions`], as a plain log that answers `depth`, `span`, `peek` and `seek`.
    /// The whole feed answers every call for all of them, and refuses one about a
    /// single offset if its partitions each count their own.
    #[doc(hidden)]
    fn partition(&self, _number: u32) -> Option<Arc<dyn Feed>> {
        None
    }

    /// Counts what the durable has not settled, across all workers. A durable
    /// that does not exist is counted from its start, and is not created.
    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError>;

    /// Reads the end marker.
    async fn marker(&self) -> Result<Option<Marker>, FeedError>;

    /// Writes the end marker, or removes it.
    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError>;

    /// Opens a publisher.
    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError>;

    /// Asked last before a job Completes: did any unit leave the feed unhandled?
    async fn audit(
        &self,
        _durable: &Durable,
        _marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        Ok(None)
    }

    /// Applies the feed's retention policy once.
    async fn trim(&self) -> Result<(), FeedError> {
        Ok(())
    }

    /// Connects and looks for the feed, and changes nothing. A missing feed is
    /// fine if it would be created.
    async fn check(&self) -> Result<(), FeedError> {
        self.marker().await.map(drop)
    }

    /// Looks for broker settings under which these durables could not be read or, if
    /// `is_published_to`, under which units could not be published. It changes nothing.
    async fn check_use(
        &self,
        _durables: &[Durable],
        _is_published_to: bool,
    ) -> Result<(), FeedError> {
        Ok(())
    }

    /// Shows units to `visit`, oldest first, until it returns false or none is
    /// left, and settles none. In a log: those that `durable` has not settled,
    /// or with no durable all that are retained.
    async fn peek(
        &self,
        _durable: Option<&Durable>,
        _visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        Err(FeedError::fatal(self.name(), "it does not support peeking"))
    }

    /// The offsets of a log's oldest and newest entries, or `None` if it retains none.
    /// Not every offset between them need have an entry.
    async fn span(&self) -> Result<Option<RangeInclusive<u64>>, FeedError> {
        Err(FeedError::fatal(self.name(), "only a log has offsets"))
    }

    /// Moves a durable, or creates it there. Refused while a worker holds it.
    async fn seek(&self, _durable: &Durable, _to: Start) -> Result<(), FeedError> {
        Err(FeedError::fatal(
            self.name(),
            "only a log has a position to move",
        ))
    }

    /// Removes a durable, so that it no longer pins the log. Refused while a worker holds it.
    async fn forget(&self, _durable: &Durable) -> Result<(), FeedError> {
        Err(FeedError::fatal(
            self.name(),
            "only a log has durables to remove",
        ))
    }

    /// Discards what is waiting, and says how many units that was if the broker
    /// tells. A log that cannot erase entries moves `durables` past them.
    async fn purge(&self, _durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        Err(FeedError::fatal(self.name(), "it does not support purging"))
    }

    /// Says goodbye to the broker. A later call connects again.
    async fn close(&self) {}
}

/// Publishes to a feed.
#[async_trait]
pub trait Publisher: Send + Sync {
    /// Publishes the units in order, and waits until the broker has stored each
    /// or refused it. Reading one back gives the same body, headers and key.
    ///
    /// Calls may overlap. After an error, or if the future is dropped, any of
    /// the units may have been published.
    async fn publish(&self, units: &[Unit]) -> Result<Failures, FeedError>;
}
