//! The partitions as their broker has them. A tenure is one worker's time as the owner of one.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use feedmill::Depth;
use feedmill::feed::Settlement;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::super::broker::CHECKPOINT;
use super::super::world::State;
use super::layout::Progress;

const GIVE_BACK: Settlement = Settlement::GiveBack(Duration::ZERO);

pub struct Partitions {
    all: Vec<Partition>,
    tenures: usize,
    /// When a partition's settlements are next stored, earliest first.
    checkpoints: VecDeque<(Instant, usize)>,
}

#[derive(Default)]
struct Partition {
    messages: Vec<usize>,
    /// The messages that are not settled for good, oldest first.
    unsettled: VecDeque<usize>,
    tenure: Option<Tenure>,
    /// A seat that dropped it without closing it, and until when that keeps the others out.
    lingering: Option<(usize, Instant)>,
    /// The last worker to lose it, and when.
    former: Option<(usize, Instant)>,
    /// When its owner dropped the reader, which begins a handover.
    unread_since: Option<Instant>,
    has_checkpoint_due: bool,
    changed: Arc<Notify>,
}

struct Tenure {
    number: usize,
    seat: usize,
    /// No message below this comes to its reader any more.
    next: usize,
    /// What it was given, and when, until the settlement is stored.
    out: BTreeMap<usize, (Instant, Progressed)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Progressed {
    Held,
    GivenBack,
    Settled,
}

impl Partitions {
    pub fn new(count: usize) -> Self {
        Self {
            all: (0..count).map(|_| Partition::default()).collect(),
            tenures: 0,
            checkpoints: VecDeque::new(),
        }
    }

    pub fn publish(&mut self, partition: usize, message: usize) {
        let partition = &mut self.all[partition];
        partition.messages.push(message);
        partition.unsettled.push_back(message);
        partition.changed.notify_waiters();
    }

    pub fn changed(&self, partition: usize) -> Arc<Notify> {
        Arc::clone(&self.all[partition].changed)
    }

    pub fn wake_readers(&self) {
        self.all.iter().for_each(|it| it.changed.notify_waiters());
    }

    /// The seat that has it.
    pub fn owner(&self, partition: usize) -> Option<usize> {
        Some(self.all[partition].tenure.as_ref()?.seat)
    }

    pub fn former(&self, partition: usize) -> Option<(usize, Instant)> {
        self.all[partition].former
    }

    pub fn is_current(&self, partition: usize, tenure: usize) -> bool {
        (self.all[partition].tenure.as_ref()).is_some_and(|it| it.number == tenure)
    }

    pub fn stop_reading(&mut self, partition: usize) {
        self.all[partition].unread_since = Some(Instant::now());
    }

    pub fn unread_since(&self, partition: usize) -> Option<Instant> {
        self.all.get(partition)?.unread_since
    }

    /// Whether its owner's reader has yet to be given some message.
    pub fn has_more(&self, partition: usize) -> bool {
        let it = &self.all[partition];
        (it.tenure.as_ref().zip(it.unsettled.back())).is_some_and(|(it, last)| it.next <= *last)
    }
}

impl State {
    /// Returns the tenure's number, unless another seat has the partition.
    pub fn begin_tenure(&mut self, partition: usize, seat: usize) -> Option<usize> {
        let (number, it) = (self.partitions.tenures, &mut self.partitions.all[partition]);
        let keeps_out = |(other, until): (usize, Instant)| {
            other != seat && !self.seats.get(other).is_gone && Instant::now() < until
        };
        if it.tenure.is_some() || it.lingering.is_some_and(keeps_out) {
            return None;
        }
        let (next, out) = Default::default();
        (it.lingering, it.unread_since) = (None, None);
        it.tenure = Some(Tenure {
            number,
            seat,
            next,
            out,
        });
        self.partitions.tenures += 1;
        self.log(format_args!("seat {seat} takes partition {partition}"));
        Some(number)
    }

    /// Gives the partition's owner at most so many messages.
    pub fn read_partition(&mut self, partition: usize, most: usize) -> Vec<usize> {
        let it = &mut self.partitions.all[partition];
        let tenure = it.tenure.as_mut().unwrap();
        let from = it.unsettled.partition_point(|it| *it < tenure.next);
        let messages: Vec<_> = it.unsettled.range(from..).take(most).copied().collect();
        for &message in &messages {
            (tenure.out).insert(message, (Instant::now(), Progressed::Held));
            tenure.next = message + 1;
        }
        messages
    }

    /// The partition's owner settles a message.
    pub fn settle_in_partition(&mut self, partition: usize, message: usize, how: &Settlement) {
        let it = &mut self.partitions.all[partition];
        let tenure = it.tenure.as_mut().unwrap();
        let Some((_, progressed @ Progressed::Held)) = tenure.out.get_mut(&message) else {
            return;
        };
        *progressed = match how {
            Settlement::GiveBack(_) => Progressed::GivenBack,
            _ => Progressed::Settled,
        };
        let (is_settled, seat) = (*progressed == Progressed::Settled, tenure.seat);
        self.log(format_args!("seat {seat}: {how:?} message {message}"));
        self.note_settlement(self.seats.get(seat).worker, message, how);
        if self.plan.layout().progress == Progress::AtOnce {
            self.store_progress(partition, false);
        } else if is_settled {
            self.store_progress_later(partition);
        }
    }

