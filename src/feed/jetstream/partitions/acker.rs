//! A partition's settler. Settling only marks the ledger, and a task tells the server in bulk.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::tenure::Tenure;
use crate::backoff::Backoff;
use crate::feed::boxing::box_methods;
use crate::feed::jetstream::fault::Result;
use crate::feed::{Failures, FeedError, Receipt, Remedy, Settlement, Settler};

/// The least time between two acks of a partition. A crash repeats what was settled within it.
const PAUSE: Duration = Duration::from_millis(10);
/// Added for each partition of the feed, so that many of them do not make many more acks.
const PAUSE_EACH: Duration = Duration::from_micros(250);
/// When one entry has held up the acks for this long, what is settled behind it is recorded.
const STUCK: Duration = Duration::from_secs(1);

struct Acker {
    tenure: Arc<Tenure>,
    task: AbortOnDropHandle<()>,
    ended: Arc<std::sync::OnceLock<FeedError>>,
}

/// Under a `max_ack_pending` the server waits for acks, so none is put off.
pub fn start(tenure: Arc<Tenure>, is_awaited: bool) -> Arc<dyn Settler> {
    let count = tenure.membership().context().layout().count();
    let pause = match is_awaited {
        true => Duration::ZERO,
        false => PAUSE + PAUSE_EACH * count,
    };
    let ended = Arc::<std::sync::OnceLock<_>>::default();
    let task = tokio::spawn({
        let (tenure, ended) = (Arc::clone(&tenure), Arc::clone(&ended));
        async move {
            let error = keep_up(&tenure, pause).await;
            tenure
                .queue()
                .report_error(ended.get_or_init(|| error).clone());
        }
    });
    Arc::new(Acker {
        tenure,
        task: AbortOnDropHandle::new(task),
        ended,
    })
}

/// Returns the error that another try cannot mend.
async fn keep_up(tenure: &Tenure, pause: Duration) -> FeedError {
    let (mut backoff, mut stuck) = (Backoff::new(fastrand::u64(..)), None);
    loop {
        match stuck {
            Some((_, due)) => timeout_at(due, tenure.changed().notified())
                .await
                .unwrap_or(()),
            None => tenure.changed().notified().await,
        }
        while let Err(fault) = tell_server(tenure, &mut stuck).await {
            if fault.remedy != Remedy::Retry {
                return fault.of(tenure.broker().feed());
            }
            sleep(backoff.failed()).await;
        }
        backoff.reset();
        sleep(pause).await;
    }
}

/// `stuck` is the oldest unsettled entry, and when to record what is behind it.
async fn tell_server(tenure: &Tenure, stuck: &mut Option<(u64, Instant)>) -> Result<()> {
    tenure.acknowledge().await?;
    let (oldest, now) = (tenure.ledger().oldest_unsettled(), Instant::now());
    match *stuck {
        Some((offset, due)) if oldest == Some(offset) && now < due => {}
        Some((offset, _)) if oldest == Some(offset) => {
            tenure.record().await?;
            *stuck = None;
        }
        _ => *stuck = oldest.map(|offset| (offset, now + STUCK)),
    }
    Ok(())
}

impl Settler for Acker {
    box_methods!(Settler for Acker: settle, terminate, close);
}

impl Acker {
    async fn settle(
        &self,
        how: &Settlement,
        receipts: &[Receipt],
    ) -> std::result::Result<Failures, FeedError> {
        if let Some(error) = self.ended.get() {
            return Err(error.clone());
        }
        if !matches!(how, Settlement::GiveBack(_)) {
            let mut ledger = self.tenure.ledger();
            receipts.iter().for_each(|it| ledger.settle(it.number));
            self.tenure.changed().notify_one();
        }
        Ok(Failures::new())
    }

    /// A cumulative ack has no room for a reason.
    async fn terminate(
        &self,
        receipts: &[Receipt],
        _: &[String],
    ) -> std::result::Result<Failures, FeedError> {
        self.settle(&Settlement::Ack, receipts).await
    }

    async fn close(&self) -> std::result::Result<(), FeedError> {
        self.tenure.broker().call(self.tenure.release()).await?;
        self.task.abort();
        Ok(())
    }
}
