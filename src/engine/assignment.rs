//! Which partitions this worker should have, and how far each has come on its way here or away.
//!
//! Partition `i` belongs to the worker of rank `i` modulo their number. Workers may see different
//! rosters for a moment. That is safe, since the broker gives a partition to one at a time.

use std::time::{Duration, Instant};

use super::action::{Action, PartitionCall};
use super::effects::Effects;
use super::notice::Notice;
use crate::backoff::{Backoff, after};
use crate::feed::{FeedError, Roster};

/// How often a partition is asked for while another worker has it, so that a handover takes under a second.
const ASK_AGAIN: Duration = Duration::from_millis(200);
/// A wait for another worker that lasts this long is logged.
const WORTH_LOGGING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Free,
    Taking,
    Owned,
    /// It is another worker's now. Its begun units may run until this time.
    Leaving(Instant),
    Releasing,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Reading {
    #[default]
    On,
    Stopping,
    Off,
}

/// How asking for a partition has gone so far.
#[derive(Default)]
struct Asking {
    /// It is not asked for before this.
    due: Option<Instant>,
    /// Since when another worker has had it, and whether that has been logged.
    held: Option<(Instant, bool)>,
    failure: Option<(FeedError, Backoff)>,
}

#[derive(Default)]
struct Partition {
    stage: Stage,
    reading: Reading,
    asking: Asking,
}

/// A partition that is no longer read, and must be emptied.
#[derive(Clone, Copy)]
pub(super) struct Leaving {
    pub partition: u32,
    /// Until then, work that has begun may be finished.
    pub until: Instant,
}

/// It belongs to one subscription.
pub(super) struct Assignment {
    partitions: Vec<Partition>,
    roster: Option<Roster>,
    grace: Duration,
    /// Every partition is where it should be, so there is nothing to look through.
    is_steady: bool,
    owned: usize,
    rng: fastrand::Rng,
}

