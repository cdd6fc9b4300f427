//! Settles a stream's units, which only moves the session's progress.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio_util::sync::DropGuard;

use super::checkpoint::CheckpointData;
use super::claim::Claim;
use super::session::Session;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{self, Fault};
use crate::feed::boxing::box_methods;
use crate::feed::{Failures, FeedError, Receipt, Settlement, Settler};

/// The reader holds this too, so the session ends when both are dropped.
pub(super) struct StreamSettler {
    broker: Arc<Broker>,
    session: Arc<Session>,
    /// The task that stores checkpoints, and releases the lock after the last.
    saving: Shared<BoxFuture<'static, fault::Result<()>>>,
    _end: DropGuard,
}

impl StreamSettler {
    /// Starts a session at `checkpoint`, which is stored already.
    pub fn start(broker: &Arc<Broker>, mut claim: Claim, checkpoint: CheckpointData) -> Arc<Self> {
        let session = Arc::new(Session::new(claim.id(), checkpoint));
        let saved = Arc::clone(&session);
        let saving = tokio::spawn(async move {
            let result = saved.save_until_ended(&mut claim).await;
            let result = result.inspect_err(|fault| saved.fail(fault.clone()));
            claim.release().await;
            result
        });
        Arc::new(Self {
            broker: Arc::clone(broker),
            saving: saving
                .map(|joined| joined.map_err(Fault::passing)?)
                .boxed()
                .shared(),
            _end: session.ended().clone().drop_guard(),
            session,
        })
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }
}

impl Settler for StreamSettler {
    box_methods!(Settler for StreamSettler: settle, close);
}

impl StreamSettler {
    async fn settle(&self, how: &Settlement, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        // Checked under the lock, so that what succeeds here is in the last checkpoint.
        let mut progress = self.session.progress();
        if self.session.ended().is_cancelled() {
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

    async fn close(&self) -> Result<(), FeedError> {
        if !self.session.ended().is_cancelled() {
            self.session.progress().release();
        }
        self.session.ended().cancel();
        self.saving
            .clone()
            .await
            .map_err(|fault| self.broker.lost(fault))
    }
}
