//! One turn as a durable's active worker: its progress, its settler, and the task that stores it.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use jiff::Timestamp;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::progress::{Place, Progress};
use super::store::Claim;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{DEADLINE, Fault, Result, within};
use crate::feed::amqp::lock;
use crate::feed::{Failures, FeedError, Receipt, Settlement, Settler};

/// A crash repeats about a second of work. Checkpoints fall on the clock's whole
/// seconds, so that a process with many idle sessions wakes once for them all.
fn until_checkpoint() -> Duration {
    let past = Timestamp::now().subsec_nanosecond().unsigned_abs();
    Duration::from_secs(1) - Duration::new(0, past)
}

/// Each subscription has its own, so a late result cannot touch a later subscription.
pub(super) struct Session {
    pub claim: u32,
    pub progress: Mutex<Progress>,
    pub ended: CancellationToken,
    fault: OnceLock<Fault>,
}

impl Session {
    pub fn fail(&self, fault: Fault) {
        _ = self.fault.set(fault);
        self.ended.cancel();
    }

    /// Why the session ended.
    pub fn fault(&self) -> Fault {
        self.fault.get().cloned().unwrap_or_else(Fault::closed)
    }

    /// Stores the progress whenever it has changed, and once more at the end.
    async fn keep(&self, claim: &Claim, mut stored: Place) -> Result<()> {
        loop {
            let is_last = tokio::time::timeout(until_checkpoint(), self.ended.cancelled())
                .await
                .is_ok();
            let place = lock(&self.progress).place();
            if place != stored {
                within(DEADLINE, claim.write(place.clone()))
                    .await
                    .map_err(|f| f.during("cannot store the position"))?;
                stored = place;
            }
            if is_last {
                return Ok(());
            }
            if !claim.channel.is_open() {
                return Err(Fault::passing("the connection was lost"));
            }
        }
    }
}

/// The reader holds this too, so the session ends when both halves are dropped.
pub(super) struct StreamSettler {
    pub broker: Arc<Broker>,
    pub session: Arc<Session>,
    keeper: Shared<BoxFuture<'static, Result<()>>>,
    _end: DropGuard,
}

impl StreamSettler {
    /// Starts a session at `place`, which is stored already.
    pub fn start(broker: &Arc<Broker>, claim: Claim, place: Place) -> Arc<Self> {
        let session = Arc::new(Session {
            claim: claim.id,
            progress: Mutex::new(Progress::new(&place)),
            ended: CancellationToken::new(),
            fault: OnceLock::new(),
        });
        let kept = Arc::clone(&session);
        let keeper = tokio::spawn(async move {
            let result = kept
                .keep(&claim, place)
                .await
                .inspect_err(|fault| kept.fail(fault.clone()));
            claim.release().await;
            result
        });
        Arc::new(Self {
            broker: Arc::clone(broker),
            keeper: keeper
                .map(|joined| joined.map_err(Fault::passing)?)
                .boxed()
                .shared(),
            _end: session.ended.clone().drop_guard(),
            session,
        })
    }
}

#[async_trait]
impl Settler for StreamSettler {
    async fn settle(
        &self,
        how: &Settlement,
        receipts: &[Receipt],
    ) -> std::result::Result<Failures, FeedError> {
        // Checked under the lock, so that what succeeds here is in the last checkpoint.
        let mut progress = lock(&self.session.progress);
        if self.session.ended.is_cancelled() {
            return Err(self.broker.lost(self.session.fault()));
        }
        for receipt in receipts {
            match how {
                Settlement::Ack | Settlement::Terminate(_) => progress.settle(receipt.number),
                Settlement::GiveBack(_) => progress.give_back(receipt.number),
            }
        }
        Ok(Failures::new())
    }

    async fn close(&self) -> std::result::Result<(), FeedError> {
        self.session.ended.cancel();
        self.keeper
            .clone()
            .await
            .map_err(|fault| self.broker.lost(fault))
    }
}
