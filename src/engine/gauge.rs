//! How much room and work a pipeline has, read off its parts. It changes nothing.

use std::time::Instant;

use super::action::Destination;
use super::breaker::Outage;
use super::capacity::Capacity;
use super::crowding::Load;
use super::dispatcher::Dispatcher;
use super::evidence::{Evidence, FAILED_UNITS};
use super::held::Held;
use super::job::Activity;
use super::ledger::{Entry, Stage};
use super::parked::{Demand, Parked, Pressure};
use super::stepping::Stepping;
use super::twins::Twins;
use crate::feed::Credit;

pub(super) struct Gauge<'a> {
    pub capacity: &'a Capacity,
    pub stepping: Option<&'a Stepping>,
    pub held: &'a Held,
    pub dispatcher: &'a Dispatcher,
    pub evidence: &'a Evidence,
    pub parked: Option<&'a Parked>,
    /// The feed is sealed and has nothing more.
    pub is_drained: bool,
}

impl<'a> Gauge<'a> {
    /// How much more to take: what the handlers can start soon, so that workers share a backlog.
    pub fn credit(&self, now: Instant) -> Credit {
        let soon = self.dispatcher.appetite(now, self.capacity.batch_size());
        // Units behind a locked key cannot start, so a handler that is still free needs others.
        let is_starved = (self.may_start() || self.has_no_probe()) && !self.is_held_back(now);
        // Those from the store do not count, so that a key which drains shares the handlers with the feed.
        let stored = self.held.ledger().stored().units;
        let in_lanes = self
            .held
            .waiting()
            .ready()
            .in_lanes()
            .saturating_sub(stored);
        let waiting = self.gathered() + if is_starved { 0 } else { in_lanes };
        let wanted = (soon.max(self.evidence.pipeline().reach())).saturating_sub(waiting);
        let room = self.room();
        Credit {
            units: wanted.min(room.units),
            bytes: room.bytes,
        }
    }

    /// What the store should bring.
    pub fn demand(&self, now: Instant, pressure: Pressure, is_giving_back: bool) -> Demand {
        let batch_size = self.capacity.batch_size();
        let in_handlers = self.running().saturating_mul(batch_size);
        Demand {
            batch_size,
            lanes: (self.dispatcher.appetite(now, batch_size)).saturating_add(in_handlers),
            budget: self.room_for_stored(),
            is_full: self.room().units == 0,
            is_hurried: self.is_drained || self.evidence.pipeline().is_open(),
            pressure,
            is_last: is_giving_back && self.running() == 0,
        }
    }

    pub fn load(&self, now: Instant, has_runnable: bool, handled: u64) -> Load {
        let is_full = self.room().units == 0
            && self.capacity.is_subscribed()
            && !self.evidence.is_outage()
            && !self.held.outgoing().is_failing(Destination::Output)
            && !self.is_held_back(now);
        Load {
            is_full,
            has_idle_handler: is_full && self.may_start() && !has_runnable,
            is_running: self.running() > 0,
            held: self.held.ledger().len(),
            handled,
        }
    }

    /// `has_work` says whether some unit is in the handler, or will be.
    pub fn activity(&self, has_work: bool) -> Activity {
        // These are counted as the feed counts them, and without those that the run does not want.
        let exits = self.held.exits();
        let held = self.held.ledger().len() - exits.splits().parts() - exits.beyond();
        let is_parking = (self.parked).is_some_and(|it| it.is_busy(exits.left() > 0));
        let is_stepping = self.stepping.is_some_and(|it| it.moving() > 0);
        let has_no_room = self.room().units == 0 || self.room_for_stored().units == 0;
        let is_gathering =
            self.held.waiting().ready().in_batch() > 0 || (is_parking && self.screening() > 0);
        if is_gathering && self.may_start() && !self.is_drained {
            Activity::Gathering(held)
        } else if self.held.is_sending() || is_stepping || is_parking || has_work {
            Activity::Busy
        } else if has_no_room && held > 0 {
            Activity::Blocked(held)
        } else {
            Activity::Idle(held + self.parked.map_or(0, Parked::left))
        }
    }

