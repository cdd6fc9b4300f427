//! The public way to set a pipeline up and run it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::calls::now;
use super::driver::{Driver, signals};
use super::job::Job;
use super::monitor::Monitor;
use super::notes::NotesFile;
use super::report::Report;
use super::work::Work;
use crate::engine::{BatchLimits, Breaker, Concurrency, End, OrderBy, Outcome, Park, Retry};
use crate::engine::{Dedupe, Engine, Event, OnFailure, Redrive, Settings, Setup};
use crate::feed::{Credit, Durable, Feed};
use crate::handler::Handler;
use crate::output::{Output, Writing};
use crate::step::Steps;
use crate::store::{Scope, ScopedStore, Store};

/// Where a unit goes when it cannot be handled.
#[derive(Clone)]
pub(crate) enum DeadLetters {
    /// Nowhere: it stays in its feed, unsettled.
    Stay,
    /// It is logged, and ended in the broker's own way.
    Discard,
    Feed(Arc<dyn Feed>),
}

/// Another pipeline in this process that publishes to this one's feed.
#[derive(Clone)]
pub(crate) struct Upstream {
    pub name: String,
    /// `None` until it has ended.
    pub outcome: watch::Receiver<Option<Outcome>>,
}

/// Reads one feed, batches its units and gives them to one handler.
#[derive(Clone)]
pub struct Pipeline {
    pub(crate) name: Arc<str>,
    pub(crate) feed: Arc<dyn Feed>,
    pub(crate) handler: Arc<dyn Handler>,
    pub(crate) dead_letters: DeadLetters,
    pub(crate) store: Option<Arc<dyn Store>>,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) steps: Steps,
    pub(crate) output: Option<Output>,
    pub(crate) settings: Settings,
    pub(crate) monitor: Arc<Monitor>,
    /// A job drains after these have ended, and Completes only if they did.
    pub(crate) upstream: Vec<Upstream>,
    /// Ends the grace of a stop early.
    pub(crate) abort: CancellationToken,
    redrive: Option<Redrive>,
    /// The store of the pipeline that a redrive is made of, for `dedupe`.
    redrive_store: Option<ScopedStore>,
}

impl Pipeline {
    /// A pipeline with the default settings. Its name is also its durable's.
    ///
    /// Until [`dead_letters`](Self::dead_letters) says otherwise, a unit that
    /// cannot be handled stays in its feed, and a job ends Stalled.
    pub fn new(name: &str, feed: Arc<dyn Feed>, handler: impl Handler) -> Self {
        Self::with_shared(name, feed, Arc::new(handler))
    }

    pub(crate) fn with_shared(name: &str, feed: Arc<dyn Feed>, handler: Arc<dyn Handler>) -> Self {
        Self {
            name: name.into(),
            feed,
            handler,
            dead_letters: DeadLetters::Stay,
            store: None,
            state_dir: None,
            steps: Steps::default(),
            output: None,
            settings: Settings::new(name),
            monitor: Arc::default(),
            upstream: Vec::new(),
            abort: CancellationToken::new(),
            redrive: None,
            redrive_store: None,
        }
    }

    /// Publishes the units that cannot be handled to this feed.
    #[must_use]
    pub fn dead_letters(mut self, feed: Arc<dyn Feed>) -> Self {
        self.dead_letters = DeadLetters::Feed(feed);
        self
    }

    /// Logs and drops the units that cannot be handled.
    #[must_use]
    pub fn discard_dead_letters(mut self) -> Self {
        self.dead_letters = DeadLetters::Discard;
        self
    }

    /// Decodes, transforms and filters each unit before it is ordered and batched.
    #[must_use]
    pub fn steps(mut self, steps: Steps) -> Self {
        self.steps = steps;
        self
    }

    /// Drops a unit whose value has succeeded within the window. It needs a [`store`](Self::store).
    #[must_use]
    pub fn dedupe(mut self, by: OrderBy, window: Duration) -> Self {
        self.settings.rules.dedupe = Some(Dedupe { by, window });
        self
    }

