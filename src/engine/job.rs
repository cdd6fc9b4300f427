//! Every rule of the verdict: when a pipeline ends, and with what.
//! A daemon has these rules too, though only a stop or a fatal error ends it.

use std::time::{Duration, Instant};

use humantime::format_duration;
use jiff::Timestamp;

use super::action::{Action, Read};
use super::breaker::Outage;
use super::conclusion::{Conclusion, Outcome};
use super::effects::{Effects, Totals};
use super::end_reads::{EndReads, Finding, Question, Sources, describe};
use super::ends::Ends;
use super::event::Reading;
use super::notice::Notice;
use super::rules::Rules;
use super::settings::{End, MaxDead, Until};
use super::troubles::Trouble;
use crate::backoff::after;
use crate::feed::{Depth, FeedError, Lag, Marker, Shortfall, Terms};

/// A handler that has never shown a sign of life is more likely broken than waiting for something.
const NEVER_WORKED: Duration = Duration::from_secs(60);
const READ_AGAIN: Duration = Duration::from_secs(1);
/// A share of dead letters is judged from this many units on.
const FEWEST_FOR_A_SHARE: u64 = 100;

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
    /// It has taken as many units as it may.
    pub is_at_limit: bool,
    /// That, or it has come to the end of its part of a log.
    pub has_taken_all: bool,
}

/// The feeds that a verdict is about.
pub(crate) struct JobFeeds {
    pub name: String,
    pub terms: Terms,
    pub dead_letters: Option<Terms>,
    /// How many pipelines of this process feed it. They stand in for the end marker.
    pub upstream: usize,
    /// When the job began, on the clock that markers go by.
    pub began: Timestamp,
}

/// What a job knows of where its part of a log ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LogEnd {
    /// It has no such part.
    None,
    /// It must read that first, and no earlier than this.
    Unread(Instant),
    Reading,
    Known,
}

