//! What moves to the store and from it, in one exchange at a time.
//!
//! Parking is a move: the store commits, and then the feed is acknowledged. A key is parked from
//! its first unsettled unit on, and its later units follow. So under order a lane is always
//! ahead of whatever the feed still has of its key.

mod appends;
mod choice;
mod claims;
mod intake;
mod link;
mod parts;
mod schedule;
mod screening;
mod waits;

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;

pub(super) use choice::Pressure;
pub(super) use parts::{Demand, Parts};

use super::action::Action;
use super::held::Held;
use super::identity::Origins;
use super::ledger::{Entry, Ledger, Slot, Stage, Stored};
use super::notice::Notice;
use super::rules::{OrderBy, Rules};
use crate::backoff::after;
use crate::store::{Append, Changes, Claim, Counts, Key, Reply, Request, Which};
use appends::Appends;
use choice::Choice;
use claims::Claims;
use link::Link;
use schedule::Schedule;
use screening::{Finding, Screening};

/// How long a parked unit waits when it can be neither handled nor dead-lettered.
const LEFT_FOR: Duration = Duration::from_secs(600);

pub(super) struct Parked {
    rules: Arc<Rules>,
    origins: Origins,
    link: Link,
    screening: Screening,
    appends: Appends,
    claims: Claims,
    schedule: Schedule,
    /// How many such units this run has left in the store.
    left: usize,
    is_stopping: bool,
}

impl Parked {
    pub fn new(rules: Arc<Rules>, lease: Duration, rng: &mut fastrand::Rng) -> Self {
        Self {
            rules,
            origins: Origins::default(),
            link: Link::new(lease, rng),
            screening: Screening::default(),
            appends: Appends::default(),
            claims: Claims::default(),
            schedule: Schedule::default(),
            left: 0,
            is_stopping: false,
        }
    }

    /// A subscription has opened or is gone. Either way nothing is held.
    pub fn set_subscription(&mut self, now: Instant, finished: &[Stored], origins: Origins) {
        self.claims.finished(now, finished);
        (self.screening, self.appends) = Default::default();
        self.origins = origins;
        self.claims.forget();
        self.link.units_were_dropped();
    }

    /// A unit has come from the feed. It waits for the store, if that could know it or its key.
    pub fn arrived(&mut self, slot: Slot, held: &mut Held) {
        let has_origin = self.origins.number(&held.ledger()[slot].unit).is_some();
        if !has_origin && self.rules.lanes_by().is_none() {
            return held.admit(slot);
        }
        held.set_stage(&[slot], Stage::Screening);
        self.screening.push(slot);
    }

    /// These keys' breakers have closed.
    pub fn resumed(&mut self, keys: Vec<Key>) {
        if self.counts().is_none_or(|it| it.units > 0) || self.link.is_changing() {
            self.claims.wake(keys);
        }
    }

    /// The exchange has ended, with no reply if it failed. Returns how many arrivals will need no handler here.
    pub fn returned(&mut self, parts: &mut Parts<'_>, reply: Option<Reply>) -> usize {
        let Some(mut reply) = reply else {
            self.failed(parts);
            return 0;
        };
        self.link.answered(parts.now, &reply);
        let sent = self.appends.take_sent(parts.held.ledger());
        for (sent, appended) in sent.into_iter().zip(mem::take(&mut reply.appended)) {
            let refused = intake::appended(parts, &mut self.claims, sent, appended);
            if !refused.is_empty() {
                self.schedule.stick(parts.now);
            }
            self.queue(parts, &refused);
        }
        let fetched = self.claims.answered(mem::take(&mut reply.fetched));
        if !self.link.must_leave() && !self.is_stopping {
            for (claim, fetched) in fetched {
                intake::fetched(parts, &self.rules, &mut self.claims, claim, fetched);
            }
            for claimed in mem::take(&mut reply.claimed) {
                intake::claimed(parts, &self.rules, &mut self.claims, claimed);
            }
        }

        let (mut copies, mut followers) = (Vec::new(), Vec::new());
        for (slot, finding) in (self.screening).answered(&reply, parts.held.ledger(), &self.origins)
        {
            let order = parts.held.ledger()[slot].keys.order;
            match finding {
                Finding::Copy => copies.push(slot),
                _ if self.appends.has_key(order) => followers.push(slot),
                Finding::Lane(end) if !self.claims.admits(end, order != 0) => followers.push(slot),
                Finding::Lane(_) => parts.held.admit(slot),
                Finding::Nothing => intake::admit_unparked(parts, slot),
            }
        }
        parts.held.acknowledge_untaken(&copies);
        self.queue(parts, &followers);
        copies.len() + followers.len()
    }

