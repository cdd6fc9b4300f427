//! A log in several partitions, each of which has one worker at a time.
//!
//! The broker only keeps the list of a durable's workers, and who has which partition.
//! Which partitions a worker asks for, and when it lets them go, is the pipeline's decision.

use std::time::Instant;

use async_trait::async_trait;

use super::{Depth, FeedError, Subscribe, Subscription};

/// More than this would need more of a broker's consumers and locks than one worker should have.
pub(crate) const MOST_PARTITIONS: u32 = 1024;

/// One worker's place among those of a durable. It is no part of the public API.
///
/// Dropping it, and the subscriptions that it opened, frees its place and its partitions
/// within a lease. A worker that joins again under the same name need not wait for that.
#[doc(hidden)]
#[async_trait]
pub trait Member: Send + Sync {
    /// Returns the roster at once on the first call, and then whenever it has changed.
    /// One call is out at a time, and its future is dropped only along with the member.
    ///
    /// After any error this worker has no partition, and must join again.
    async fn roster(&self) -> Result<Roster, FeedError>;

    /// Opens a subscription on one partition. `None` means that another worker still has it.
    /// Calls for different partitions overlap. An error concerns this partition alone, and
    /// does not keep it from other workers for more than a lease, although this one lives on.
    ///
    /// - The reader gives each unsettled entry once, oldest first. It reads ahead by no more than
    ///   `request.hold`, and returns no more than its credit. Entries have no lease of their own.
    /// - A receipt's number is below 2^48.
    /// - A unit that is given back stays unsettled, and does not come to this reader again.
    /// - The reader may be dropped without a call of `stop`. The settler works on.
    /// - Closing the settler frees the partition. The next owner then gets what was not settled,
    ///   and nothing that was. Nothing that a former owner does afterwards has any effect.
    async fn take(
        &self,
        partition: u32,
        request: &Subscribe,
    ) -> Result<Option<Subscription>, FeedError>;

    /// Tells the others that this worker is gone. Its partitions have been closed.
    async fn leave(&self) -> Result<(), FeedError>;
}

/// What a worker knows of its durable's live workers. It is no part of the public API.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roster {
    /// How many there are, this one too.
    pub workers: usize,
    /// How many of them have a name that sorts before this one's.
    pub rank: usize,
    /// Until then no other worker can be given a partition of this one, with a third of a lease
    /// to spare. Unless a later roster comes first, the pipeline then drops all that it holds.
    pub valid_until: Instant,
}

impl Depth {
    /// The sum of the partitions' depths, which are in order. It has no position.
    #[doc(hidden)]
    pub fn of_partitions(name: impl Into<String>, partitions: Vec<Self>) -> Self {
        let sum = |count: fn(&Self) -> u64| partitions.iter().map(count).sum();
        Self {
            visible: sum(|it| it.visible),
            delayed: sum(|it| it.delayed),
            in_flight: sum(|it| it.in_flight),
            note: partitions.iter().find_map(|it| it.note.clone()),
            partitions,
            ..Self::new(name, false)
        }
    }
}
