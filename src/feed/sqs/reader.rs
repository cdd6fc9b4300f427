//! Takes messages, with polls that run in tasks of their own so that none is cancelled by accident.
//!
//! A poll that is abandoned can still be assigned a message. So while there is
//! work, polls are short enough for a stop to wait them out. The one long poll of
//! an idle reader hides messages only briefly, and extends what it brings to the lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::address;
use super::batch::{self, Handle, MAX_ENTRIES};
use super::call_limit::{CallLimit, MAX_CALLS};
use super::held::Held;
use super::queue::Queue;
use crate::feed::boxing::box_methods;
use crate::feed::{Credit, Delivery, FeedError, Reader, Received};

/// With no wait at all SQS asks only some of its servers, and may find nothing in a full queue.
pub(super) const SHORT_WAIT: Duration = Duration::from_secs(1);
/// The longest that SQS allows.
const LONG_WAIT: Duration = Duration::from_secs(20);
/// For how long an abandoned long poll can hide a message.
const LONG_POLL_LEASE: Duration = Duration::from_secs(4);
/// A short poll and its round trip. Only a silent endpoint makes a stop wait this long.
const STOP_WAIT: Duration = Duration::from_secs(3);
/// No credit just after an error is the pipeline backing off, which a probe would defeat.
const PROBE_AFTER: Duration = Duration::from_secs(3);
/// The most bytes to expect from all running polls. The SDK holds an answer about three times over.
const MAX_BYTES_ASKED: usize = 10 << 20;
/// If units suddenly become as large as the queue allows, the running polls bring at most
/// this many times `hold.bytes`. It lets the default `hold` use every poll.
const WORST_CASE_HOLDS: usize = 5;

pub(super) struct SqsReader {
    poller: Arc<Poller>,
    polls: JoinSet<Polled>,
    /// How many units the running polls may bring.
    asked: usize,
    /// How many polls may run. Only one that comes back full can raise it.
    poll_limit: CallLimit,
    /// The last poll found nothing.
    last_poll_empty: bool,
    /// The size to expect of a unit, which turns credit in bytes into a count.
    unit_size: Option<usize>,
    /// Counts errors, so that polls which fail together are reported once.
    error_epoch: u64,
    /// An error has been returned, and SQS has not answered since.
    failing: bool,
    recovered: bool,
    ready: Vec<Delivery>,
    error: Option<FeedError>,
}

/// Makes the polls. Their tasks share it.
struct Poller {
    queue: Queue,
    held: Arc<Held>,
    stopping: CancellationToken,
    /// Long polls that have found messages, and have not been collected.
    arriving: AtomicUsize,
}

struct Polled {
    asked: usize,
    error_epoch: u64,
    took: Duration,
    was_arriving: bool,
    result: Result<Vec<Delivery>, FeedError>,
}

impl SqsReader {
    pub fn new(queue: Queue, held: Arc<Held>, hold: Credit) -> Self {
        // An emulator such as moto deals one group out to polls that overlap, which AWS never does.
        let is_emulated_fifo = queue.is_fifo() && !address::is_aws(&queue.url);
        let largest_poll = MAX_ENTRIES * queue.max_bytes.max(1);
        let affordable = hold.bytes.saturating_mul(WORST_CASE_HOLDS) / largest_poll;
        let max_polls = if is_emulated_fifo {
            1
        } else {
            affordable.clamp(1, MAX_CALLS)
        };
        Self {
            poller: Arc::new(Poller {
                queue,
                held,
                stopping: CancellationToken::new(),
                arriving: AtomicUsize::new(0),
            }),
            polls: JoinSet::new(),
            asked: 0,
            poll_limit: CallLimit::new(1, max_polls),
            last_poll_empty: false,
            unit_size: None,
            error_epoch: 0,
            failing: false,
            recovered: false,
            ready: Vec::new(),
            error: None,
        }
    }

    fn room(&self, credit: Credit) -> usize {
        // Until a unit has been seen, each may be as large as the queue allows.
        let size = self.unit_size.unwrap_or(self.poller.queue.max_bytes).max(1);
        credit
            .units
            .min(credit.bytes.min(MAX_BYTES_ASKED).div_ceil(size))
    }

