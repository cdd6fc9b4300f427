//! The model broker and its dead letters, as the feeds that one worker is given.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use feedmill::feed::{
    Credit, Delivery, Durable, Failures, Marker, Member, Publisher, Reader, Receipt, Received,
    Settlement, Settler, Subscribe, Subscription, Terms,
};
use feedmill::{Depth, Feed, FeedError, Unit, async_trait};
use tokio::time::{Instant, sleep, timeout_at};

use super::broker::counted_at;
use super::chance::{millis, one_in};
use super::network::Link;
use super::output::ModelOutput;
use super::partitioned::join;
use super::plan::Nature;
use super::stages::{message, number};
use super::world::State;

pub enum ModelFeed {
    Source(Link),
    /// One partition of the source.
    Partition(Link, usize),
    DeadLetters(Link),
    Output(Link),
}

impl ModelFeed {
    fn link(&self) -> &Link {
        let (Self::Source(link)
        | Self::Partition(link, _)
        | Self::DeadLetters(link)
        | Self::Output(link)) = self;
        link
    }
}

#[async_trait]
impl Feed for ModelFeed {
    fn name(&self) -> &str {
        match self {
            Self::Source(_) | Self::Partition(..) => "feed",
            Self::DeadLetters(_) => "dead",
            Self::Output(_) => "output",
        }
    }

    fn terms(&self) -> Terms {
        let plan = &self.link().world.plan;
        let mut letters = Terms::default();
        letters.lag = plan.letters_lag;
        match self {
            Self::Source(_) => plan.terms,
            _ => letters,
        }
    }

    async fn subscribe(&self, _: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        let link = self.link();
        if link.world.plan.partitions.is_some() {
            return Err(FeedError::fatal("feed", "it has partitions"));
        }
        link.ask(|_| ()).await?;
        let session = link.world.now().open_session(link.worker);
        Ok(session.map(|session| {
            let mut link = link.clone();
            link.session = Some(session);
            let open = Arc::new(Open {
                link,
                session,
                held: Mutex::default(),
            });
            Subscription {
                limits: open.link.world.plan.limits,
                settler: open.clone(),
                reader: Box::new(ModelReader {
                    open,
                    asked: 0,
                    has_failed: false,
                }),
            }
        }))
    }

    async fn join(&self, request: &Subscribe) -> Result<Arc<dyn Member>, FeedError> {
        join(self.link(), request).await
    }

    fn partition(&self, number: u32) -> Option<Arc<dyn Feed>> {
        let partition = Self::Partition(self.link().clone(), number as usize);
        (number < self.terms().partitions).then(|| Arc::new(partition) as _)
    }

    async fn depth(&self, _: &Durable) -> Result<Depth, FeedError> {
        let count = |state: &mut State| match self {
            Self::Source(_) if state.plan.partitions.is_some() => state.depth_of_partitions(),
            Self::Source(_) => state.depth(),
            Self::Partition(_, number) => state.depth_of_partition(*number),
            _ => {
                let (lag, letters) = (state.plan.letters_lag, &state.broker.letters);
                let at = counted_at(lag);
                let mut depth = Depth::new("dead", lag.is_some());
                depth.visible = letters.partition_point(|stored| *stored <= at) as u64;
                depth
            }
        };
        self.link().ask(count).await
    }

    async fn span(&self) -> Result<Option<RangeInclusive<u64>>, FeedError> {
        let (link, terms) = (self.link(), self.terms());
        if terms.offsets_by_partition {
            return Err(FeedError::fatal("feed", "each partition has its own span"));
        }
        let read = |state: &mut State| {
            let end = state.broker.published();
            let (partitions, span) = match self {
                Self::Partition(_, it) => (*it..*it + 1, state.span_of_partition(*it)),
                _ => {
                    let span = end.checked_sub(1).map(|last| 0..=last as u64);
                    (0..terms.partitions.max(1) as usize, span)
                }
            };
            (partitions.map(move |it| (it, end)), span)
        };
        let (ends, span) = link.ask(read).await?;
        (link.world.now().processes[link.worker].log_ends).extend(ends);
        Ok(span)
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        let link = self.link();
        let run = link.ask(|state| state.broker.marker).await?;
        link.world.now().processes[link.worker].sealed_run = run;
        Ok(run.map(|run| Marker::new(run.to_string())))
    }

    async fn set_marker(&self, _: Option<&Marker>) -> Result<(), FeedError> {
        Err(FeedError::fatal(self.name(), "only the producer seals"))
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.link().ask(|_| ()).await?;
        Ok(match self {
            Self::Output(link) => Box::new(ModelOutput(link.clone())),
            _ => Box::new(self.link().clone()),
        })
    }
}