    /// There is no room, and only a batch can make any.
    pub fn is_full(&self) -> bool {
        let outgoing = self.held.outgoing();
        let is_leaving = outgoing.is_settling()
            || outgoing.is_storing()
            || self.held.twins().is_some_and(Twins::is_recording);
        self.room().units == 0 && !is_leaving && self.arriving() == 0
    }

    /// Results fill `hold`, and no batch that could start now would let any of them go.
    pub fn has_too_many_results(&self) -> bool {
        let (outgoing, exits) = (self.held.outgoing(), self.held.exits());
        outgoing.bytes_of_results() >= self.capacity.hold().bytes
            && (outgoing.is_storing() || exits.waits_for_a_busy_unit(self.held.ledger()))
    }

    /// Whether nothing runs, although it could.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.running() == 0 && self.may_start() && !self.is_held_back(now)
    }

    /// Whether some unit may soon show that the handler works.
    pub fn expects_answers(&self) -> bool {
        self.running() > 0 || self.arriving() > 0 || self.held.outgoing().is_storing()
    }

    /// Whether units are on their way through the handler, and there is room to wait for them.
    pub fn expects_acknowledgements(&self) -> bool {
        let is_busy = self.expects_answers() || self.held.waiting().ready().in_batch() > 0;
        is_busy && self.room().units > 0
    }

    /// All that is held.
    pub fn size(&self) -> Credit {
        self.held.ledger().size()
    }

    /// How many of the feed's units would come again, if the subscription were lost now.
    pub fn unfinished(&self) -> usize {
        let is_feeds = |it: &Entry| it.stored.is_none() && it.source.is_none();
        let entries = self.held.ledger().iter().map(|(_, entry)| entry);
        let unsettled = entries.filter(|it| is_feeds(it) && it.stage != Stage::Settling);
        unsettled.count() - self.held.exits().beyond()
    }

    pub fn outage(&self) -> Option<Outage<'a>> {
        (self.evidence).outage(self.held.waiting().is_paused(FAILED_UNITS) || self.running() > 0)
    }

    /// Panics unless each unit is in exactly the part that its stage names.
    pub fn assert_stages(&self) {
        let running = (self.dispatcher.running().units()).map(|(slot, _)| (slot, Stage::Running));
        let stepping = self.stepping.into_iter().flat_map(Stepping::slots);
        let parked = self.parked.into_iter().flat_map(Parked::slots);
        (self.held).assert_stages(running.chain(stepping).chain(parked));
    }

    fn room(&self) -> Credit {
        let ledger = self.held.ledger();
        let (exits, mut held) = (self.held.exits(), ledger.size());
        // Those beyond a run's end are only receipts, and must not keep out an earlier unit that comes late.
        held.units -= exits.beyond();
        (self.capacity).room(held, ledger.stored().units + exits.splits().parts())
    }

    fn room_for_stored(&self) -> Credit {
        let ledger = self.held.ledger();
        self.capacity
            .room_for_stored(ledger.size(), ledger.stored())
    }

    /// How many units wait for the steps, or for the store's word.
    fn arriving(&self) -> usize {
        let checking = self.held.twins().map_or(0, Twins::checking);
        self.stepping.map_or(0, Stepping::moving) + self.screening() + checking
    }

    fn screening(&self) -> usize {
        self.parked.map_or(0, Parked::arrivals)
    }

    fn gathered(&self) -> usize {
        self.arriving() + self.held.waiting().ready().in_batch()
    }

    pub fn running(&self) -> usize {
        self.dispatcher.running().len()
    }

    /// Whether the breaker is open, and all that could test the handler lies behind units that were left.
    fn has_no_probe(&self) -> bool {
        let waiting = self.held.waiting();
        self.evidence.pipeline().is_open()
            && self.held.exits().left() > 0
            && self.running() == 0
            && waiting.ready().heads().next().is_none()
    }

    /// Whether a handler is free and the breaker closed.
    fn may_start(&self) -> bool {
        self.dispatcher.has_free_handler() && !self.evidence.pipeline().is_open()
    }

    fn is_held_back(&self, now: Instant) -> bool {
        self.dispatcher.is_held_back(now, self.evidence)
    }
}
