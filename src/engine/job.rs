//! Every rule of the verdict: when a pipeline ends, and with what.
//! A daemon has these rules too, though only a stop or a fatal error ends it.

use std::time::{Duration, Instant};

use humantime::format_duration;

use super::breaker::Outage;
use super::conclusion::{Conclusion, Outcome};
use super::effects::Effects;
use super::end_reads::{EndReads, Finding, Question, Sources, describe};
use super::event::Reading;
use super::rules::Rules;
use super::settings::{End, Until};
use super::troubles::Trouble;
use crate::backoff::after;
use crate::feed::{Depth, FeedError, Lag, Shortfall, Terms};

/// A handler that has never shown a sign of life is more likely broken than waiting for something.
const NEVER_WORKED: Duration = Duration::from_secs(60);

/// How near a worker may be to its job's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Activity {
    #[default]
    Busy,
    /// A free handler waits for the open batch to fill. So many units are held.
    Gathering(usize),
    /// There is nothing to do. So many units are held that will never be handled.
    Idle(usize),
    /// Such units fill all the room there is, so nothing more can come.
    Blocked(usize),
}

/// What a worker is doing. Any change starts the end check over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct IdleSnapshot {
    pub activity: Activity,
    /// It is subscribed, and not just standing by or watching.
    pub has_reader: bool,
    /// Units that this run has received, so that two idle spells differ.
    pub received: u64,
    /// Units that this run has dead-lettered or discarded.
    pub dead_lettered: u64,
}

/// The feeds that a verdict is about.
pub(crate) struct JobFeeds {
    pub name: String,
    pub terms: Terms,
    pub dead_letters: Option<Terms>,
    /// How many pipelines of this process feed it. They stand in for the end marker.
    pub upstream: usize,
}

pub(crate) struct JobEnd {
    end: End,
    feed: String,
    reads: EndReads,
    snapshot: IdleSnapshot,
    running_upstream: usize,
    /// Why a job that would have Completed is Stalled.
    upstream_fault: Option<String>,
    /// Why a job that drains its feed has still Failed.
    dropped: Option<String>,
    /// When the count of finished units last changed, and to what.
    progressed: (Instant, u64),
    /// The earliest time at which one of the job's limits may run out.
    gives_up_at: Option<Instant>,
    conclusion: Option<Conclusion>,
}

impl JobEnd {
    pub fn new(now: Instant, end: End, feeds: JobFeeds, is_ordered: bool) -> Self {
        let lag_of = |terms: Terms| {
            terms.lag.map(|lag| Lag {
                window: end.window.unwrap_or(lag.window),
                interval: end.interval.unwrap_or(lag.interval),
            })
        };
        let sources = Sources {
            needs_marker: end.when != Until::Empty && feeds.upstream == 0,
            lag: lag_of(feeds.terms),
            locks_keys: feeds.terms.locks_keys,
            is_ordered,
            has_letters: feeds.dead_letters.is_some(),
            letters_lag: feeds.dead_letters.and_then(lag_of),
        };
        Self {
            reads: EndReads::new(now, sources, end.run.clone()),
            end,
            feed: feeds.name,
            snapshot: IdleSnapshot::default(),
            running_upstream: feeds.upstream,
            upstream_fault: None,
            dropped: None,
            progressed: (now, 0),
            gives_up_at: None,
            conclusion: None,
        }
    }

    pub fn is_job(&self) -> bool {
        self.end.when != Until::Never
    }

    /// The verdict so far. It is final once the pipeline has ended.
    pub fn conclusion(&self) -> Option<Conclusion> {
        match (self.conclusion.as_ref()?, &self.dropped) {
            (Conclusion::Completed | Conclusion::Stalled(_), Some(why)) => {
                Some(Conclusion::failed(why))
            }
            (conclusion, _) => Some(conclusion.clone()),
        }
    }

    /// The first conclusion stands, unless a failure follows it.
    pub fn conclude(&mut self, conclusion: Conclusion) {
        let is_failure = |it: &Conclusion| it.outcome() == Outcome::Failed;
        if (self.conclusion.as_ref()).is_none_or(|old| is_failure(&conclusion) && !is_failure(old))
        {
            self.conclusion = Some(conclusion);
        }
    }

    /// A signal kept the handler from acting on Completed, so the job must run again.
    pub fn completion_was_cut_short(&mut self) {
        if self.conclusion == Some(Conclusion::Completed) {
            self.conclusion = Some(Conclusion::Stopped);
        }
    }

    pub fn entries_were_dropped(&mut self, why: String) {
        self.dropped = Some(why);
    }

    pub fn upstream_ended(&mut self, name: &str, outcome: Option<Outcome>) {
        self.running_upstream = self.running_upstream.saturating_sub(1);
        if outcome != Some(Outcome::Completed) {
            let why = format!("pipeline `{name}`, which feeds this one, did not Complete");
            self.upstream_fault = Some(why);
        }
    }

