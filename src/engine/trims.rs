//! When to apply the feeds' retention policies.

use std::time::{Duration, Instant};

use super::action::Action;
use super::effects::{Effects, Totals};

/// How often retention runs while units flow, and while none do.
const BUSY: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(30);

pub(super) struct TrimSchedule {
    /// When retention last ran, and the flow by then. `None` while it runs.
    last: Option<(Instant, u64)>,
}

impl TrimSchedule {
    /// Retention has just run, or the pipeline has just begun.
    pub fn new(now: Instant, totals: Totals) -> Self {
        let last = Some((now, flow(totals)));
        Self { last }
    }

    pub fn poll(&mut self, now: Instant, out: &mut Effects) {
        if self.deadline(out.totals()).is_some_and(|due| due <= now) {
            self.last = None;
            out.ask(Action::Trim);
        }
    }

    pub fn deadline(&self, totals: Totals) -> Option<Instant> {
        let (at, then) = self.last?;
        Some(at + if flow(totals) == then { IDLE } else { BUSY })
    }
}

/// Grows whenever a unit comes or goes.
fn flow(totals: Totals) -> u64 {
    totals.received + totals.finished()
}
