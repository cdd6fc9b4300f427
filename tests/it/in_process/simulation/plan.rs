//! What a seed decides before anything runs: the broker, the settings, the units and the faults.

use std::time::Duration;

use feedmill::BatchLimits;
use feedmill::feed::{Lag, Limits, Terms};
use feedmill::pipeline::{Concurrency, Retry};

use super::chance::{millis, one_in};
use super::partitioned::Layout;
use super::scale::Scale;
use super::stages::Stages;
use super::waiting::{By, Symptom, Waiting};

const AMQP_LAG: Lag = Lag {
    window: Duration::from_secs(6),
    interval: Duration::from_secs(1),
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    JetStream,
    Sqs,
    SqsFifo,
    AmqpQueue,
    AmqpStream,
    Partitioned,
}

/// How the handler treats a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    Good,
    /// Fails so many times, which is fewer than its attempts, and then succeeds.
    Flaky(u32),
    /// Takes its whole batch down, always.
    Poison,
    Rejected,
    /// The handler turns it away before anything runs.
    Unfit,
    /// Kills the worker, always.
    Killer,
    /// The filter drops it.
    Filtered,
    /// The transform fails on its message.
    Broken,
    /// It succeeds, and the output will never take its results.
    Refused,
}

impl Nature {
    /// Whether it needs no dead letter.
    pub fn is_good(self) -> bool {
        matches!(self, Self::Good | Self::Flaky(_) | Self::Filtered)
    }
}

/// What kind of pipeline the workers run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Job,
    /// It is stopped once every unit is settled.
    Daemon,
    /// A job that discards what it cannot handle.
    Discarding,
    /// A job with nowhere to put what it cannot handle.
    Staying,
    /// The feed holds dead letters, of which it takes at most so many.
    Redrive(Option<u64>),
}

impl Role {
    /// Whether units that fail stay in the feed, held by the worker.
    pub fn leaves_units(self) -> bool {
        matches!(self, Self::Staying | Self::Redrive(_))
    }
}

#[derive(Debug)]
pub struct Planned {
    pub run: usize,
    pub key: usize,
    pub tenant: usize,
    pub nature: Nature,
    pub message: usize,
    /// What `dedupe` goes by.
    pub value: usize,
    pub results: usize,
}

/// Each plan has only some of these, so that one fault does not excuse what another would show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    Stop,
    Cut,
    /// The broker cannot be reached, perhaps for longer than a lease.
    Unreachable,
    /// The worker runs nothing while time passes.
    Freeze,
    RollingRestart,
    /// A call fails before or after it took effect, in part, or never returns.
    BadCalls,
    Unavailable,
    CannotStart,
    /// The handler crashes on everything for a while.
    Outage,
    HandlerHangs,
    /// Standard SQS delivers a unit that is out already.
    Duplicates,
    StoreDown,
    /// The store takes no more units for a while.
    StoreFull,
    OutputDown,
}

#[derive(Debug)]
pub struct Plan {
    pub scale: Scale,
    pub kind: Kind,
    pub partitions: Option<Layout>,
    pub role: Role,
    pub terms: Terms,
    pub limits: Limits,
    pub letters_lag: Option<Lag>,
    pub workers: usize,
    pub runs: usize,
    pub faults: Vec<Fault>,
    pub batch: BatchLimits,
    pub concurrency: Concurrency,
    pub hold: usize,
    pub ordered: bool,
    pub retry: Retry,
    pub rate: Option<usize>,
    pub grace: Duration,
    /// The longest that a batch takes, in milliseconds.
    pub slowest: u64,
    pub waiting: Waiting,
    pub stages: Stages,
    pub keeps_notes: bool,
    pub units: Vec<Planned>,
    /// Each message's offset, if the feed is a log.
    pub offsets: Vec<u64>,
}

