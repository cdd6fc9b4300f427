//! All that the simulation's parts share.

use std::fmt::Arguments;
use std::sync::{Arc, Mutex, MutexGuard};

use feedmill::CancellationToken;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Story;
use super::broker::Broker;
use super::partitioned::{Partitions, Seats};
use super::plan::{Fault, Plan};
use super::process::Process;
use super::promises::Record;
use crate::support::Records;

pub struct World {
    pub plan: Arc<Plan>,
    /// Wakes the readers.
    pub changed: Notify,
    state: Mutex<State>,
}

pub struct State {
    pub plan: Arc<Plan>,
    pub broker: Broker,
    pub partitions: Partitions,
    pub seats: Seats,
    /// The partitions were seen to be shared evenly, with every unit settled.
    pub is_shared_evenly: bool,
    pub(crate) store: Records,
    pub store_fault: Option<(Fault, Instant)>,
    pub output_down_until: Option<Instant>,
    /// When the units that were down came back.
    pub recovered_at: Option<Instant>,
    /// What has happened to each unit, whatever the broker believes.
    pub records: Vec<Record>,
    /// Every worker that ever started.
    pub processes: Vec<Process>,
    /// What the handlers do to every batch, and until when.
    pub outage: Option<(Fault, Instant)>,
    pub calm_at: Instant,
    broken: Option<String>,
    /// A run ends with its first broken promise.
    pub is_broken: CancellationToken,
    trace: Option<Vec<String>>,
}

impl World {
    pub fn new(plan: Plan, traced: bool) -> Arc<Self> {
        let plan = Arc::new(plan);
        let state = State {
            plan: Arc::clone(&plan),
            broker: Broker::default(),
            partitions: Partitions::new(plan.terms.partitions as usize),
            seats: Seats::default(),
            is_shared_evenly: false,
            store: Records::default(),
            store_fault: None,
            output_down_until: None,
            recovered_at: plan.waiting.down.is_none().then(Instant::now),
            records: plan.units.iter().map(Record::new).collect(),
            processes: Vec::new(),
            outage: None,
            calm_at: Instant::now() + plan.scale.storm(),
            broken: None,
            is_broken: CancellationToken::new(),
            trace: traced.then(|| vec![format!("{plan:?}")]),
        };
        Arc::new(Self {
            plan,
            changed: Notify::new(),
            state: Mutex::new(state),
        })
    }

    /// The state, brought up to the present.
    pub fn now(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap();
        let now = Instant::now();
        if self.plan.partitions.is_some() {
            state.store_due_progress(now);
            state.end_lapsed_seats(now);
        } else {
            state.catch_up(now);
        }
        state
    }

    /// Changes the state in a way that readers may care about.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.now());
        self.changed.notify_waiters();
        result
    }

    pub fn story(&self) -> Story {
        let mut state = self.now();
        Story {
            broken: state.broken.take(),
            trace: state.trace.take().unwrap_or_default(),
        }
    }
}

impl State {
    /// Whether this fault can strike now.
    pub fn suffers(&self, fault: Fault) -> bool {
        self.plan.has(fault) && Instant::now() < self.calm_at
    }

    pub fn log(&mut self, line: Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            let seconds = (Instant::now() - (self.calm_at - self.plan.scale.storm())).as_secs_f64();
            trace.push(format!("{seconds:8.3} {line}"));
        }
    }

    /// Records the first broken promise. A panic would not do: the pipeline catches those.
    pub fn require(&mut self, holds: bool, otherwise: Arguments<'_>) {
        if !holds && self.broken.is_none() {
            self.log(format_args!("BROKEN: {otherwise}"));
            self.broken = Some(otherwise.to_string());
            self.is_broken.cancel();
        }
    }
}