    /// Stores the handler's results here, and settles each unit only after that.
    #[must_use]
    pub fn output(mut self, output: Output) -> Self {
        self.settings.rules.output = Some(output.terms());
        self.output = Some(output);
        self
    }

    /// Sets the position's name and start, and the lease.
    #[must_use]
    pub fn durable(mut self, durable: Durable) -> Self {
        self.settings.durable = durable;
        self
    }

    /// Sets when a batch closes.
    #[must_use]
    pub fn batch(mut self, limits: BatchLimits) -> Self {
        self.settings.rules.batch = limits;
        self
    }

    /// Sets how many batches are in the handler at once. The default is one.
    #[must_use]
    pub fn concurrency(mut self, concurrency: impl Into<Concurrency>) -> Self {
        self.settings.rules.concurrency = concurrency.into();
        self
    }

    /// Sets the most that the pipeline keeps in memory. The default is 10,000
    /// units and 64 MiB, or what the batches need if that is more.
    #[must_use]
    pub fn hold(mut self, hold: Credit) -> Self {
        self.settings.rules.hold_units = Some(hold.units);
        self.settings.rules.hold_bytes = Some(hold.bytes);
        self
    }

    /// Gives the handler at most this many units a second.
    #[must_use]
    pub fn rate(mut self, units_per_second: f64) -> Self {
        self.settings.rules.rate = Some(units_per_second);
        self
    }

    /// Keeps units in feed order, also across retries.
    #[must_use]
    pub fn order_by(mut self, order: OrderBy) -> Self {
        self.settings.rules.order_by = Some(order);
        self
    }

    /// Sets how a unit that failed is tried again.
    #[must_use]
    pub fn retry(mut self, retry: Retry) -> Self {
        self.settings.rules.retry = retry;
        self
    }

    /// Sets the delays between tries, in place of [`Retry`]'s attempts and backoff.
    /// A unit gets one try more than there are delays.
    #[must_use]
    pub fn retry_schedule(mut self, delays: impl IntoIterator<Item = Duration>) -> Self {
        self.settings.rules.schedule = delays.into_iter().collect();
        self
    }

    /// Dead-letters a unit that has waited this long since it first failed or was parked.
    #[must_use]
    pub fn retry_max_age(mut self, age: Duration) -> Self {
        self.settings.rules.max_age = Some(age);
        self
    }

    /// Makes "unavailable" and a run of failures pause only the key that they are of.
    #[must_use]
    pub fn breaker_by(mut self, key: OrderBy) -> Self {
        self.settings.rules.breaker_by = Some(key);
        self
    }

    /// Dead-letters the probed unit once plain failures have kept the breaker
    /// open for this long, if there is no other unit to probe with.
    #[must_use]
    pub fn breaker_give_up_after(mut self, patience: Duration) -> Self {
        self.settings.rules.give_up_after = Some(patience);
        self
    }

    /// Parks the units that must wait in this store, so that the others go on.
    #[must_use]
    pub fn store(mut self, store: Arc<dyn Store>) -> Self {
        self.store = Some(store);
        self
    }

    /// Sets when units are parked. It has no effect without a [`store`](Self::store).
    #[must_use]
    pub fn park(mut self, park: Park) -> Self {
        self.settings.rules.park = park;
        self
    }