impl Plan {
    pub fn draw(seed: u64) -> Self {
        use {Fault::*, Kind::*};
        let scale = Scale::draw(seed);
        let has_partitions = scale == Scale::Fleet || fastrand::u32(..5) < 2;
        let kind = match has_partitions {
            true => Partitioned,
            false => fastrand::choice([JetStream, Sqs, SqsFifo, AmqpQueue, AmqpStream]).unwrap(),
        };
        let (terms, limits) = kind.terms(scale);
        let mut faults = vec![Kill, Stop, Cut, Unreachable, BadCalls];
        faults.extend([Unavailable, CannotStart, Outage, HandlerHangs]);
        faults.extend((kind == Sqs).then_some(Duplicates));
        let is_fleet = scale == Scale::Fleet;
        let odds = if is_fleet { 10 } else { fastrand::u32(2..=6) };
        faults.retain(|_| one_in(odds));
        let strikes = |_: &Fault| has_partitions && one_in(3);
        faults.extend([Freeze, RollingRestart].into_iter().filter(strikes));
        faults.extend([Kill, Stop, Freeze].into_iter().filter(|_| is_fleet));
        let role = match fastrand::u32(..8) {
            0 | 1 => Role::Daemon,
            // A hundred jobs that each count 256 partitions are slow to simulate.
            _ if is_fleet && !one_in(4) => Role::Daemon,
            2 => Role::Discarding,
            3 if !is_fleet => Role::Staying,
            4 if !has_partitions => Role::Redrive(one_in(3).then(|| fastrand::u64(1..40))),
            _ => Role::Job,
        };
        let is_redrive = matches!(role, Role::Redrive(_));
        // Workers that each hold a unit which stays would wait for one another.
        let most = |many| if role.leaves_units() { 1 } else { many };
        let retry = Retry {
            attempts: fastrand::u32(1..=if is_redrive { 1 } else { 4 }),
            backoff: millis(0..=800),
            max_backoff: Duration::from_secs(3),
        };
        let (runs, least) = (fastrand::usize(1..=most(2)), fastrand::usize(1..=3));
        // Some handlers are slower than the lease.
        let speeds = &[0, 20, 500, 500, 9000][..if is_fleet { 4 } else { 5 }];
        let slowest = *fastrand::choice(speeds).unwrap();
        let has_letters = matches!(role, Role::Job | Role::Daemon);
        let waiting = match is_redrive || one_in(4) {
            true => Waiting::default(),
            false => Waiting::draw(scale, retry.attempts, has_letters),
        };
        let strikes = |_: &Fault| waiting.park.is_some() && one_in(odds);
        faults.extend([StoreDown, StoreFull].into_iter().filter(strikes));
        let mut stages = Stages {
            has_steps: one_in(3) && !matches!(role, Role::Redrive(Some(_))),
            dedupes: waiting.park.is_some() && one_in(3),
            has_output: one_in(3),
            ..Stages::default()
        };
        faults.extend((stages.has_output && one_in(odds)).then_some(OutputDown));
        let size = scale.units(slowest > 500);
        let mut units = units(size, runs, retry.attempts, waiting.has_hot_key);
        // An open breaker that has only poison to probe with stays open. A daemon never gives
        // up by itself, and a key's breaker is still open when the job runs again.
        let opens_breaker = [Unavailable, CannotStart, Outage, HandlerHangs, Duplicates];
        let may_open = waiting.down.is_some() || faults.iter().any(|it| opens_breaker.contains(it));
        let stays_open = role == Role::Daemon || waiting.breaker_by.is_some();
        if may_open && stays_open && waiting.give_up_after.is_none() {
            let poison = units.iter_mut().filter(|it| it.nature == Nature::Poison);
            poison.for_each(|unit| unit.nature = Nature::Rejected);
        }
        let keeps_notes = !is_fleet && one_in(3);
        for _ in (0..2).filter(|_| keeps_notes && has_letters && one_in(3)) {
            (fastrand::choice(&mut units).into_iter()).for_each(|it| it.nature = Nature::Killer);
        }
        stages.apply(&mut units);
        let mut plan = Self {
            scale,
            kind,
            partitions: None,
            role,
            terms,
            limits,
            letters_lag: one_in(3).then_some(scale.sqs_lag()),
            workers: most(scale.workers(has_partitions)),
            runs,
            faults,
            batch: BatchLimits {
                size: fastrand::choice([1, 3, 8, 30]).unwrap(),
                wait: millis(0..=400),
                ..BatchLimits::default()
            },
            concurrency: Concurrency {
                min: least,
                max: least + if one_in(4) { 4 } else { 0 },
            },
            hold: match is_redrive {
                true => 250_000,
                false => fastrand::choice([4, 25, 10_000]).unwrap(),
            },
            ordered: kind == SqsFifo || one_in(if has_partitions { 2 } else { 3 }),
            retry,
            rate: one_in(5).then(|| fastrand::usize(2..=60)),
            grace: millis(0..=10_000),
            slowest,
            waiting,
            stages,
            keeps_notes,
            units,
            offsets: Vec::new(),
        };
        if has_partitions {
            plan.lay_out_partitions();
        }
        plan.offsets = plan.number_messages();
        let may_keep_input_order =
            terms.log && !has_partitions && plan.delivers_in_order() && !is_redrive;
        plan.stages.in_input_order = plan.stages.has_output && may_keep_input_order && one_in(2);
        plan
    }