    fn start_polls(&mut self, credit: Credit) {
        while self.polls.len() < self.poll_limit.get() && !self.poller.stopping.is_cancelled() {
            let count = self
                .room(credit)
                .saturating_sub(self.asked)
                .min(MAX_ENTRIES);
            // A request costs the same however few it asks for, so only a lone one is partial.
            if count == 0 || (count < MAX_ENTRIES && !self.polls.is_empty()) {
                return;
            }
            // While we hold units, an abandoned long poll could take those that a stop gives back.
            let long = self.last_poll_empty && !self.failing && self.poller.held.is_empty();
            self.start_poll(count, long);
        }
    }

    fn start_poll(&mut self, count: usize, long: bool) {
        self.asked += count;
        self.polls
            .spawn(Arc::clone(&self.poller).poll(count, long, self.error_epoch));
    }

    fn collect(&mut self, joined: Result<Polled, JoinError>) {
        let polled = match joined {
            Ok(polled) => polled,
            Err(why) => {
                let feed = self.poller.queue.feed();
                self.error = Some(FeedError::reopen(
                    feed,
                    format_args!("a poll ended early: {why}"),
                ));
                return;
            }
        };
        self.asked -= polled.asked;
        self.poller
            .arriving
            .fetch_sub(polled.was_arriving.into(), Ordering::Relaxed);
        match polled.result {
            Ok(deliveries) => {
                self.last_poll_empty = deliveries.is_empty();
                match deliveries.len() {
                    0 => self.poll_limit.set(1),
                    MAX_ENTRIES.. => self.poll_limit.observe(polled.took),
                    _ => self.poll_limit.set(self.poll_limit.get() - 1),
                }
                self.accept(deliveries);
            }
            Err(error) if polled.error_epoch == self.error_epoch || error.is_fatal() => {
                self.error_epoch += 1;
                self.poll_limit.set(1);
                self.error = Some(error);
            }
            Err(_) => {}
        }
    }

    fn accept(&mut self, deliveries: Vec<Delivery>) {
        let bytes: usize = deliveries.iter().map(|delivery| delivery.unit.size()).sum();
        if let Some(mean) = bytes.checked_div(deliveries.len()) {
            let decayed = self.unit_size.map_or(0, |size| size - size / 4);
            self.unit_size = Some(mean.max(decayed));
        }
        self.recovered |= std::mem::take(&mut self.failing);
        self.ready.extend(deliveries);
    }

    /// What there is to report. Units go before an error, since their leases are running.
    fn take_result(&mut self) -> Option<Result<Received, FeedError>> {
        while let Some(joined) = self.polls.try_join_next() {
            self.collect(joined);
        }
        let recovered = std::mem::take(&mut self.recovered);
        if self.ready.is_empty() {
            if let Some(error) = self.error.take() {
                self.failing = true;
                return Some(Err(error));
            }
            return recovered.then(|| Ok(Received::default()));
        }
        Some(Ok(std::mem::take(&mut self.ready).into()))
    }
}

impl Reader for SqsReader {
    box_methods!(Reader for SqsReader: receive, try_receive, stop);
}

