//! A breaker for each key that is in trouble. It pauses and probes that key alone.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::breaker::{SUSPECTS, probe_interval};
use crate::backoff::after;

/// Beyond this many keys, those that are failing but not paused are forgotten,
/// as are the paused ones that no unit here waits for.
const MOST_KEYS: usize = 100_000;

/// An open breaker.
#[derive(Clone, Debug)]
pub(super) struct KeyPause {
    pub since: Instant,
    pub reason: String,
    /// A run of plain failures opened it, and not "unavailable".
    pub is_plain: bool,
    /// How many probes have failed.
    pub probes: u32,
    pub next_probe: Instant,
}

struct Open {
    pause: KeyPause,
    /// A success closes it from this batch on, since an earlier one may predate the trouble.
    from_batch: u64,
    is_probing: bool,
    is_scheduled: bool,
    /// The key's lane in the store has this pause too.
    is_stored: bool,
}

#[derive(Default)]
pub(super) struct KeyBreakers {
    first_interval: Duration,
    open: HashMap<u64, Open>,
    /// How many different units of a key have failed since its last success.
    suspects: HashMap<u64, u32>,
    schedule: BinaryHeap<Reverse<(Instant, u64)>>,
}

impl KeyBreakers {
    pub fn new(first_interval: Duration) -> Self {
        Self {
            first_interval,
            ..Self::default()
        }
    }

    /// Whether a success could change anything here.
    pub fn has_any(&self) -> bool {
        !self.open.is_empty() || !self.suspects.is_empty()
    }

    pub fn get(&self, key: u64) -> Option<&KeyPause> {
        self.open.get(&key).map(|open| &open.pause)
    }

    /// Counts a unit's first failure. Returns whether its key should now pause.
    pub fn count_suspect(&mut self, key: u64) -> bool {
        if self.suspects.len() >= MOST_KEYS {
            self.suspects.clear();
        }
        let count = self.suspects.entry(key).or_default();
        *count += 1;
        *count >= SUSPECTS
    }

    /// A pause that begins now.
    pub fn pause(&self, now: Instant, reason: &str, is_plain: bool) -> KeyPause {
        KeyPause {
            since: now,
            reason: reason.to_owned(),
            is_plain,
            probes: 0,
            next_probe: now + probe_interval(self.first_interval, 0),
        }
    }

    /// Opens a key's breaker, and returns whether it was closed. One that is open keeps its count of probes.
    pub fn open(&mut self, key: u64, pause: KeyPause, next_batch: u64) -> bool {
        if let Some(open) = self.open.get_mut(&key) {
            open.pause.probes = open.pause.probes.max(pause.probes);
            return false;
        }
        if self.open.len() >= MOST_KEYS && self.open.len().is_multiple_of(MOST_KEYS / 10) {
            (self.open).retain(|_, open| open.is_scheduled || open.is_probing);
        }
        self.suspects.remove(&key);
        let open = Open {
            pause,
            from_batch: next_batch,
            is_probing: false,
            is_scheduled: false,
            is_stored: false,
        };
        self.open.insert(key, open);
        true
    }

    /// Allows no probe of an open key before this time.
    pub fn not_before(&mut self, key: u64, time: Instant) {
        if let Some(open) = self.open.get_mut(&key) {
            open.pause.next_probe = open.pause.next_probe.max(time);
        }
    }

    /// Returns whether this closed the key's breaker.
    pub fn succeeded(&mut self, key: u64, batch: u64) -> bool {
        self.suspects.remove(&key);
        self.open.get(&key).is_some_and(|it| it.from_batch <= batch) && self.close(key)
    }

    pub fn close(&mut self, key: u64) -> bool {
        self.open.remove(&key).is_some()
    }

    pub fn set_stored(&mut self, key: u64) {
        (self.open.entry(key)).and_modify(|open| open.is_stored = true);
    }

    /// The store has no lane for this key. If it had the pause, then another worker
    /// or an operator has ended that. Returns whether this closed the key's breaker.
    pub fn lane_is_gone(&mut self, key: u64) -> bool {
        self.open.get(&key).is_some_and(|open| open.is_stored) && self.close(key)
    }

    /// The key has a unit to probe with.
    pub fn schedule(&mut self, key: u64) {
        if let Some(open) = self.open.get_mut(&key)
            && !open.is_probing
            && !std::mem::replace(&mut open.is_scheduled, true)
        {
            self.schedule.push(Reverse((open.pause.next_probe, key)));
        }
    }

    /// A key whose probe is due. It is not offered again until it is scheduled.
    pub fn take_due(&mut self, now: Instant) -> Option<u64> {
        while self.deadline()? <= now {
            let Reverse((_, key)) = self.schedule.pop()?;
            let Some(open) = self.open.get_mut(&key).filter(|open| open.is_scheduled) else {
                continue;
            };
            open.is_scheduled = false;
            if open.pause.next_probe <= now {
                return Some(key);
            }
            self.schedule(key);
        }
        None
    }

    pub fn probe_started(&mut self, key: u64) {
        (self.open.entry(key)).and_modify(|open| open.is_probing = true);
    }

    /// A probe ended without a success. With no `failure` the next need not wait.
    pub fn probe_ended(&mut self, now: Instant, key: u64, failure: Option<&str>) {
        let Some(open) = self.open.get_mut(&key).filter(|open| open.is_probing) else {
            return;
        };
        open.is_probing = false;
        if let Some(reason) = failure {
            let pause = &mut open.pause;
            reason.clone_into(&mut pause.reason);
            pause.probes = pause.probes.saturating_add(1);
            let interval = probe_interval(self.first_interval, pause.probes);
            pause.next_probe = pause.next_probe.max(after(now, interval));
        }
        self.schedule(key);
    }

    /// Its probed unit was given up, so the next gets as long again.
    pub fn restart(&mut self, now: Instant, key: u64) {
        if let Some(open) = self.open.get_mut(&key) {
            (open.pause.since, open.pause.probes) = (now, 0);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.schedule.peek().map(|Reverse((due, _))| *due)
    }
}