    /// Whether units belong to the connection, so that a failed call is the end of it.
    pub fn is_bound_to_connection(&self) -> bool {
        matches!(self.kind, Kind::AmqpQueue | Kind::AmqpStream)
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    pub fn has_store(&self) -> bool {
        self.waiting.park.is_some()
    }

    pub fn has_killer(&self) -> bool {
        self.units.iter().any(|unit| unit.nature == Nature::Killer)
    }

    /// Whether the unit is one of those that are down for a while.
    pub fn goes_down(&self, unit: usize) -> bool {
        self.waiting.down.is_some_and(|down| match down.by {
            Some(By::Key) => self.units[unit].key == 0,
            Some(By::Tenant) => self.units[unit].tenant == 0,
            None => unit == self.units.len() / 3,
        })
    }

    /// Whether all other units must be handled while those are down.
    pub fn isolates(&self) -> bool {
        let (waiting, is_unbounded) = (&self.waiting, self.limits.max_out.is_none());
        let has_room = waiting.park.is_some_and(|park| park.units > 100);
        let is_isolated = waiting.down.is_some_and(|down| match down.by {
            Some(by) => has_room && waiting.breaker_by == Some(by),
            // Without `breaker.by`, a `Retry-After` is for everyone, but only for a while.
            None => {
                !self.ordered
                    && is_unbounded
                    && waiting.breaker_by.is_none()
                    && down.symptom != Symptom::Failure
            }
        });
        is_isolated
            && !self.role.leaves_units()
            && !self.stages.in_input_order
            && !self.stages.dedupes
    }

    /// A good unit that is neither down nor, under order, behind one that is not healthy.
    pub fn is_healthy(&self, unit: usize) -> bool {
        let is_ahead =
            |other: &usize| self.ordered && self.units[*other].key == self.units[unit].key;
        let is_well = |unit: usize| self.units[unit].nature.is_good() && !self.goes_down(unit);
        let ahead = if self.keeps_order() {
            unit
        } else {
            self.units.len()
        };
        is_well(unit) && (0..ahead).filter(is_ahead).all(is_well)
    }

    /// Whether a key's units reach the handlers in feed order, as the docs say that they do.
    pub fn keeps_order(&self) -> bool {
        // A redrive with a limit passes over letters, and takes others if they come again.
        self.ordered && !matches!(self.role, Role::Redrive(Some(_))) && self.delivers_in_order()
    }

    /// Whether nothing makes a unit wait or fail, so that only the end of its grace excuses a stop for a repeat.
    pub fn is_calm(&self) -> bool {
        let is_plain = |unit: &Planned| matches!(unit.nature, Nature::Good | Nature::Filtered);
        (self.faults.iter()).all(|it| matches!(it, Fault::Stop | Fault::RollingRestart))
            && self.waiting.down.is_none()
            && self.units.iter().all(is_plain)
    }

    fn delivers_in_order(&self) -> bool {
        use Fault::{BadCalls, Cut, Kill, Unreachable};
        let may_lapse = [Kill, Cut, Unreachable, BadCalls].map(|fault| self.has(fault));
        match self.kind {
            Kind::AmqpStream | Kind::SqsFifo | Kind::Partitioned => true,
            Kind::AmqpQueue => self.workers == 1,
            Kind::JetStream => {
                self.workers == 1 && !may_lapse.contains(&true) && !self.has_killer()
            }
            Kind::Sqs => false,
        }
    }
}

impl Kind {
    fn terms(self, scale: Scale) -> (Terms, Limits) {
        let (mut terms, mut limits) = (Terms::default(), Limits::default());
        if self == Self::Partitioned {
            (terms.log, terms.offsets_by_partition) = (true, one_in(2));
            terms.partitions = scale.partitions() as u32;
            return (terms, limits);
        }
        terms.log = matches!(self, Self::JetStream | Self::AmqpStream);
        terms.own_ids = matches!(self, Self::Sqs | Self::SqsFifo);
        terms.locks_keys = self == Self::SqsFifo;
        terms.lag = match self {
            Self::Sqs | Self::SqsFifo => Some(scale.sqs_lag()),
            Self::AmqpQueue => Some(AMQP_LAG),
            _ => None,
        };
        if !matches!(self, Self::AmqpQueue | Self::AmqpStream) {
            limits.lease = Some(millis(2000..=6000));
            limits.max_delay = Some(Duration::from_secs(3600));
        }
        if !matches!(self, Self::Sqs | Self::SqsFifo) && one_in(3) {
            limits.max_out = Some(fastrand::usize(1..=20));
        }
        (terms, limits)
    }
}

fn units(
    (count, keys): (usize, usize),
    runs: usize,
    attempts: u32,
    has_hot_key: bool,
) -> Vec<Planned> {
    let key = |_| {
        if has_hot_key && !one_in(3) {
            0
        } else {
            fastrand::usize(..keys)
        }
    };
    let (keys, keys_change_tenant): (Vec<_>, _) = ((0..count).map(key).collect(), one_in(4));
    let mut units: Vec<_> = (keys.into_iter().enumerate())
        .map(|(index, key)| Planned {
            run: index * runs / count,
            key,
            tenant: if keys_change_tenant {
                fastrand::usize(..4)
            } else {
                key % 4
            },
            nature: match one_in(12) {
                true => Nature::Flaky(fastrand::u32(..attempts)),
                false => Nature::Good,
            },
            message: index,
            value: index,
            results: 0,
        })
        .collect();
    // Half of the plans can Complete. Ten poison units and nothing else would be an outage.
    if count > 0 && one_in(2) {
        for _ in 0..fastrand::u32(1..=4) {
            let nature =
                fastrand::choice([Nature::Poison, Nature::Rejected, Nature::Unfit]).unwrap();
            units[fastrand::usize(..count)].nature = nature;
        }
    }
    units
}
