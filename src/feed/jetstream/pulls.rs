//! Decides what to ask a consumer for, and counts what is still to come. It does no I/O.
//!
//! A delivery does not say which pull it answers, so only the sum is known.

use std::time::Duration;

use tokio::time::Instant;

use super::info::{ConsumerConfig, limit};
use crate::feed::Credit;

/// A pull cannot be taken back. While units flow it is short, so that a stop can wait it out.
pub(super) const BRIEF: Duration = Duration::from_millis(250);
/// An idle feed costs one pull in this time.
const LONG: Duration = Duration::from_secs(10);
/// A worker may have hundreds of idle partitions, and watches their stream instead.
const PATIENT: Duration = Duration::from_secs(300);
/// For a pull that only looks. With `no_wait`, one at `max_ack_pending` would get no answer.
const PROBE: Duration = Duration::from_millis(5);
/// Units count as flowing for this long after the last.
const FLOWING: Duration = Duration::from_secs(2);
/// A pull that is this far past its end without a word was lost.
const GRACE: Duration = Duration::from_secs(5);

/// Half of what the client buffers for a subscription, beyond which it drops messages.
const MAX_UNITS: usize = 32 << 10;
/// The server cuts off a connection that has 64 MB waiting.
const MAX_BYTES: usize = 8 << 20;
/// The subjects count toward a pull's bytes, and not toward `max_payload`.
const ENVELOPE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pull {
    pub id: u64,
    pub units: usize,
    /// Zero sets no limit.
    bytes: usize,
    expires: Duration,
}

impl Pull {
    pub fn request(&self) -> String {
        let (units, bytes, expires) = (self.units, self.bytes, self.expires.as_nanos());
        format!(r#"{{"batch":{units},"max_bytes":{bytes},"expires":{expires}}}"#)
    }
}

pub(super) struct Pulls {
    /// The consumer refuses a pull beyond any of these three.
    max_units: usize,
    max_bytes: usize,
    max_expires: Duration,
    /// The bytes that any one message fits in.
    largest: usize,
    /// Units asked for that have neither come nor been called off.
    awaited: usize,
    /// The size of the larger recent messages.
    size: usize,
    /// The next message is larger than a pull's bytes, and must be asked for alone.
    is_blocked: bool,
    /// The next pull is brief, so that the server's answer to it comes soon.
    is_urgent: bool,
    is_patient: bool,
    flowed: Option<Instant>,
    next_id: u64,
    /// Pulls below this id are no longer counted.
    counted_from: u64,
    /// The pull that ends last, and when.
    last: Option<(u64, Instant)>,
}

impl Pulls {
    pub fn new(config: &ConsumerConfig, max_payload: usize, may_redeliver: bool) -> Self {
        let mut pulls = Self {
            max_units: usize::MAX,
            max_bytes: usize::MAX,
            max_expires: LONG,
            largest: max_payload + ENVELOPE,
            awaited: 0,
            size: 1,
            is_blocked: false,
            is_urgent: false,
            is_patient: false,
            flowed: None,
            next_id: 0,
            counted_from: 0,
            last: None,
        };
        pulls.keep_to(config);
        // The first pull assumes the largest messages in two cases. 2.9 mishandles a redelivery
        // that does not fit a pull's bytes. And where one message may be larger than a pull's
        // usual bytes, only the count keeps a pull within the credit.
        if may_redeliver || pulls.largest > pulls.max_bytes.min(MAX_BYTES) {
            pulls.size = pulls.largest;
        }
        pulls
    }

    /// Takes over the consumer's limits on a pull.
    pub fn keep_to(&mut self, config: &ConsumerConfig) {
        let expires = limit(config.max_expires).map(|nanos| Duration::from_nanos(nanos as u64));
        self.max_units = limit(config.max_batch).unwrap_or(usize::MAX);
        self.max_bytes = limit(config.max_bytes).unwrap_or(usize::MAX);
        self.max_expires = expires.unwrap_or(PATIENT);
    }

    pub fn awaited(&self) -> usize {
        self.awaited
    }

    pub fn is_flowing(&self, now: Instant) -> bool {
        self.flowed.is_some_and(|at| now < at + FLOWING)
    }

    /// When the open pulls will all have ended.
    pub fn ends(&self) -> Option<Instant> {
        self.last.filter(|_| self.awaited > 0).map(|(_, ends)| ends)
    }

    /// When to take them for lost.
    pub fn deadline(&self) -> Option<Instant> {
        self.ends().map(|ends| ends + GRACE)
    }

