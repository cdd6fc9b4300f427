//! One model for every broker: the plan's terms and limits say which it is.
//! To a broker a unit is a whole message, whatever the steps make of it.

use std::collections::BTreeMap;
use std::time::Duration;

use feedmill::feed::{Lag, Settlement};
use feedmill::{Depth, StreamPosition, Ticket};
use tokio::time::Instant;

use super::chance::{millis, one_in};
use super::plan::{Fault, Kind};
use super::world::State;

/// How long a stream's settlements wait for their checkpoint.
pub const CHECKPOINT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Broker {
    /// The units published so far, by number.
    entries: Vec<Entry>,
    pub sessions: Vec<Session>,
    pub marker: Option<usize>,
    /// When each dead letter was stored.
    pub letters: Vec<Instant>,
    /// No lease ends before this.
    next_lapse: Option<Instant>,
}

struct Entry {
    published: Instant,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Due(Instant),
    Out(Lease),
    Settled(Instant),
}

#[derive(Clone, Copy, PartialEq)]
struct Lease {
    session: usize,
    tag: u64,
    since: Instant,
}

#[derive(Default)]
pub struct Session {
    pub worker: usize,
    pub closed: bool,
    /// The unit behind each tag. Tags start again in every session, as on AMQP.
    tags: Vec<usize>,
    position: StreamPosition,
    tickets: BTreeMap<usize, Ticket>,
    /// Settled on a stream, but not yet in a checkpoint.
    unstored: Vec<usize>,
    checkpoint_due: Option<Instant>,
}

impl Broker {
    pub fn published_at(&self, unit: usize) -> Instant {
        self.entries[unit].published
    }

    pub fn published(&self) -> usize {
        self.entries.len()
    }

    pub fn is_settled(&self, unit: usize) -> bool {
        let place = self.entries.get(unit).map(|entry| entry.place);
        matches!(place, Some(Place::Settled(_)))
    }

    fn leases(&self) -> impl Iterator<Item = (usize, Lease)> {
        let entries = self.entries.iter().enumerate();
        entries.filter_map(|(unit, entry)| match entry.place {
            Place::Out(lease) => Some((unit, lease)),
            _ => None,
        })
    }
}

/// The moment that a count describes. A window outlasts the lag of the feed and of its letters.
pub fn counted_at(lag: Option<Lag>) -> Instant {
    let most = lag.map_or(0, |lag| lag.window.as_millis() as u64 / 3);
    Instant::now() - millis(0..=most)
}

impl State {
    pub fn publish(&mut self) {
        let (message, published) = (self.broker.published(), Instant::now());
        let place = Place::Due(published);
        self.broker.entries.push(Entry { published, place });
        if self.plan.partitions.is_some() {
            (self.partitions).publish(self.plan.partition_of(message), message);
        }
    }

    /// Ends the leases that have run out, and writes the checkpoints that are due.
    pub fn catch_up(&mut self, now: Instant) {
        if let Some(length) = self.plan.limits.lease
            && self.broker.next_lapse <= Some(now)
        {
            self.take_back(|lease| lease.since + length <= now);
            let leases = self.broker.leases().map(|(_, lease)| lease.since);
            self.broker.next_lapse = Some(leases.fold(now, Ord::min) + length);
        }
        // A stream has one session at a time.
        let newest = self.broker.sessions.last();
        if newest.is_some_and(|session| session.checkpoint_due.is_some_and(|due| due <= now)) {
            self.checkpoint(self.broker.sessions.len() - 1);
        }
    }

    /// When a reader that got nothing should look again, if nothing else happens.
    pub fn next_change(&self) -> Option<Instant> {
        let times = self.broker.entries.iter().map(|entry| match entry.place {
            Place::Due(at) => Some(at),
            Place::Out(lease) => Some(lease.since + self.plan.limits.lease?),
            Place::Settled(_) => None,
        });
        // A checkpoint makes room under the broker's limit on units out.
        let checkpoints = self.broker.sessions.iter().map(|it| it.checkpoint_due);
        let (times, now) = (times.chain(checkpoints), Instant::now());
        times.flatten().filter(|at| *at > now).min()
    }

