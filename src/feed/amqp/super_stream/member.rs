//! One worker among those of a super stream's durable.
//!
//! The roster only says which partitions to ask for. What keeps two workers apart is each partition's
//! lock, and the lease that the next worker waits out if a lock was lost rather than given up.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, try_join};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::attendance::Attendance;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{self, Fault};
use crate::feed::amqp::stream::{Holder, PlainStream, Seat};
use crate::feed::boxing::box_methods;
use crate::feed::{FeedError, Member, Roster, Subscribe, Subscription};

const SHORTEST_LEASE: Duration = Duration::from_secs(1);
/// A take needs a few more channels than the partition then keeps.
const TAKES_AT_ONCE: usize = 128;

pub(super) struct SuperMember {
    broker: Arc<Broker>,
    partitions: Arc<[Arc<PlainStream>]>,
    seat: Arc<Seat>,
    attendance: Arc<Attendance>,
    roster: Mutex<watch::Receiver<Roster>>,
    /// The task that keeps the membership, and what ended it.
    keeping: Shared<BoxFuture<'static, Fault>>,
    stop: DropGuard,
    takes: Arc<Semaphore>,
}

impl SuperMember {
    pub async fn join(
        broker: &Arc<Broker>,
        partitions: &Arc<[Arc<PlainStream>]>,
        request: &Subscribe,
    ) -> fault::Result<Self> {
        let lease = request.durable.lease.max(SHORTEST_LEASE);
        // The broker frees a frozen worker's locks after three heartbeats at most.
        let heartbeat = (lease.as_secs() / 3).clamp(1, u16::MAX.into()) as u16;
        let (locks, entries) =
            try_join(broker.connect_with_heartbeat(heartbeat), broker.connect()).await?;
        let seat = Arc::new(Seat {
            holder: Holder {
                worker: request.worker.clone(),
                token: fastrand::u32(..),
                lease_ms: lease.as_millis().try_into().unwrap_or(u32::MAX),
            },
            locks,
            entries,
        });
        let (attendance, listener) = Attendance::begin(broker, &request.durable, &seat).await?;
        let (attendance, stop) = (Arc::new(attendance), CancellationToken::new());
        let mut roster = attendance.roster();
        roster.mark_changed();
        let (kept, stopped) = (Arc::clone(&attendance), stop.clone());
        let keeping = tokio::spawn(async move {
            let ended = stopped.run_until_cancelled(kept.keep(listener)).await;
            ended.unwrap_or_else(|| Fault::passing("this worker has left"))
        });
        Ok(Self {
            broker: Arc::clone(broker),
            partitions: Arc::clone(partitions),
            seat,
            attendance,
            roster: Mutex::new(roster),
            keeping: keeping
                .map(|joined| joined.unwrap_or_else(Fault::passing))
                .boxed()
                .shared(),
            stop: stop.drop_guard(),
            takes: Arc::new(Semaphore::new(TAKES_AT_ONCE)),
        })
    }
}

impl Member for SuperMember {
    box_methods!(Member for SuperMember: roster, take, leave);
}

impl SuperMember {
    async fn roster(&self) -> Result<Roster, FeedError> {
        let mut roster = self.roster.lock().await;
        tokio::select! {
            biased;
            fault = self.keeping.clone() => Err(self.broker.lost(fault)),
            _ = roster.changed() => Ok(*roster.borrow_and_update()),
        }
    }

    async fn take(
        &self,
        partition: u32,
        request: &Subscribe,
    ) -> Result<Option<Subscription>, FeedError> {
        if let Some(fault) = self.keeping.clone().now_or_never() {
            return Err(self.broker.lost(fault));
        }
        let feed = &self.broker.feed;
        let missing = || FeedError::fatal(feed, format!("it has no partition {partition}"));
        let stream = self
            .partitions
            .get(partition as usize)
            .ok_or_else(missing)?;
        let turn = Arc::clone(&self.takes).acquire_owned().await;
        let (stream, seat, request) = (Arc::clone(stream), Arc::clone(&self.seat), request.clone());
        // It runs to its end. Cut short, it could leave this worker's name in the checkpoint, for the next to wait on.
        let taking = tokio::spawn(async move {
            let _turn = turn;
            stream.take(&request, &seat).await
        });
        taking
            .await
            .map_err(|error| FeedError::retry(feed, error))?
    }

    async fn leave(&self) -> Result<(), FeedError> {
        self.stop.token().cancel();
        self.keeping.clone().await;
        let ended = self.broker.call(self.attendance.end()).await;
        tokio::join!(self.seat.locks.close(), self.seat.entries.close());
        ended
    }
}