    /// The pull to send now. One goes out once it would double what is awaited,
    /// which keeps them few and large, and the next is out before the last is used up.
    pub fn next(&self, now: Instant, credit: Credit) -> Option<Pull> {
        let expires = if self.is_patient {
            PATIENT
        } else if self.is_urgent || self.is_flowing(now) {
            BRIEF
        } else {
            LONG
        };
        let pull = self.sized(credit, expires)?;
        (pull.units >= self.awaited.max(1)).then_some(pull)
    }

    /// A pull that ends at once, whatever else is open.
    pub fn probe(&self, credit: Credit) -> Option<Pull> {
        let pull = self.sized(credit, PROBE)?;
        let units = pull.units.max(1);
        Some(Pull { units, ..pull })
    }

    fn sized(&self, credit: Credit, expires: Duration) -> Option<Pull> {
        if credit.units == 0 || credit.bytes == 0 {
            return None;
        }
        let fitting = |bytes: usize| (bytes / self.size).max(1);
        let room = credit.units.min(fitting(credit.bytes)).min(MAX_UNITS);
        // The count should end a pull. The bytes are for units that grow all of a sudden.
        let bytes = (credit.bytes / 2).min(MAX_BYTES).max(self.largest);
        let bytes = bytes.min(self.max_bytes);
        let units = room.saturating_sub(self.awaited);
        let units = units.min(fitting(bytes)).min(self.max_units);
        let (units, bytes) = if self.is_blocked {
            (units.min(1), 0)
        } else if bytes < self.largest {
            (units, 0)
        } else {
            (units, bytes)
        };
        Some(Pull {
            id: self.next_id,
            units,
            bytes,
            expires: expires.min(self.max_expires),
        })
    }

    pub fn sent(&mut self, now: Instant, pull: Pull) {
        let ends = now + pull.expires;
        if self.awaited == 0 || self.last.is_none_or(|(_, last)| last <= ends) {
            self.last = Some((pull.id, ends));
        }
        self.awaited += pull.units;
        self.next_id += 1;
        (self.is_blocked, self.is_urgent) = (false, false);
    }

    /// Counts units that came, of which the largest had `size` bytes.
    pub fn came(&mut self, now: Instant, units: usize, size: usize) {
        if units > 0 {
            self.awaited = self.awaited.saturating_sub(units);
            let before = self.flowed.map_or(1, |_| self.size - self.size / 8);
            self.size = size.max(before);
            self.flowed = Some(now);
        }
    }

    /// The server ended a pull with this many units undelivered.
    pub fn ended(&mut self, id: u64, undelivered: usize) {
        if id >= self.counted_from {
            self.awaited = self.awaited.saturating_sub(undelivered);
        }
    }

    /// A pull ran out of time. After the last, whatever is still counted was lost.
    pub fn expired(&mut self, id: u64) {
        if self.last.is_some_and(|(last, _)| last == id) && id + 1 == self.next_id {
            self.write_off();
        }
    }

    pub fn blocked(&mut self) {
        self.is_blocked = true;
    }

    pub fn make_patient(&mut self) {
        self.is_patient = true;
    }

    pub fn make_next_brief(&mut self) {
        self.is_urgent = true;
    }

    pub fn write_off(&mut self) {
        (self.awaited, self.counted_from, self.last) = (0, self.next_id, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CREDIT: Credit = Credit {
        units: 100,
        bytes: 64 << 20,
    };

    fn send(pulls: &mut Pulls, now: Instant) -> Option<(u64, usize)> {
        let pull = pulls.next(now, CREDIT)?;
        pulls.sent(now, pull);
        Some((pull.id, pull.units))
    }

    #[test]
    fn the_next_pull_goes_out_when_half_of_the_last_has_come() {
        let (mut pulls, now) = (
            Pulls::new(&ConsumerConfig::default(), 1 << 20, false),
            Instant::now(),
        );
        assert_eq!(send(&mut pulls, now), Some((0, 100)));
        pulls.came(now, 49, 256);
        assert_eq!(send(&mut pulls, now), None);
        pulls.came(now, 1, 256);
        assert_eq!(send(&mut pulls, now), Some((1, 50)));
    }

    #[test]
    fn a_lost_pull_is_written_off_when_a_later_one_expires() {
        let (mut pulls, now) = (
            Pulls::new(&ConsumerConfig::default(), 1 << 20, false),
            Instant::now(),
        );
        send(&mut pulls, now);
        pulls.came(now, 60, 256);
        assert_eq!(send(&mut pulls, now + LONG), Some((1, 60)));
        pulls.ended(1, 60);
        pulls.expired(1);
        assert_eq!(send(&mut pulls, now + LONG * 2), Some((2, 100)));
        pulls.ended(0, 40);
        assert_eq!(pulls.awaited(), 100);
    }
}
