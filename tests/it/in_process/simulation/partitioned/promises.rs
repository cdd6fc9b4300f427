//! What partitions promise beyond the promises of every feed.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::super::world::{State, World};

/// The most that a join or a leave may pause a partition, and a crash beyond its lease.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Enough for a late roster, the slowest batch, the longest grace and a lease.
const LONGEST_HANDOVER: Duration = Duration::from_secs(40);
const WATCH: Duration = Duration::from_secs(2);

/// From the end of the storm on, checks that the partitions come to be shared evenly. It never returns.
pub async fn watch_sharing(world: &World) {
    if world.plan.partitions.is_none() {
        return std::future::pending().await;
    }
    sleep(world.plan.scale.storm()).await;
    let mut was_even = true;
    loop {
        was_even = world.now().check_sharing(was_even);
        sleep(WATCH).await;
    }
}

impl State {
    /// A batch is about to run. A unit that was parked is the store's, and may run anywhere.
    pub fn check_ownership(&mut self, worker: usize, batch: &[usize]) {
        let Some(layout) = self.plan.partitions else {
            return;
        };
        for &unit in batch {
            let Some(partition) = self.partition_of_unit(unit) else {
                continue;
            };
            self.require(
                self.has_partition(worker, partition),
                format_args!("partitions: worker {worker} began unit {unit} of another's"),
            );
            // Only a fault leaves a batch running in a former owner.
            let rival = self.processes.iter().enumerate().position(|(other, it)| {
                let is_of_partition = |it: &usize| self.partition_of_unit(*it) == Some(partition);
                other != worker
                    && it.troubled_until.is_none()
                    && it.running.iter().any(is_of_partition)
            });
            self.require(
                rival.is_none(),
                format_args!("partitions: {partition} runs in workers {worker} and {rival:?}"),
            );
            let published = self.broker.published_at(self.plan.units[unit].message);
            let pause = (self.seats.steady_from().into_iter()).fold(published, Ord::max);
            let pause = pause.elapsed();
            self.require(
                !layout.is_timed || pause <= LONGEST_PAUSE,
                format_args!("partitions: unit {unit} waited for {pause:?}"),
            );
        }
    }

    /// A handler answers, perhaps for a partition that its worker has lost.
    pub fn note_answer(&mut self, worker: usize, batch: &[usize]) {
        for &unit in batch {
            if (self.partition_of_unit(unit)).is_some_and(|it| !self.has_partition(worker, it)) {
                self.processes[worker].answered_late.insert(unit);
            }
        }
    }

    pub fn note_delivery(&mut self, worker: usize, message: usize) {
        for unit in self.plan.stages.messages[message].clone() {
            self.processes[worker].answered_late.remove(&unit);
        }
    }

    /// A worker writes a result or a letter of this unit, or parks it.
    pub fn check_answer_counts(&mut self, worker: usize, unit: usize) {
        self.require(
            self.records[unit].was_parked || !self.processes[worker].answered_late.contains(&unit),
            format_args!("promise 4: worker {worker} wrote unit {unit} as a former owner"),
        );
    }

    /// Returns whether the shares are even. One look may fall between a worker's last release and its leaving.
    fn check_sharing(&mut self, was_even: bool) -> bool {
        let mut shares: BTreeMap<_, _> = self.seats.live().map(|seat| (seat, 0)).collect();
        let count = self.plan.layout().count;
        for seat in (0..count).filter_map(|it| self.partitions.owner(it)) {
            *shares.entry(seat).or_default() += 1;
        }
        let (least, most) = (shares.values().min(), shares.values().max());
        let is_even = shares.values().sum::<usize>() == count
            && least.zip(most).is_some_and(|(a, b)| b - a <= 1);
        self.is_shared_evenly |= is_even && self.is_all_settled();

        let troubles = self.processes.iter().filter_map(|it| it.troubled_until);
        let calm = (troubles.chain(self.seats.steady_from())).fold(self.calm_at, Ord::max);
        self.require(
            is_even || was_even || shares.is_empty() || calm.elapsed() < LONGEST_HANDOVER,
            format_args!("partitions: the seats' shares of {count} stay at {shares:?}"),
        );
        is_even
    }

    fn partition_of_unit(&self, unit: usize) -> Option<usize> {
        let is_feeds = self.plan.partitions.is_some() && !self.records[unit].was_parked;
        is_feeds.then(|| self.plan.partition_of(self.plan.units[unit].message))
    }

    /// A batch may reach its handler in the very instant at which its worker lets go.
    fn has_partition(&self, worker: usize, partition: usize) -> bool {
        (self.partitions.owner(partition)).is_some_and(|it| self.seats.get(it).worker == worker)
            || self.partitions.former(partition) == Some((worker, Instant::now()))
    }
}
