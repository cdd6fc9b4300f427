//! An open subscription: the reader that takes units and the settler that ends their leases.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Durable, Failures, FeedError, Limits};
use crate::unit::Unit;

/// What a pipeline asks for when it subscribes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Subscribe {
    /// Who is reading.
    pub durable: Durable,
    /// About how many units the handlers need out at once. Credit may go
    /// beyond this, up to `hold`.
    pub prefetch: usize,
    /// The most that the pipeline will ever hold.
    pub hold: Credit,
    /// The pipeline is a job, so this feed's depth will decide when it ends.
    pub job: bool,
    /// This is the durable's only worker, and needs a log's units in the order of their offsets.
    /// So those that an earlier subscription left unsettled come first, even if that means waiting.
    pub in_order: bool,
    /// The pipeline keeps each key's units in order.
    pub is_ordered: bool,
    /// Names this run of a pipeline among its durable's workers, with letters, digits, `-` and `_`.
    pub worker: String,
}

impl Subscribe {
    /// A daemon's subscription, sized for the default pipeline.
    pub fn new(durable: Durable) -> Self {
        Self {
            durable,
            prefetch: 200,
            hold: Credit {
                units: 10_000,
                bytes: 64 << 20,
            },
            job: false,
            in_order: false,
            is_ordered: false,
            worker: worker_name(),
        }
    }
}

/// The host and the process, for an operator, and a random word, since containers share those.
fn worker_name() -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let host = host.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    format!(
        "{host}-{}-{:06x}",
        std::process::id(),
        fastrand::u32(..1 << 24)
    )
}

/// The two halves of a subscription. Dropping both frees the units still out,
/// at the latest when their leases end.
pub struct Subscription {
    /// Takes units.
    pub reader: Box<dyn Reader>,
    /// Settles them.
    pub settler: Arc<dyn Settler>,
    /// What the broker allows.
    pub limits: Limits,
}

/// Room for units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Credit {
    /// How many units.
    pub units: usize,
    /// How many bytes. One unit may always go beyond it.
    pub bytes: usize,
}

/// Names one delivery to the settler of the same subscription.
/// Only the feed gives the two parts a meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// A delivery tag or an offset.
    pub number: u64,
    /// An ack subject or a receipt handle.
    pub token: Bytes,
}

impl From<u64> for Receipt {
    fn from(number: u64) -> Self {
        Self {
            number,
            token: Bytes::new(),
        }
    }
}

/// A unit under lease.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// The unit.
    pub unit: Unit,
    /// Settles it.
    pub receipt: Receipt,
    /// Set when the unit must be dead-lettered without a try, with the reason.
    pub refused: Option<Box<str>>,
}

impl Delivery {
    /// A delivery for the handler.
    pub fn new(unit: Unit, receipt: impl Into<Receipt>) -> Self {
        Self {
            unit,
            receipt: receipt.into(),
            refused: None,
        }
    }
}

/// What one call on a reader took.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Received {
    /// The units, in feed order.
    pub deliveries: Vec<Delivery>,
    /// Offsets that retention removed before this durable had settled them.
    pub dropped: Option<RangeInclusive<u64>>,
    /// Offsets that the broker passed over, though they may hold units.
    pub skipped: Vec<RangeInclusive<u64>>,
    pub(crate) partition: Option<FromPartition>,
}

/// The partition that all of a [`Received`] is from. The pipeline fills it in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FromPartition {
    pub number: u32,
    /// As in its subscription's [`Limits`].
    pub incarnation: u64,
    /// It is read no further.
    pub is_last: bool,
}

impl From<Vec<Delivery>> for Received {
    fn from(deliveries: Vec<Delivery>) -> Self {
        Self {
            deliveries,
            ..Self::default()
        }
    }
}

/// Takes units from a feed.
///
/// The pipeline renews only the units that it has been given, and it is always
/// waiting in one of these calls. So a reader whose units have a lease returns
/// them as they arrive, even beyond the credit, and keeps none back.
#[async_trait]
pub trait Reader: Send {
    /// Waits for units, and returns all that are at hand.
    ///
    /// `credit` is all the room there is now, and covers what earlier calls
    /// asked of the broker and have not returned. With no credit the reader
    /// asks for nothing new, but still reports a lost connection. It returns an
    /// empty result only to say that the broker answers again after an error.
    ///
    /// Cancel-safe: the future is dropped whenever the credit changes, and
    /// that loses no unit and no request.
    async fn receive(&mut self, credit: Credit) -> Result<Received, FeedError>;

    /// Asks the broker once, and returns promptly even with nothing.
    /// The future is dropped only along with the reader.
    async fn try_receive(&mut self, credit: Credit) -> Result<Received, FeedError>;

    /// Stops asking, and returns the units that were on their way. Units given
    /// back after this do not come to this reader again.
    /// The future is dropped only along with the reader.
    async fn stop(&mut self) -> Result<Received, FeedError>;
}

/// How a lease ends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement {
    /// The unit is done, or its dead letter is confirmed.
    Ack,
    /// Deliver the unit again after this delay, which is zero or within [`Limits::max_delay`].
    GiveBack(Duration),
    /// Never deliver the unit again, for this reason.
    Terminate(String),
}

/// Ends and renews leases, in bulk.
///
/// Calls may overlap. When a future is dropped, any part of its call may have
/// taken effect, and making the call again is safe.
#[async_trait]
pub trait Settler: Send + Sync {
    /// Settles these deliveries. An entry that succeeded is known to the
    /// broker, or will be once [`close`](Self::close) has returned.
    async fn settle(&self, how: &Settlement, receipts: &[Receipt]) -> Result<Failures, FeedError>;

    /// Terminates each delivery for the reason at the same index. Implement it if the
    /// broker keeps reasons. By default, many different reasons are replaced by one
    /// that points to the log, so that a batch still costs one call.
    async fn terminate(
        &self,
        receipts: &[Receipt],
        reasons: &[String],
    ) -> Result<Failures, FeedError> {
        const MOST_CALLS: usize = 4;
        let runs = || reasons.chunk_by(|one, other| one == other);
        if runs().nth(MOST_CALLS).is_some() {
            let how = Settlement::Terminate("discarded; feedmill's log has the reason".into());
            return self.settle(&how, receipts).await;
        }
        let (mut failures, mut start) = (Failures::new(), 0);
        for run in runs() {
            let how = Settlement::Terminate(run[0].clone());
            let failed = self.settle(&how, &receipts[start..][..run.len()]).await?;
            failures.extend(failed.into_iter().map(|(at, error)| (start + at, error)));
            start += run.len();
        }
        Ok(failures)
    }

    /// Starts these leases again. Called only where [`Limits::lease`] is set.
    async fn renew(&self, _receipts: &[Receipt]) -> Result<Failures, FeedError> {
        Ok(Failures::new())
    }

    /// Makes every settlement so far last, and ends the subscription.
    async fn close(&self) -> Result<(), FeedError> {
        Ok(())
    }
}