    /// `None` while another worker is a stream's active one.
    pub fn open_session(&mut self, worker: usize) -> Option<usize> {
        let sessions = &mut self.broker.sessions;
        if self.plan.kind == Kind::AmqpStream && sessions.iter().any(|other| !other.closed) {
            return None;
        }
        sessions.push(Session {
            worker,
            ..Session::default()
        });
        Some(sessions.len() - 1)
    }

    /// Where there are leases, the session's units stay hidden until those run out.
    pub fn end_session(&mut self, session: usize) {
        let ended = &mut self.broker.sessions[session];
        (ended.closed, ended.checkpoint_due) = (true, None);
        if self.plan.limits.lease.is_none() {
            self.take_back(|lease| lease.session == session);
        }
    }

    pub fn cut(&mut self, worker: usize) {
        self.log(format_args!("worker {worker} loses its connection"));
        self.processes[worker].trouble(Duration::ZERO);
        self.cut_seats(worker);
        for session in 0..self.broker.sessions.len() {
            if self.broker.sessions[session].worker == worker {
                self.end_session(session);
            }
        }
    }

    /// Delivers at most so many units, each with its tag.
    pub fn deliver(&mut self, session: usize, most: usize) -> Vec<(usize, u64)> {
        let (now, plan) = (Instant::now(), self.plan.clone());
        let out: Vec<_> = self.broker.leases().map(|(unit, _)| unit).collect();
        let key = |unit: usize| plan.units[plan.stages.messages[unit].start].key;
        let is_locked = |unit: usize| {
            let shares_key = |other: &usize| key(*other) == key(unit);
            plan.terms.locks_keys && out.iter().any(shares_key)
        };
        let is_due = |unit: &usize| match self.broker.entries[*unit].place {
            Place::Due(at) => at <= now && !is_locked(*unit),
            _ => false,
        };
        let mut units: Vec<_> = (0..self.broker.entries.len()).filter(is_due).collect();
        if self.suffers(Fault::Duplicates) && one_in(6) {
            units.extend(fastrand::choice(&out));
        }
        if plan.kind == Kind::Sqs {
            fastrand::shuffle(&mut units);
        }
        let room = plan.limits.max_out.unwrap_or(usize::MAX) - out.len();
        units.truncate(most.min(room).min(fastrand::usize(1..=20)));

        let lease = |unit: usize| {
            for part in plan.stages.messages[unit].clone() {
                self.records[part].excuses += u32::from(out.contains(&unit));
            }
            let reader = &mut self.broker.sessions[session];
            let (tag, since) = (reader.tags.len() as u64, now);
            reader.tags.push(unit);
            if plan.kind == Kind::AmqpStream {
                let ticket = reader.position.track(unit as u64);
                reader.tickets.insert(unit, ticket);
            }
            self.broker.entries[unit].place = Place::Out(Lease {
                session,
                tag,
                since,
            });
            (unit, tag)
        };
        units.into_iter().map(lease).collect()
    }

    /// Returns false if the broker refuses the tag, since its lease has ended.
    pub fn settle(&mut self, session: usize, tag: u64, how: &Settlement) -> bool {
        let (unit, is_current) = self.look_up(session, tag);
        self.log(format_args!("session {session}: {how:?} unit {unit}"));
        self.note_settlement(self.broker.sessions[session].worker, unit, how);
        let reader = &mut self.broker.sessions[session];
        match (how, self.plan.kind) {
            (Settlement::GiveBack(_), Kind::AmqpStream) => drop(reader.tickets.remove(&unit)),
            (Settlement::GiveBack(_), _) if !is_current => return false,
            (Settlement::GiveBack(delay), _) => {
                self.broker.entries[unit].place = Place::Due(Instant::now() + *delay);
            }
            (_, Kind::AmqpStream) => {
                if let Some(ticket) = reader.tickets.get(&unit) {
                    reader.position.settle(*ticket);
                }
                reader.unstored.push(unit);
                let due = Instant::now() + CHECKPOINT;
                reader.checkpoint_due.get_or_insert(due);
            }
            // SQS accepts an old receipt, and may do nothing.
            (_, Kind::Sqs | Kind::SqsFifo) if !is_current && one_in(2) => {}
            _ => self.forget(unit),
        }
        true
    }

