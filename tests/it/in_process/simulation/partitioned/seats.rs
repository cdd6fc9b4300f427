//! The broker's list of live workers. A seat is one worker's place in it, from a join to its end.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::super::world::State;

#[derive(Default)]
pub struct Seats {
    all: Vec<Seat>,
    /// By name. All workers here have one process id, so the worker's number stands in for that.
    live: BTreeMap<(String, usize), usize>,
    /// No lease ends before this.
    next_lapse: Option<Instant>,
    /// A partition's pause counts from here: the last join or leave, or a lease after the last crash.
    steady_from: Option<Instant>,
    changed: Arc<Notify>,
}

pub struct Seat {
    pub worker: usize,
    pub is_gone: bool,
    /// Its connection is lost, so its calls fail, although the broker still counts it.
    pub is_cut: bool,
    /// How many messages the worker has been given, and has not tried to settle.
    pub held: usize,
    expires: Instant,
}

impl Seats {
    pub fn get(&self, seat: usize) -> &Seat {
        &self.all[seat]
    }

    pub fn get_mut(&mut self, seat: usize) -> &mut Seat {
        &mut self.all[seat]
    }

    pub fn live(&self) -> impl Iterator<Item = usize> {
        self.live.values().copied()
    }

    /// How many workers there are, and this one's rank.
    pub fn view(&self, seat: usize) -> (usize, usize) {
        let rank = self.live().take_while(|it| *it != seat).count();
        (self.live.len(), rank)
    }

    pub fn changed(&self) -> Arc<Notify> {
        Arc::clone(&self.changed)
    }

    pub fn next_lapse(&self) -> Option<Instant> {
        self.next_lapse
    }

    pub fn steady_from(&self) -> Option<Instant> {
        self.steady_from
    }

    pub fn unsteady_until(&mut self, time: Instant) {
        self.steady_from = self.steady_from.max(Some(time));
    }
}

impl State {
    /// It takes the place of an earlier seat of this name.
    pub fn take_seat(&mut self, worker: usize, name: &str) -> usize {
        let name = (name.to_owned(), worker);
        if let Some(&earlier) = self.seats.live.get(&name) {
            self.end_seat(earlier);
        }
        let (seat, now) = (self.seats.all.len(), Instant::now());
        self.log(format_args!("worker {worker} joins, in seat {seat}"));
        let (expires, seats) = (now + self.plan.layout().lease, &mut self.seats);
        seats.all.push(Seat {
            worker,
            is_gone: false,
            is_cut: false,
            held: 0,
            expires,
        });
        seats.live.insert(name, seat);
        seats.next_lapse.get_or_insert(expires);
        seats.unsteady_until(now);
        seats.changed.notify_waiters();
        seat
    }

    /// Returns false if the lease has ended.
    pub fn renew_seat(&mut self, seat: usize) -> bool {
        let seat = &mut self.seats.all[seat];
        seat.expires = Instant::now() + self.plan.layout().lease;
        !seat.is_gone
    }

    pub fn end_seat(&mut self, seat: usize) {
        if !std::mem::replace(&mut self.seats.all[seat].is_gone, true) {
            self.log(format_args!("seat {seat} is gone"));
            self.seats.live.retain(|_, it| *it != seat);
            self.seats.changed.notify_waiters();
            self.revoke_partitions(seat);
        }
    }

    pub fn cut_seats(&mut self, worker: usize) {
        for seat in self.seats.all.iter_mut().filter(|it| it.worker == worker) {
            seat.is_cut = true;
        }
        self.seats.changed.notify_waiters();
        self.partitions.wake_readers();
    }

    pub fn end_lapsed_seats(&mut self, now: Instant) {
        if self.seats.next_lapse.is_some_and(|due| due <= now) {
            let has_lapsed = |seat: &usize| self.seats.all[*seat].expires <= now;
            for seat in Vec::from_iter(self.seats.live().filter(has_lapsed)) {
                self.end_seat(seat);
            }
            let seats = &mut self.seats;
            seats.next_lapse = seats.live().map(|seat| seats.all[seat].expires).min();
        }
    }
}