pub(crate) struct JobEnd {
    end: End,
    feed: String,
    began: Timestamp,
    log_end: LogEnd,
    reads: EndReads,
    snapshot: IdleSnapshot,
    running_upstream: usize,
    /// Why a job that would have Completed is Stalled.
    upstream_fault: Option<String>,
    /// A pipeline that feeds this one was stopped, so this one has no verdict either.
    is_upstream_stopped: bool,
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
        let letters = (feeds.dead_letters).filter(|_| end.letters_from != Some(u64::MAX));
        let sources = Sources {
            needs_marker: matches!(end.when, Until::Never | Until::Sealed) && feeds.upstream == 0,
            oldest_marker: (end.sealed_within)
                .map(|age| feeds.began.checked_sub(age).unwrap_or(Timestamp::MIN)),
            lag: lag_of(feeds.terms),
            locks_keys: feeds.terms.locks_keys,
            is_ordered,
            has_letters: letters.is_some(),
            letters_lag: letters.and_then(lag_of),
        };
        let mut reads = EndReads::new(now, sources, end.run.clone());
        // A job that others feed has caught up only once it has all that they write.
        let log_end = match (end.when, &end.ends) {
            (Until::CaughtUp, Some(offsets)) => {
                reads.set_ends(offsets.clone());
                LogEnd::Known
            }
            (Until::CaughtUp, None) if feeds.upstream == 0 => LogEnd::Unread(now),
            _ => LogEnd::None,
        };
        Self {
            reads,
            log_end,
            began: feeds.began,
            end,
            feed: feeds.name,
            snapshot: IdleSnapshot::default(),
            running_upstream: feeds.upstream,
            upstream_fault: None,
            is_upstream_stopped: false,
            dropped: None,
            progressed: (now, 0),
            gives_up_at: None,
            conclusion: None,
        }
    }

    pub fn is_job(&self) -> bool {
        self.end.when != Until::Never || self.end.limit.is_some()
    }

    /// Whether units may be taken: a job that ends when it has caught up must first know where that is.
    pub fn may_start(&self) -> bool {
        matches!(self.log_end, LogEnd::None | LogEnd::Known)
    }

    /// Where this job's part of the log ends.
    pub fn ends(&self) -> Option<&Ends> {
        self.reads.ends()
    }

    /// This worker has been given a unit from past that end.
    pub fn reach_end(&mut self, partition: u32) {
        self.reads.reach_end(partition);
    }

    /// The marker that the verdict rests on.
    pub fn marker(&self) -> Option<&Marker> {
        self.reads.marker()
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
        if outcome == Some(Outcome::Stopped) {
            self.is_upstream_stopped = true;
        } else if outcome != Some(Outcome::Completed) {
            let why = format!("pipeline `{name}`, which feeds this one, did not Complete");
            self.upstream_fault = Some(why);
        }
    }

    pub fn read(&mut self, now: Instant, result: Result<Reading, FeedError>, out: &mut Effects) {
        match result {
            Err(error) if error.is_fatal() => self.conclude(Conclusion::failed(error)),
            Ok(Reading::End(offsets)) => {
                self.log_end = LogEnd::Known;
                self.reads.set_ends(offsets);
            }
            Err(_) if self.log_end == LogEnd::Reading => {
                self.log_end = LogEnd::Unread(now + READ_AGAIN)
            }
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
            Activity::Idle(_) if snapshot.is_at_limit && !self.may_have_verdict() => {
                self.stop_at_limit();
                None
            }
            Activity::Gathering(_) | Activity::Idle(_) if self.end.when == Until::Never => None,
            Activity::Gathering(held) => Some(Question::IsDrained { held: held as u64 }),
            Activity::Idle(left) => Some(Question::IsFinished {
                left: left as u64,
                may_complete: left == 0 && snapshot.dead_lettered == 0,
                has_taken_all: snapshot.has_taken_all,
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
        if matches!(self.log_end, LogEnd::Unread(due) if due <= now) && self.conclusion.is_none() {
            self.log_end = LogEnd::Reading;
            out.ask(Action::Read(Read::End));
        }
        if self.running_upstream > 0 || self.conclusion.is_some() || !self.may_start() {
            return false;
        }
        match self.reads.poll(now, self.snapshot.has_reader, out) {
            Some(Finding::Drained) => return true,
            Some(Finding::Finished { letters, shortfall }) => {
                self.conclude(self.verdict(letters, shortfall));
            }
            Some(Finding::Unfinished) if self.is_idle() && self.snapshot.is_at_limit => {
                self.stop_at_limit()
            }
            Some(Finding::Unfinished) | None => {}
        }
        false
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.snapshot.activity, Activity::Idle(_))
    }

    /// Fails a run that has dead-lettered more than it may.
    pub fn check_dead(&mut self, totals: Totals) {
        let (dead, all) = (totals.dead_lettered, totals.finished());
        let most = match self.end.max_dead {
            Some(MaxDead::Units(most)) if dead > most => most.to_string(),
            Some(MaxDead::PerMillion(most))
                if all >= FEWEST_FOR_A_SHARE
                    && u128::from(dead) * 1_000_000 > u128::from(all) * u128::from(most) =>
            {
                format!("{}%", f64::from(most) / 10_000.0)
            }
            _ => return,
        };
        let why = format!(
            "it dead-lettered {dead} of {}, and `--max-dead` allows {most}",
            units(all)
        );
        self.conclude(Conclusion::Failed(why));
    }

    /// Warns of a job that has Completed on a run which was over before it began.
    pub fn check_not_stale(&self, totals: Totals, out: &mut Effects) {
        let is_old = |marker: &&Marker| {
            let is_old = marker.sealed.or(marker.started) < Some(self.began);
            let was_asked_for = self.end.run.is_some() || self.end.sealed_within.is_some();
            self.end.resumed.unwrap_or(is_old && !was_asked_for) && !self.end.may_find_nothing
        };
        if let (Some(Conclusion::Completed), 0) = (&self.conclusion, totals.finished())
            && let Some(marker) = self.marker().filter(is_old)
        {
            out.log(Notice::NothingToDo(marker.run.clone()));
        }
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

    /// `finished` counts the units that this run has finished with.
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
        if let Some(due) = self.gives_up_on(outage, rules)
            && self.has_run_out(now, due, Duration::ZERO)
        {
            self.handler_never_recovered(outage.reason);
        }
    }

    /// When a job fails, if this outage goes on.
    pub fn gives_up_on(&self, outage: Outage<'_>, rules: &Rules) -> Option<Instant> {
        let has_worked = outage.has_answered || rules.give_up_after.is_some();
        let limits = [rules.fail_after(), (!has_worked).then_some(NEVER_WORKED)];
        let patience = limits.into_iter().flatten().min();
        Some(after(outage.since, patience.filter(|_| self.is_job())?))
    }

    pub fn handler_never_recovered(&mut self, reason: &str) {
        let why = format!("the handler has not been working: {reason}");
        self.conclude(Conclusion::Failed(why));
    }

    pub fn deadlines(&self, now: Instant) -> [Option<Instant>; 2] {
        let read = match self.log_end {
            LogEnd::Unread(due) => Some(due),
            _ => self.reads.deadline(),
        };
        [self.gives_up_at, read].map(|due| due.filter(|due| *due > now))
    }

    fn may_have_verdict(&self) -> bool {
        self.end.when != Until::Never && self.running_upstream == 0
    }

    fn stop_at_limit(&mut self) {
        self.conclude(Conclusion::AtLimit(self.end.limit.unwrap_or(0)));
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
            _ if self.is_upstream_stopped && self.upstream_fault.is_none() => Conclusion::Stopped,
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