    /// Keeps notes in this folder, by which a unit that kills the whole process is found.
    /// A folder that cannot be written is no error.
    #[must_use]
    pub fn state_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.state_dir = Some(folder.into());
        self
    }

    /// Sets what a run of failures does. By default a job fails after ten minutes of pause.
    #[must_use]
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.settings.rules.breaker = breaker;
        self
    }

    /// Makes the pipeline a job, given an [`Until`](super::Until) or a whole [`End`].
    #[must_use]
    pub fn until(mut self, end: impl Into<End>) -> Self {
        self.settings.end = end.into();
        self
    }

    /// Sets how long one call of the handler may take. The default is five minutes.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Sets how long running batches may go on after a stop. The default is 25 s.
    #[must_use]
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.grace = grace;
        self
    }

    /// Turns this into a job that gives the letters of `dead` to the handler,
    /// once each. What still fails, or is not selected, stays where it is.
    pub(crate) fn redriving(mut self, dead: Arc<dyn Feed>, redrive: Redrive) -> Self {
        self.redrive_store = self.job().store;
        self.feed = dead;
        self.dead_letters = DeadLetters::Stay;
        (self.store, self.state_dir) = (None, None);
        self.settings = self.settings.for_redrive();
        self.redrive = Some(redrive);
        self
    }

    /// Redrives the pipeline's own feed. It lets the simulation reach what only the command offers.
    #[doc(hidden)]
    #[must_use]
    pub fn simulate_redrive(self, limit: Option<u64>) -> Self {
        let (feed, all) = (Arc::clone(&self.feed), Redrive::default());
        self.redriving(feed, Redrive { limit, ..all })
    }

    /// Makes an output feed take results in input order, as only a file does. It is for the simulation too.
    #[doc(hidden)]
    #[must_use]
    pub fn simulate_input_order(mut self) -> Self {
        (self.settings.rules.output.iter_mut()).for_each(|terms| terms.in_input_order = true);
        self
    }

    /// Runs until the job has a verdict, an error is fatal, or `stop` is cancelled.
    ///
    /// Dropping the future is like a crash: nothing is lost, but units may be handled again.
    pub async fn run(mut self, stop: CancellationToken) -> Report {
        self.settings.rules.has_steps = !self.steps.is_empty();
        let job = self.job();
        let writing = || Writing {
            pipeline: Arc::clone(&self.name),
            scope: Scope::new(self.feed.name(), self.feed.terms(), &job.durable),
            is_job: self.settings.is_job(),
            run: job.end.run.clone(),
        };
        let work = Work {
            output: self.output.as_ref().map(|output| output.writer(writing())),
            steps: self.steps,
            seen: self.redrive_store.or_else(|| job.store.clone()),
            handler: Some(self.handler),
        };
        let notes = (self.state_dir.as_ref()).and_then(|it| NotesFile::open(it, &self.name).ok());
        let (notes_file, notes) = notes.unzip();
        let setup = Setup {
            feeds: job.feeds(self.upstream.len()),
            pipeline: self.name,
            settings: self.settings.clone(),
            on_failure: match (self.dead_letters, &self.redrive) {
                (DeadLetters::Feed(_), _) => OnFailure::DeadLetter,
                (DeadLetters::Discard, _) => OnFailure::Discard,
                (DeadLetters::Stay, None) => OnFailure::Stay,
                (DeadLetters::Stay, Some(_)) => OnFailure::StayDead,
            },
            redrive: self.redrive,
            has_store: self.store.is_some(),
            can_dedupe: work.seen.is_some(),
            notes,
            seed: fastrand::u64(..),
        };
        let mut outside = signals(stop, self.abort);
        for Upstream { name, mut outcome } in self.upstream {
            outside.spawn(async move {
                let ended = outcome.wait_for(Option::is_some).await;
                Event::UpstreamEnded(name, ended.ok().and_then(|outcome| *outcome))
            });
        }
        let driver = Driver::new(job, work, &self.settings, self.monitor);
        let driver = driver.with_notes(notes_file);
        driver.run(Engine::new(now(), setup), outside).await
    }

    /// Gives the verdict of all the workers of this job, and handles nothing itself.
    pub async fn wait(self, stop: CancellationToken) -> Report {
        self.job().wait(stop).await
    }

    pub(crate) fn job(&self) -> Job {
        let scoped = |store: &Arc<dyn Store>| ScopedStore {
            store: Arc::clone(store),
            scope: Scope::new(self.feed.name(), self.feed.terms(), &self.settings.durable),
        };
        Job {
            store: self.store.as_ref().map(scoped),
            name: Arc::clone(&self.name),
            feed: Arc::clone(&self.feed),
            dead_letters: match &self.dead_letters {
                DeadLetters::Feed(dead) => Some(Arc::clone(dead)),
                DeadLetters::Stay | DeadLetters::Discard => None,
            },
            durable: self.settings.durable.clone(),
            end: self.settings.end.clone(),
        }
    }
}
