//! When to look for units that have waited longer than `retry.max_age`.

use std::time::{Duration, Instant};

use super::ledger::{Ledger, Stage};
use crate::backoff::after;

/// A look goes through every held unit, so units that expire one by one share it.
const LEAST_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Ages {
    max_age: Option<Duration>,
    next_look: Option<Instant>,
}

impl Ages {
    pub fn new(max_age: Option<Duration>) -> Self {
        Self {
            max_age,
            next_look: None,
        }
    }

    /// A held unit has been waiting since this time.
    pub fn watch(&mut self, since: Option<Instant>) {
        if let (Some(since), Some(max_age)) = (since, self.max_age) {
            let expiry = after(since, max_age);
            self.next_look = Some(self.next_look.map_or(expiry, |next| next.min(expiry)));
        }
    }

    /// The limit, if it is time to look.
    pub fn take_due(&mut self, now: Instant, ledger: &Ledger) -> Option<Duration> {
        self.next_look.take_if(|due| *due <= now)?;
        let is_over = |stage| {
            use Stage::{Left, Recording, Settling, Storing, Writing};
            matches!(stage, Writing | Storing | Recording | Settling | Left)
        };
        let waiting = ledger.iter().filter(|(_, entry)| !is_over(entry.stage));
        self.watch(waiting.filter_map(|(_, it)| it.waiting_since()).min());
        self.next_look = self.next_look.map(|next| next.max(now + LEAST_INTERVAL));
        self.max_age
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_look
    }

    /// What the dead letter says.
    pub fn reason(max_age: Duration, last_reason: &str) -> String {
        let age = humantime::format_duration(max_age);
        match last_reason {
            "" => format!("it waited for {age}, which is `retry.max_age`"),
            _ => {
                format!("it waited for {age}, which is `retry.max_age`; before that: {last_reason}")
            }
        }
    }
}