/// Publishes dead letters.
#[async_trait]
impl Publisher for Link {
    async fn publish(&self, units: &[Unit]) -> Result<Failures, FeedError> {
        let store = |state: &mut State| {
            let mut failures = Failures::new();
            for (index, letter) in units.iter().enumerate() {
                let unit = number(letter);
                let is_broken = state.plan.units[unit].nature == Nature::Broken;
                let stage = state.plan.stages.has_steps.then_some(if is_broken {
                    "steps"
                } else {
                    "handler"
                });
                let is_right = letter.headers.text("feedmill-stage") == stage;
                state.require(
                    is_right,
                    format_args!("the letter of unit {unit} is not of {stage:?}"),
                );
                state.check_answer_counts(self.worker, unit);
                state.check_letter_is_deserved(self.worker, unit);
                if let Some(error) = self.entry_fails(state) {
                    failures.push((index, error));
                    continue;
                }
                state.log(format_args!("unit {unit} is dead-lettered"));
                state.records[unit].lettered = true;
                state.broker.letters.push(Instant::now());
            }
            failures
        };
        self.ask(store).await
    }
}

/// An open subscription.
struct Open {
    link: Link,
    session: usize,
    /// The tags that the worker has, and has not tried to settle.
    held: Mutex<BTreeSet<u64>>,
}

impl Open {
    fn take(&self, state: &mut State, most: usize) -> Vec<Delivery> {
        let (session, worker) = (self.session, self.link.worker);
        let taken = state.deliver(session, most);
        if !taken.is_empty() {
            state.log(format_args!(
                "worker {worker}, session {session}: {taken:?}"
            ));
        }
        let mut held = self.held.lock().unwrap();
        // What lies past the end of a run is held only as a receipt.
        let own = taken.iter().filter(|it| !state.is_beyond(worker, it.0));
        held.extend(own.map(|(_, tag)| tag));
        state.check_memory_is_bounded(worker, held.len());
        let delivery = |(number, tag)| {
            let receipt = Receipt {
                number: tag,
                token: session.to_le_bytes().to_vec().into(),
            };
            Delivery::new(message(&state.plan, number), receipt)
        };
        taken.into_iter().map(delivery).collect()
    }

    /// A bulk call. `apply` says whether the broker knew the tag.
    async fn each(
        &self,
        receipts: &[Receipt],
        apply: impl Fn(&mut State, u64) -> bool + Sync,
    ) -> Result<Failures, FeedError> {
        let one = |state: &mut State, receipt: &Receipt| {
            let issuer = usize::from_le_bytes(receipt.token[..].try_into().unwrap());
            state.check_receipt_is_current(issuer, self.session);
            self.link.entry_fails(state).or_else(|| {
                let is_known = issuer == self.session && apply(state, receipt.number);
                (!is_known).then(|| FeedError::skip("feed", "the lease has ended"))
            })
        };
        let all = |state: &mut State| {
            let results = receipts.iter().map(|receipt| one(state, receipt));
            let failed = results.enumerate().filter_map(|(at, e)| Some((at, e?)));
            failed.collect()
        };
        self.link.call(all).await
    }
}

#[async_trait]
impl Settler for Open {
    async fn settle(&self, how: &Settlement, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        for receipt in receipts {
            self.held.lock().unwrap().remove(&receipt.number);
        }
        let settle = |state: &mut State, tag| state.settle(self.session, tag, how);
        self.each(receipts, settle).await
    }

    async fn renew(&self, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        let renew = |state: &mut State, tag| state.renew(self.session, tag);
        self.each(receipts, renew).await
    }

    async fn close(&self) -> Result<(), FeedError> {
        let close = |state: &mut State| state.close_session(self.session);
        self.link.call(close).await
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let end = |state: &mut State| state.end_session(self.session);
        self.link.world.change(end);
    }
}

struct ModelReader {
    open: Arc<Open>,
    /// What a receive that was dropped had asked for.
    asked: usize,
    has_failed: bool,
}

#[async_trait]
impl Reader for ModelReader {
    async fn receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        let Self { open, asked, .. } = self;
        let world = &open.link.world;
        *asked = credit.units;
        loop {
            sleep(millis(0..=10)).await;
            open.link.reach().inspect_err(|_| self.has_failed = true)?;
            let deliveries = open.take(&mut world.now(), credit.units);
            if std::mem::take(&mut self.has_failed) || !deliveries.is_empty() {
                *asked = 0;
                return Ok(deliveries.into());
            }
            let (changed, due) = (world.changed.notified(), world.now().next_change());
            match due {
                Some(due) => drop(timeout_at(due, changed).await),
                None => changed.await,
            }
        }
    }

    async fn try_receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        self.asked = 0;
        let take = |state: &mut State| self.open.take(state, credit.units);
        // The units of a lost reply are out, but not in the worker.
        let before = self.open.held.lock().unwrap().clone();
        let result = self.open.link.call(take).await;
        if result.is_err() {
            self.has_failed = true;
            let mut held = self.open.held.lock().unwrap();
            held.retain(|tag| before.contains(tag));
        }
        Ok(result?.into())
    }

    async fn stop(&mut self) -> Result<Received, FeedError> {
        let units = if one_in(2) { self.asked } else { 0 };
        self.try_receive(Credit { units, bytes: 0 }).await
    }
}