    pub fn read(&mut self, now: Instant, result: Result<Reading, FeedError>, out: &mut Effects) {
        match result {
            Err(error) if error.is_fatal() => self.conclude(Conclusion::failed(error)),
            result => self.reads.read(now, result, out),
        }
    }

    /// Notes what the worker is doing. Returns whether that has changed.
    pub fn observe(&mut self, now: Instant, snapshot: IdleSnapshot, out: &mut Effects) -> bool {
        let snapshot = match snapshot.activity {
            Activity::Busy => IdleSnapshot::default(),
            _ => snapshot,
        };
        if std::mem::replace(&mut self.snapshot, snapshot) == snapshot {
            return false;
        }
        let question = match snapshot.activity {
            Activity::Busy => None,
            Activity::Gathering(held) => Some(Question::IsDrained { held: held as u64 }),
            Activity::Idle(left) => Some(Question::IsFinished {
                left: left as u64,
                may_complete: left == 0 && snapshot.dead_lettered == 0,
            }),
            Activity::Blocked(left) => {
                self.conclude(self.left_behind(left));
                None
            }
        };
        self.reads.restart(now, question, out);
        true
    }

    /// Asks for the read that is due. Returns whether the feed has just been found drained.
    pub fn poll(&mut self, now: Instant, out: &mut Effects) -> bool {
        if self.running_upstream > 0 || self.conclusion.is_some() {
            return false;
        }
        match self.reads.poll(now, self.snapshot.has_reader, out) {
            Some(Finding::Drained) => return true,
            Some(Finding::Finished { letters, shortfall }) => {
                self.conclude(self.verdict(letters, shortfall));
            }
            None => {}
        }
        false
    }

    /// Fails a job that has not reached a broker or its handler for too long.
    pub fn check_reachable(&mut self, now: Instant, trouble: Option<&Trouble>) {
        let patience = self.end.unreachable_after;
        if let Some(Trouble { since, error, .. }) = trouble
            && self.has_run_out(now, *since, patience)
        {
            let patience = format_duration(patience);
            self.conclude(Conclusion::Failed(format!(
                "{error}; gave up after {patience}"
            )));
        }
    }

    /// `finished` counts the units that this run has handled or dead-lettered.
    pub fn check_progress(&mut self, now: Instant, finished: u64) {
        if finished != self.progressed.1 {
            self.progressed = (now, finished);
        }
        if let Some(patience) = self.end.stall_after
            && self.has_run_out(now, self.progressed.0, patience)
        {
            let why = format!("no unit was settled for {}", format_duration(patience));
            self.conclude(Conclusion::Stalled(why));
        }
    }

    pub fn check_handler(&mut self, now: Instant, outage: Outage<'_>, rules: &Rules) {
        let Some(fail_after) = rules.fail_after() else {
            return;
        };
        let patience = match outage.has_answered || rules.give_up_after.is_some() {
            true => fail_after,
            false => fail_after.min(NEVER_WORKED),
        };
        if self.has_run_out(now, outage.since, patience) {
            self.handler_never_recovered(outage.reason);
        }
    }

    pub fn handler_never_recovered(&mut self, reason: &str) {
        let why = format!("the handler has not been working: {reason}");
        self.conclude(Conclusion::Failed(why));
    }

    pub fn deadlines(&self, now: Instant) -> [Option<Instant>; 2] {
        [self.gives_up_at, self.reads.deadline()].map(|due| due.filter(|due| *due > now))
    }

    fn has_run_out(&mut self, now: Instant, since: Instant, patience: Duration) -> bool {
        let due = after(since, patience);
        let other = self.gives_up_at.filter(|other| *other > now);
        self.gives_up_at = Some(other.map_or(due, |other| other.min(due)));
        due <= now
    }

    /// The verdict on a feed that has been read to be finished.
    fn verdict(&self, letters: Option<Depth>, shortfall: Option<Shortfall>) -> Conclusion {
        let dead = self.snapshot.dead_lettered;
        match (letters, shortfall, self.snapshot.activity) {
            (_, Some(Shortfall::Dropped(why)), _) => Conclusion::Failed(why),
            (Some(letters), ..) => Conclusion::Stalled(format!(
                "dead letters in feed `{}`: {}",
                letters.name,
                describe(&letters)
            )),
            (_, Some(Shortfall::SetAside(why)), _) => Conclusion::Stalled(why),
            (.., Activity::Idle(left @ 1..)) => self.left_behind(left),
            _ if dead > 0 => Conclusion::Stalled(format!("{} could not be handled", units(dead))),
            _ => (self.upstream_fault.clone()).map_or(Conclusion::Completed, Conclusion::Stalled),
        }
    }

    fn left_behind(&self, left: usize) -> Conclusion {
        let (left, feed) = (units(left as u64), &self.feed);
        Conclusion::Stalled(format!("{left} left unhandled in feed `{feed}`"))
    }
}

fn units(count: u64) -> String {
    format!("{count} unit{}", if count == 1 { "" } else { "s" })
}
