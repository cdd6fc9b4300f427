//! Which other workers are alive, by the notices that one worker has heard. It does no I/O.
//!
//! A worker hears its own beats too, and drops a silent peer only when one of those comes back.
//! So an alarm, which silences them all, changes no roster.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// All answer a hello. One that has not by this time is dropped, since the newcomer does not count it either.
const ROLL_CALL: Duration = Duration::from_secs(2);
/// An answer to a hello may overtake the hello by this much.
const OVERTAKING: Duration = Duration::from_millis(250);

struct Peer {
    heard: Instant,
    deadline: Instant,
}

pub(super) struct Peers {
    others: BTreeMap<String, Peer>,
    /// The time between this worker's beats.
    interval: Duration,
    last_echo: Instant,
}

impl Peers {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self {
            others: BTreeMap::new(),
            interval,
            last_echo: now,
        }
    }

    /// How many workers there are with `own`, and how many sort before it.
    pub fn count_and_rank(&self, own: &str) -> (usize, usize) {
        let before = self.others.keys().take_while(|name| name.as_str() < own);
        (self.others.len() + 1, before.count())
    }

    /// When a beat of this worker would next drop a peer.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.others.values().map(|peer| peer.deadline).min()
    }

    pub fn heard(&mut self, worker: String, lease: Duration, now: Instant) {
        let (heard, deadline) = (now, now + lease);
        self.others.insert(worker, Peer { heard, deadline });
    }

    pub fn left(&mut self, worker: &str) {
        self.others.remove(worker);
    }

    /// Someone has said hello.
    pub fn roll_call(&mut self, now: Instant) {
        for peer in self.others.values_mut() {
            if now > peer.heard + OVERTAKING {
                peer.deadline = peer.deadline.min(now + ROLL_CALL);
            }
        }
    }

    /// A notice of this worker's has come back, and so has all that the broker had before it was `sent`.
    pub fn echoed(&mut self, sent: Instant, now: Instant) {
        let (grace, last) = (
            2 * self.interval,
            std::mem::replace(&mut self.last_echo, now),
        );
        if now > last + grace {
            for peer in self.others.values_mut() {
                peer.deadline = peer.deadline.max(now + grace);
            }
        }
        self.others.retain(|_, peer| peer.deadline > sent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(40);

    /// Worker `b` with the peers `a` and `c`, and a clock in seconds.
    fn three() -> (Peers, impl Fn(u64) -> Instant) {
        let began = Instant::now();
        let mut peers = Peers::new(LEASE / 4, began);
        for name in ["a", "c"] {
            peers.heard(name.into(), LEASE, began);
        }
        (peers, move |seconds| began + Duration::from_secs(seconds))
    }

    #[test]
    fn a_silent_peer_is_dropped_by_the_first_beat_sent_after_its_lease() {
        let (mut peers, at) = three();
        peers.heard("c".into(), LEASE, at(5));
        for (sent, back) in [(10, 10), (20, 20), (30, 30), (39, 41)] {
            peers.echoed(at(sent), at(back));
        }
        assert_eq!(peers.count_and_rank("b"), (3, 1));
        peers.echoed(at(41), at(41));
        assert_eq!(peers.count_and_rank("b"), (2, 0));
    }

    #[test]
    fn after_an_alarm_the_peers_get_time_to_be_heard() {
        let (mut peers, at) = three();
        peers.echoed(at(600), at(600));
        peers.heard("a".into(), LEASE, at(605));
        peers.echoed(at(610), at(610));
        assert_eq!(peers.count_and_rank("b"), (3, 1));
        peers.echoed(at(620), at(620));
        assert_eq!(peers.count_and_rank("b"), (2, 1));
    }

    #[test]
    fn a_peer_that_does_not_answer_a_hello_is_dropped_early() {
        let (mut peers, at) = three();
        peers.roll_call(at(1));
        peers.heard("a".into(), LEASE, at(1));
        assert_eq!(peers.next_deadline(), Some(at(3)));
        peers.echoed(at(3), at(3));
        assert_eq!(peers.count_and_rank("b"), (2, 1));
    }
}