impl Assignment {
    pub fn new(count: u32, grace: Duration, seed: u64, out: &mut Effects) -> Self {
        out.ask(Action::Partition(PartitionCall::Roster));
        Self {
            partitions: (0..count).map(|_| Partition::default()).collect(),
            roster: None,
            grace,
            is_steady: true,
            owned: 0,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn roster(&mut self, roster: Roster, out: &mut Effects) {
        out.ask(Action::Partition(PartitionCall::Roster));
        let place = |it: Roster| (it.workers, it.rank);
        if self.roster.replace(roster).map(place) == Some(place(roster)) {
            return;
        }
        self.is_steady = false;
        // A worker that has gone has freed its partitions.
        (self.partitions.iter_mut()).for_each(|it| it.asking.due = None);
        let share = self.numbers().filter(|it| is_share(roster, *it)).count();
        let workers = roster.workers;
        out.log(Notice::WorkersChanged { workers, share });
    }

    /// The broker has said whether this worker has the partition now.
    pub fn taken(
        &mut self,
        now: Instant,
        (number, result): (u32, Result<bool, FeedError>),
        out: &mut Effects,
    ) {
        let partition = &mut self.partitions[number as usize];
        let (failure, asking) = (partition.asking.failure.take(), &mut partition.asking);
        partition.stage = Stage::Free;
        match result {
            Ok(true) => {
                (partition.stage, *asking) = (Stage::Owned, Asking::default());
                self.owned += 1;
                out.log(Notice::PartitionTaken(number));
            }
            Ok(false) => {
                asking.due = Some(now + ASK_AGAIN);
                let (since, is_logged) = asking.held.get_or_insert((now, false));
                if now >= *since + WORTH_LOGGING && !std::mem::replace(is_logged, true) {
                    out.log(Notice::PartitionWaiting(number));
                }
            }
            Err(error) => {
                let mut backoff = failure.map_or_else(|| Backoff::new(self.rng.u64(..)), |it| it.1);
                asking.due = Some(now + backoff.failed());
                asking.failure = Some((error, backoff));
            }
        }
    }

    /// Takes no more units of this partition, for as long as this worker has it.
    pub fn stop_reading(&mut self, number: u32, out: &mut Effects) {
        let reading = &mut self.partitions[number as usize].reading;
        if *reading == Reading::On {
            *reading = Reading::Stopping;
            out.ask(Action::Partition(PartitionCall::StopReading(number)));
        }
    }

    pub fn reader_stopped(&mut self, number: u32) {
        self.partitions[number as usize].reading = Reading::Off;
    }

    /// None of this leaving partition's units is held any more.
    pub fn emptied(&mut self, number: u32, out: &mut Effects) {
        self.partitions[number as usize].stage = Stage::Releasing;
        out.ask(Action::Partition(PartitionCall::Release(number)));
    }

    pub fn released(&mut self, number: u32, out: &mut Effects) {
        self.partitions[number as usize] = Partition::default();
        self.owned -= 1;
        out.log(Notice::PartitionReleased(number));
    }

    /// Asks for the partitions that are this worker's, and stops reading those that are not.
    pub fn poll(&mut self, now: Instant, out: &mut Effects) {
        let Some(roster) = self.roster.filter(|_| !self.is_steady) else {
            return;
        };
        self.is_steady = true;
        for number in self.numbers() {
            let partition = &mut self.partitions[number as usize];
            match (partition.stage, is_share(roster, number)) {
                (Stage::Owned, true) => continue,
                (Stage::Free, false) => {
                    partition.asking = Asking::default();
                    continue;
                }
                (Stage::Free, true) if partition.asking.due <= Some(now) => {
                    partition.stage = Stage::Taking;
                    out.ask(Action::Partition(PartitionCall::Take(number)));
                }
                (Stage::Owned, false) => {
                    partition.stage = Stage::Leaving(after(now, self.grace));
                    self.stop_reading(number, out);
                }
                // One that has begun to leave goes all the way, since its reader cannot go back.
                _ => {}
            }
            self.is_steady = false;
        }
    }

    pub fn leaving(&self) -> Vec<Leaving> {
        let leaving = |(partition, it): (u32, &Partition)| match (it.stage, it.reading) {
            (Stage::Leaving(until), Reading::Off) => Some(Leaving { partition, until }),
            _ => None,
        };
        (0..)
            .zip(self.unless_steady())
            .filter_map(leaving)
            .collect()
    }

    /// Whether another worker may soon be given this one's partitions.
    pub fn has_expired(&self, now: Instant) -> bool {
        self.roster.is_some_and(|it| it.valid_until <= now)
    }

    /// Why some partition cannot be taken.
    pub fn failure(&self) -> Option<&FeedError> {
        (self.unless_steady().iter()).find_map(|it| Some(&it.asking.failure.as_ref()?.0))
    }

    /// How many partitions this worker has.
    pub fn owned(&self) -> usize {
        self.owned
    }

    /// Whether it has partitions, and reads none of them.
    pub fn has_read_all(&self) -> bool {
        let is_read = |it: &Partition| it.stage != Stage::Free && it.reading == Reading::On;
        self.owned > 0 && !self.partitions.iter().any(is_read)
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        let due = |it: &Partition| match it.stage {
            Stage::Free => it.asking.due,
            Stage::Leaving(until) => Some(until),
            _ => None,
        };
        (self.unless_steady().iter().map(due)).chain([self.roster.map(|it| it.valid_until)])
    }

    fn numbers(&self) -> std::ops::Range<u32> {
        0..self.partitions.len() as u32
    }

    fn unless_steady(&self) -> &[Partition] {
        if self.is_steady {
            &[]
        } else {
            &self.partitions
        }
    }
}

fn is_share(roster: Roster, partition: u32) -> bool {
    partition as usize % roster.workers.max(1) == roster.rank
}