    fn failed(&mut self, parts: &mut Parts<'_>) {
        self.link.failed(parts.now);
        self.screening.failed();
        self.claims.failed();
        for sent in self.appends.take_sent(parts.held.ledger()) {
            self.queue(parts, &sent.moved);
            self.schedule.stick(parts.now);
        }
    }

    /// Makes an exchange, if one is due.
    pub fn poll(&mut self, parts: &mut Parts<'_>, demand: Demand) {
        let now = parts.now;
        self.claims.finished(now, &parts.held.take_finished());
        // With no order, a unit that is left must not keep the rest of its lane waiting.
        if self.rules.order_by.is_none() && !self.is_stopping {
            for slot in parts.held.take_stored_left() {
                parts.held.failure(slot).delay(now + LEFT_FOR);
                intake::drop_stored(parts, &self.rules, &mut self.claims, slot);
                self.left += 1;
            }
        }
        let needs_fetch = self.claims.review(now, demand.batch_size) && demand.budget.units > 0;
        self.plan_flush(parts, demand);
        if !self.link.may_call(now) {
            return;
        }
        if self.link.must_leave() || self.is_stopping {
            return self.poll_leaving(parts, demand);
        }
        let lanes = (demand.lanes)
            .saturating_sub(self.claims.len().saturating_sub(parts.held.exits().left()));
        let may_claim = self.link.has_due_lanes(now) && lanes.min(demand.budget.units) > 0;
        let must_renew = self.claims.len() > 0 && self.link.should_renew(now);
        let must_change = needs_fetch || may_claim || must_renew || self.link.must_change();

        let mut changes = Changes::default();
        if self.schedule.take_flush(now) {
            self.choose(parts);
            changes.appends = self.send(parts);
            self.claims.review(now, demand.batch_size);
        } else if !must_change {
            return self.exchange(parts, None, demand);
        }
        if !must_change && changes.appends.is_empty() && !self.claims.has_news() {
            return self.exchange(parts, None, demand);
        }
        let skipped = self.appends.leased_keys();
        (self.claims).tell(
            now,
            &mut changes,
            (demand.batch_size, demand.budget.units),
            &skipped,
        );
        changes.budget = demand.budget;
        changes.claim = may_claim.then_some(Claim {
            which: Which::Due,
            lanes,
            units: demand.batch_size,
        });
        self.exchange(parts, Some(changes), demand);
    }

    /// For a stop: takes the units that have not been sent.
    pub fn wind_down(&mut self, ledger: &Ledger) -> Vec<Slot> {
        self.is_stopping = true;
        (self
            .screening
            .drain()
            .chain(self.appends.take_queue(ledger)))
        .collect()
    }

    /// For a stop: parks the units that have a count or a time to keep, and lets those
    /// from the store stay there. It takes them from `slots`, which are in feed order.
    pub fn keep_at_stop(&mut self, parts: &mut Parts<'_>, slots: &mut Vec<Slot>) {
        let (ledger, link) = (parts.held.ledger(), &self.link);
        let may_park = self.has_room() && !link.is_failing() && !parts.evidence.is_outage();
        let kept = match may_park {
            true => choice::take_for_stop(parts.now, (ledger, parts.evidence), slots),
            false => Vec::new(),
        };
        let stored: Vec<_> = slots
            .extract_if(.., |it| ledger[*it].stored.is_some())
            .collect();
        match link.may_call(parts.now) && !link.must_leave() {
            true => self.queue(parts, &kept),
            false => kept.iter().for_each(|slot| parts.held.leave(*slot)),
        }
        for slot in stored {
            intake::drop_stored(parts, &self.rules, &mut self.claims, slot);
        }
    }

    /// For a handover: takes these of the units that wait to be screened, or to be appended to a store that will not have them.
    pub fn take_for_handover(
        &mut self,
        ledger: &Ledger,
        is_taken: impl Fn(&Entry) -> bool,
    ) -> Vec<Slot> {
        let mut slots = self.screening.extract(|slot| is_taken(&ledger[slot]));
        if !self.takes_appends() && !self.is_appending() {
            for slot in self.appends.take_queue(ledger) {
                match is_taken(&ledger[slot]) {
                    true => slots.push(slot),
                    false => self.appends.push(slot, &ledger[slot]),
                }
            }
        }
        slots
    }

