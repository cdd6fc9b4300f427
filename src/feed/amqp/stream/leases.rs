//! Asks whether a worker of a super stream still has its lease.
//!
//! A lease is an empty queue that the broker deletes once it has been unused for that long.
//! Unlike a lock it outlasts a broken connection, of which the worker may not know yet.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lapin::options::QueuePurgeOptions;
use lapin::types::ShortString;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use super::checkpoint::Holder;
use crate::feed::Durable;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Cause, Fault, Result};
use crate::feed::amqp::mutex::lock;

/// One answer serves all the partitions that ask within this time.
const FRESH: Duration = Duration::from_millis(100);
/// A queue on a dead node may not answer at all.
const PATIENCE: Duration = Duration::from_millis(500);

/// The name of a membership's lease. `whole` is the super stream's broker.
pub(in super::super) fn lease_queue(
    whole: &Broker,
    durable: &Durable,
    holder: &Holder,
) -> Result<ShortString> {
    whole.beside(&format!("lease.{}.{:08x}", durable.name, holder.token))
}

type Answer = Arc<OnceCell<bool>>;

pub(super) struct Leases {
    whole: Arc<Broker>,
    /// By the membership's token, with the time of the question.
    answers: Mutex<HashMap<u32, (Instant, Answer)>>,
}

impl Leases {
    pub fn new(whole: &Arc<Broker>) -> Self {
        Self {
            whole: Arc::clone(whole),
            answers: Mutex::default(),
        }
    }

    /// False only if the broker says that the lease is gone.
    pub async fn is_live(&self, durable: &Durable, holder: &Holder) -> Result<bool> {
        let answer = {
            let mut answers = lock(&self.answers);
            answers.retain(|_, (asked, _)| asked.elapsed() < FRESH);
            let new = || (Instant::now(), Answer::default());
            Arc::clone(&answers.entry(holder.token).or_insert_with(new).1)
        };
        let queue = lease_queue(&self.whole, durable, holder)?;
        answer.get_or_try_init(|| self.ask(queue)).await.copied()
    }

    async fn ask(&self, queue: ShortString) -> Result<bool> {
        let link = self.whole.reads().await?;
        // The question runs to its end, since its channel cannot close while it is unanswered.
        let asking = tokio::spawn(async move {
            let channel = link.channel().await?;
            // A passive declare would renew the lease. A purge does not, and finds nothing to remove.
            channel
                .queue_purge(queue, QueuePurgeOptions::default())
                .await?;
            channel.finish().await
        });
        let Ok(answer) = timeout(PATIENCE, asking).await else {
            return Ok(true);
        };
        match answer.map_err(Fault::passing)? {
            Err(fault) if fault.cause == Cause::Missing => Ok(false),
            Err(fault) if fault.is_fatal() => Err(fault),
            _ => Ok(true),
        }
    }
}