impl SqsReader {
    async fn receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        loop {
            if let Some(result) = self.take_result() {
                return result;
            }
            self.start_polls(credit);
            match self.polls.join_next().await {
                Some(joined) => self.collect(joined),
                // A pipeline that is full may give no credit for long, and must still hear of a recovery.
                None if self.failing && !self.poller.held.is_empty() => {
                    sleep(PROBE_AFTER).await;
                    self.start_poll(0, false);
                }
                None => std::future::pending().await,
            }
        }
    }

    async fn try_receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        let count = self.room(credit).min(MAX_ENTRIES);
        if count > 0 && !self.poller.stopping.is_cancelled() {
            match self.poller.short_poll(count).await {
                Ok(deliveries) => self.accept(deliveries),
                Err(error) => self.error = Some(error),
            }
        }
        // The long poll may have won the very message that this call was looking for.
        while self.poller.arriving.load(Ordering::Relaxed) > 0
            && let Some(joined) = self.polls.join_next().await
        {
            self.collect(joined);
        }
        self.take_result()
            .unwrap_or_else(|| Ok(Received::default()))
    }

    async fn stop(&mut self) -> Result<Received, FeedError> {
        self.poller.stopping.cancel();
        let mut polls = std::mem::take(&mut self.polls);
        let drain = async {
            while let Some(joined) = polls.join_next().await {
                self.collect(joined);
            }
        };
        if timeout(STOP_WAIT, drain).await.is_err() {
            tracing::warn!(
                event = "poll_abandoned",
                feed = self.poller.queue.feed(),
                "SQS did not answer a poll before the stop; units that it took stay hidden until their lease ends"
            );
        }
        Ok(std::mem::take(&mut self.ready).into())
    }
}

impl Poller {
    async fn poll(self: Arc<Self>, asked: usize, long: bool, error_epoch: u64) -> Polled {
        let (began, mut was_arriving) = (Instant::now(), false);
        let result = match (asked, long) {
            // With no credit, this is how to learn that SQS answers again.
            (0, _) => self.queue.attributes().await.map(|_| Vec::new()),
            (_, false) => self.short_poll(asked).await,
            (_, true) => self.long_poll(asked, &mut was_arriving).await,
        };
        Polled {
            asked,
            error_epoch,
            took: began.elapsed(),
            was_arriving,
            result,
        }
    }

    async fn short_poll(&self, count: usize) -> Result<Vec<Delivery>, FeedError> {
        let arrivals = self
            .queue
            .receive(count, SHORT_WAIT, self.held.lease())
            .await?;
        let (deliveries, settled) = self.held.admit(arrivals);
        self.delete_again(&settled).await;
        Ok(deliveries)
    }

    async fn delete_again(&self, settled: &[Handle]) {
        if !settled.is_empty() {
            // If this fails they come again, and are recognised again.
            let _ = timeout(SHORT_WAIT, batch::delete(&self.queue, settled)).await;
        }
    }

    async fn long_poll(
        &self,
        count: usize,
        arriving: &mut bool,
    ) -> Result<Vec<Delivery>, FeedError> {
        let lease = self.held.lease();
        let receive = self
            .queue
            .receive(count, LONG_WAIT, lease.min(LONG_POLL_LEASE));
        let messages = self
            .stopping
            .run_until_cancelled(receive)
            .await
            .transpose()?
            .unwrap_or_default();
        *arriving = !messages.is_empty();
        self.arriving
            .fetch_add((*arriving).into(), Ordering::Relaxed);

        // Of a message that came twice, only the later handle is good.
        let newest: foldhash::HashMap<_, _> = messages
            .iter()
            .map(|m| (m.id.as_str(), m.handle.as_str()))
            .collect();
        let mut handles: Vec<_> = newest
            .into_values()
            .map(str::to_owned)
            .enumerate()
            .collect();
        let (deliveries, settled) = self.held.admit(messages);
        handles.retain(|(_, handle)| settled.iter().all(|(_, other)| other != handle));
        self.delete_again(&settled).await;
        if lease <= LONG_POLL_LEASE {
            return Ok(deliveries);
        }
        let extend = batch::hide_with_retries(&self.queue, handles.clone(), lease);
        let error = match timeout(LONG_POLL_LEASE, extend)
            .await
            .map(|mut failures| failures.pop())
        {
            Ok(None) => return Ok(deliveries),
            Ok(Some((_, error))) if error.is_fatal() => error,
            _ => FeedError::retry(
                self.queue.feed(),
                "SQS did not extend the lease of new units, so they come again",
            ),
        };
        // All go back, since handing over some could break a group's order.
        self.held.forget(&deliveries);
        let _ = timeout(
            SHORT_WAIT,
            batch::hide(&self.queue, &handles, Duration::ZERO),
        )
        .await;
        Err(error)
    }
}