    /// Returns false if the lease has ended.
    pub fn renew(&mut self, session: usize, tag: u64) -> bool {
        let (unit, is_current) = self.look_up(session, tag);
        if let (Place::Out(lease), true) = (&mut self.broker.entries[unit].place, is_current) {
            lease.since = Instant::now();
        }
        is_current
    }

    /// A clean end: a stream stores its position, and offers again what was given back.
    pub fn close_session(&mut self, session: usize) {
        if self.plan.kind == Kind::AmqpStream {
            self.checkpoint(session);
            let reader = &self.broker.sessions[session];
            for &unit in &reader.tags {
                if !reader.tickets.contains_key(&unit) && !self.broker.is_settled(unit) {
                    self.broker.entries[unit].place = Place::Due(Instant::now());
                }
            }
        }
        self.end_session(session);
    }

    pub fn depth(&self) -> Depth {
        let at = counted_at(self.plan.terms.lag);
        let mut depth = Depth::new("feed", self.plan.terms.lag.is_some());
        for entry in self.broker.entries.iter().filter(|e| e.published <= at) {
            match entry.place {
                Place::Settled(settled) if settled <= at => {}
                Place::Settled(_) | Place::Out(_) => depth.in_flight += 1,
                Place::Due(due) if due > Instant::now() => depth.delayed += 1,
                Place::Due(_) => depth.visible += 1,
            }
        }
        let unsettled = (0..).find(|unit| !self.broker.is_settled(*unit));
        depth.position = unsettled
            .filter(|_| self.plan.terms.log)
            .map(|it| it as u64);
        depth
    }

    /// A tag's unit, and whether that delivery is the one that is out.
    fn look_up(&self, session: usize, tag: u64) -> (usize, bool) {
        let unit = self.broker.sessions[session].tags[tag as usize];
        let place = self.broker.entries[unit].place;
        let is_it = |lease: Lease| (lease.session, lease.tag) == (session, tag);
        (unit, matches!(place, Place::Out(lease) if is_it(lease)))
    }

    fn checkpoint(&mut self, session: usize) {
        let reader = &mut self.broker.sessions[session];
        reader.checkpoint_due = None;
        let passed = 0..reader.position.position().unwrap_or(0) as usize;
        for unit in passed.chain(std::mem::take(&mut reader.unstored)) {
            self.forget(unit);
        }
    }

    pub fn forget(&mut self, unit: usize) {
        if !self.broker.is_settled(unit) {
            for part in self.plan.stages.messages[unit].clone() {
                self.check_nothing_is_lost(part);
            }
            self.broker.entries[unit].place = Place::Settled(Instant::now());
        }
    }

    /// A worker has had the message since then, and it will be delivered again.
    pub fn take_message_back(&mut self, worker: usize, unit: usize, since: Instant) {
        self.log(format_args!("the broker takes unit {unit} back"));
        for part in self.plan.stages.messages[unit].clone() {
            self.check_lease_was_kept(worker, part, since);
        }
    }

    fn take_back(&mut self, is_over: impl Fn(&Lease) -> bool) {
        let over: Vec<_> = self.broker.leases().filter(|(_, l)| is_over(l)).collect();
        for (unit, lease) in over {
            let worker = self.broker.sessions[lease.session].worker;
            self.take_message_back(worker, unit, lease.since);
            self.broker.entries[unit].place = Place::Due(Instant::now());
        }
    }
}