    /// Parks those of `slots` that have a count or a time to keep, for their partition's next owner.
    pub fn keep_at_handover(&mut self, parts: &mut Parts<'_>, slots: &mut Vec<Slot>) {
        if self.takes_appends() && !parts.evidence.is_outage() {
            let kept =
                choice::take_for_stop(parts.now, (parts.held.ledger(), parts.evidence), slots);
            self.queue(parts, &kept);
        }
    }

    /// Whether some unit of this one's key is on its way to the store.
    pub fn is_parking(&self, entry: &Entry) -> bool {
        self.appends.has_key(entry.keys.order)
    }

    /// Whether the store's answer will decide where some units go.
    pub fn is_appending(&self) -> bool {
        self.appends.is_sending()
    }

    pub fn left(&self) -> usize {
        self.left
    }

    /// How many units wait to be screened.
    pub fn arrivals(&self) -> usize {
        self.screening.len()
    }

    /// Whether something will move with no further event. Behind a unit that is left, queued ones may not.
    pub fn is_busy(&self, has_left: bool) -> bool {
        let is_queued = (self.appends.queued() > 0 || self.is_appending()) && !has_left;
        let is_screening = self.screening.len() > 0 && (self.has_room() || !has_left);
        is_queued || is_screening || self.claims.is_telling()
    }

    /// Whether a stop need not wait for the store. Lanes come free by themselves if it is down.
    pub fn is_stopped(&self) -> bool {
        let has_lanes = self.link.may_have_lanes() || self.link.is_changing();
        !self.claims.is_telling() && (!has_lanes || self.link.is_failing())
    }

    /// Whether a unit with a long delay would be parked.
    pub fn has_room(&self) -> bool {
        let (units, bytes) = self.room();
        units > 0 && bytes > 0
    }

    /// Whether the store, though it may answer, has been refusing to take units.
    pub fn are_appends_failing(&self) -> bool {
        self.link.are_appends_failing()
    }

    pub fn counts(&self) -> Option<Counts> {
        self.link.counts()
    }

    pub fn deadlines(&self, ledger: &Ledger) -> impl Iterator<Item = Option<Instant>> {
        let own = [self.schedule.deadline(), self.screen_at(ledger)];
        own.into_iter()
            .chain(self.link.deadlines(self.claims.len() > 0))
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, Stage)> {
        let screening = self.screening.slots().map(|slot| (slot, Stage::Screening));
        screening.chain(self.appends.slots().map(|slot| (slot, Stage::Parking)))
    }

    fn takes_appends(&self) -> bool {
        let is_failing = self.link.is_failing() || self.link.are_appends_failing();
        self.has_room() && !is_failing && !self.schedule.is_stuck()
    }

    fn room(&self) -> (u64, u64) {
        let (park, counts) = (self.rules.park, self.counts().unwrap_or_default());
        (
            park.units.saturating_sub(counts.units),
            park.bytes.saturating_sub(counts.bytes),
        )
    }

    /// Arrivals wait as they would for their batch, so the store is read about once a batch.
    fn screen_at(&self, ledger: &Ledger) -> Option<Instant> {
        Some(after(self.screening.oldest(ledger)?, self.rules.batch.wait))
    }

    fn queue(&mut self, parts: &mut Parts<'_>, slots: &[Slot]) {
        parts.held.set_stage(slots, Stage::Parking);
        for slot in slots {
            self.appends.push(*slot, &parts.held.ledger()[*slot]);
        }
    }

    fn plan_flush(&mut self, parts: &mut Parts<'_>, demand: Demand) {
        let (now, queued) = (parts.now, self.appends.queued());
        if demand.pressure > Pressure::None
            && self.rules.order_by != Some(OrderBy::Feed)
            && self.has_room()
            && parts.evidence.allows_parking(now)
        {
            self.schedule.press(now, demand.pressure);
        }
        if queued > 0 {
            let is_urgent = demand.is_full || self.rules.batch.wait.is_zero();
            self.schedule
                .units_wait(now, is_urgent, (queued, self.rules.hold().units));
        }
        if parts.held.waiting_mut().0.take_new_wait() || self.claims.has_news() {
            self.schedule.gather(now);
        }
    }