    /// A clean end, which excuses a repeat only as a stop does, or if a settlement may have failed.
    pub fn close_partition(&mut self, partition: usize) {
        self.store_progress(partition, false);
        let (worker, tenure) = self.end_tenure(partition, "closes");
        for (message, (since, progressed)) in tenure.out {
            if progressed == Progressed::Held {
                self.note_settlement(worker, message, &GIVE_BACK);
            }
            if self.processes[worker].has_excuse(since) {
                self.take_message_back(worker, message, since);
            }
        }
    }

    /// Its owner has let go without closing it. Others cannot have it before `free_at`.
    pub fn lose_partition(&mut self, partition: usize, free_at: Instant) {
        let (worker, tenure) = self.end_tenure(partition, "loses");
        self.partitions.all[partition].lingering = Some((tenure.seat, free_at));
        for (message, (since, _)) in tenure.out {
            self.take_message_back(worker, message, since);
        }
    }

    pub fn revoke_partitions(&mut self, seat: usize) {
        for partition in 0..self.partitions.all.len() {
            if self.partitions.owner(partition) == Some(seat) {
                self.lose_partition(partition, Instant::now());
            }
        }
    }

    /// A worker stores its own progress, so one that is frozen or cut off stores none.
    pub fn store_due_progress(&mut self, now: Instant) {
        while let Some((_, partition)) =
            (self.partitions.checkpoints).pop_front_if(|it| it.0 <= now)
        {
            self.partitions.all[partition].has_checkpoint_due = false;
            let Some(seat) = self.partitions.owner(partition) else {
                continue;
            };
            let seat = self.seats.get(seat);
            if seat.is_cut || self.processes[seat.worker].is_absent() {
                self.store_progress_later(partition);
            } else {
                let is_cumulative = self.plan.layout().progress == Progress::Cumulative;
                self.store_progress(partition, is_cumulative);
            }
        }
    }

    pub fn depth_of_partition(&self, partition: usize) -> Depth {
        let (it, mut depth) = (&self.partitions.all[partition], Depth::new("", false));
        let out = it.tenure.as_ref().map_or(0, |tenure| tenure.out.len());
        (depth.visible, depth.in_flight) = ((it.unsettled.len() - out) as u64, out as u64);
        let end = match self.plan.terms.offsets_by_partition {
            true => it.messages.len(),
            false => self.broker.published(),
        };
        let oldest = it.unsettled.front().map(|it| self.plan.offsets[*it]);
        depth.position = oldest.or(Some(end as u64));
        depth
    }

    pub fn depth_of_partitions(&self) -> Depth {
        let each = (0..self.partitions.all.len()).map(|it| self.depth_of_partition(it));
        let mut depth = Depth::of_partitions("feed", each.collect());
        let positions = depth.partitions.iter().filter_map(|it| it.position);
        depth.position = (positions.min()).filter(|_| !self.plan.terms.offsets_by_partition);
        depth
    }

    pub fn span_of_partition(&self, partition: usize) -> Option<RangeInclusive<u64>> {
        let (messages, offsets) = (&self.partitions.all[partition].messages, &self.plan.offsets);
        Some(offsets[*messages.first()?]..=offsets[*messages.last()?])
    }

    fn end_tenure(&mut self, partition: usize, verb: &str) -> (usize, Tenure) {
        let it = &mut self.partitions.all[partition];
        let tenure = it.tenure.take().unwrap();
        let (seat, worker) = (tenure.seat, self.seats.get(tenure.seat).worker);
        it.former = Some((worker, Instant::now()));
        it.changed.notify_waiters();
        self.log(format_args!("seat {seat} {verb} partition {partition}"));
        (worker, tenure)
    }

    fn store_progress_later(&mut self, partition: usize) {
        if !mem::replace(&mut self.partitions.all[partition].has_checkpoint_due, true) {
            let due = Instant::now() + CHECKPOINT;
            self.partitions.checkpoints.push_back((due, partition));
        }
    }

    fn store_progress(&mut self, partition: usize, is_cumulative: bool) {
        let it = &mut self.partitions.all[partition];
        let (out, mut has_hole) = (&mut it.tenure.as_mut().unwrap().out, false);
        let is_stored = |_: &usize, (_, progressed): &mut (Instant, Progressed)| {
            has_hole |= is_cumulative && *progressed != Progressed::Settled;
            !has_hole && *progressed == Progressed::Settled
        };
        let stored: Vec<_> = out.extract_if(.., is_stored).map(|it| it.0).collect();
        it.unsettled.retain(|message| !stored.contains(message));
        stored.into_iter().for_each(|it| self.forget(it));
    }
}