    /// Takes what should not wait in memory: to the queue, or back to its lane.
    fn choose(&mut self, parts: &mut Parts<'_>) {
        let (now, has_room) = (parts.now, self.has_room());
        if self.schedule.take_unstuck(now) && (!has_room || self.link.are_appends_failing()) {
            // Their lanes may be gone by now, and then they need no room.
            let slots = self.appends.take_queue(parts.held.ledger());
            parts.held.set_stage(&slots, Stage::Screening);
            self.screening.put_back(&slots);
        }
        let may_park = has_room && parts.evidence.allows_parking(now);
        if !may_park && parts.held.waiting().has_waits() {
            self.schedule.look_again(now);
        }
        let pressure = Some(self.schedule.take_pressure(now)).filter(|_| may_park);
        let (ledger, following) = (
            parts.held.ledger(),
            self.appends.keys().filter(|_| has_room),
        );
        let choice = Choice::new(
            now,
            (ledger, parts.evidence),
            &self.rules,
            pressure,
            following,
        );
        if !ledger.iter().any(|(_, entry)| choice.has(entry)) {
            return;
        }
        for slot in parts.held.take_waiting(|entry| choice.has(entry)) {
            parts.held.unlock_key(slot);
            match parts.held.ledger()[slot].stored {
                Some(_) => intake::drop_stored(parts, &self.rules, &mut self.claims, slot),
                None => self.queue(parts, &[slot]),
            }
        }
    }

    fn send(&mut self, parts: &mut Parts<'_>) -> Vec<Append> {
        if self.schedule.is_stuck() {
            return Vec::new();
        }
        let room = self.room();
        let appends = (self.appends).send(parts, (&self.rules, &self.origins), room);
        if self.appends.queued() > 0 {
            self.schedule.stick(parts.now);
        }
        let is_full =
            self.appends.queued() > 0 || (parts.held.waiting().has_waits() && !self.has_room());
        if is_full && self.rules.park.units > 0 && self.schedule.take_reminder(parts.now) {
            parts.out.log(Notice::ParkFull(self.rules.park));
        }
        appends
    }

    /// Tells the store what is left to tell, and then gives up every lane.
    fn poll_leaving(&mut self, parts: &mut Parts<'_>, demand: Demand) {
        let (now, link) = (parts.now, &self.link);
        let is_last = demand.is_last && parts.held.ledger().stored().units == 0;
        let mut changes = Changes {
            leaves: link.may_have_lanes() && (link.must_leave() || is_last),
            ..Changes::default()
        };
        let must_renew = self.claims.len() > 0 && link.should_renew(now);
        if self.appends.queued() > 0 && !link.must_leave() {
            let room = (u64::MAX, u64::MAX);
            changes.appends = (self.appends).send(parts, (&self.rules, &self.origins), room);
        }
        if changes.leaves || must_renew || self.is_appending() || self.claims.has_news() {
            (self.claims).tell(
                now,
                &mut changes,
                (demand.batch_size, 0),
                &HashSet::default(),
            );
            self.exchange(parts, Some(changes), demand);
        }
    }

    /// Makes the exchange, if there are changes or it is time to read.
    fn exchange(&mut self, parts: &mut Parts<'_>, changes: Option<Changes>, demand: Demand) {
        let (now, ledger) = (parts.now, parts.held.ledger());
        let in_batch = self.screening.len() + parts.held.waiting().ready().in_batch();
        let fills_batch = in_batch >= demand.batch_size || demand.is_full || demand.is_hurried;
        let should_screen = self
            .screen_at(ledger)
            .is_some_and(|due| due <= now || fills_batch);
        if changes.is_none() && !should_screen && !self.link.should_look(now) {
            return;
        }
        let mut request = Request {
            changes,
            ..Request::default()
        };
        if !request
            .changes
            .as_ref()
            .is_some_and(|changes| changes.leaves)
        {
            let has_lanes = self.is_appending() || self.counts().is_none_or(|it| it.keys > 0);
            request.screen = (self.screening).ask(ledger, &self.origins, &self.rules, has_lanes);
        }
        self.link.begin(now, request.changes.as_mut());
        parts.out.ask(Action::Exchange(Box::new(request)));
    }
}
