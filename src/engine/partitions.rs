//! Gives each subscription to a feed that has partitions its [`Assignment`], and says when one is lost.

use std::time::{Duration, Instant};

use super::assignment::Assignment;
use super::effects::Effects;
use super::event::PartitionEvent;
use super::job::JobFeeds;
use crate::feed::FeedError;

pub(super) struct Partitions {
    feed: String,
    /// Zero if the feed has none.
    count: u32,
    grace: Duration,
    assignment: Option<Assignment>,
    rng: fastrand::Rng,
}

impl Partitions {
    pub fn new(feeds: &JobFeeds, grace: Duration, seed: u64) -> Self {
        Self {
            feed: feeds.name.clone(),
            count: feeds.terms.partitions,
            grace,
            assignment: None,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// A subscription has opened or is gone. Either way this worker has no partition.
    pub fn set_subscription(&mut self, is_open: bool, out: &mut Effects) {
        self.assignment = (is_open && self.count > 0)
            .then(|| Assignment::new(self.count, self.grace, self.rng.u64(..), out));
    }

    pub fn assignment(&mut self) -> Option<&mut Assignment> {
        self.assignment.as_mut()
    }

    /// An error ends the subscription.
    pub fn on(
        &mut self,
        now: Instant,
        event: PartitionEvent,
        out: &mut Effects,
    ) -> Result<(), FeedError> {
        let Some(assignment) = &mut self.assignment else {
            return Ok(());
        };
        match event {
            PartitionEvent::Roster(roster) => assignment.roster(roster?, out),
            PartitionEvent::Taken(_, Err(error)) if error.is_fatal() => return Err(error),
            PartitionEvent::Taken(number, result) => assignment.taken(now, (number, result), out),
            // If it failed, the broker may still count the partition as this worker's.
            PartitionEvent::Released(number, result) => {
                result?;
                assignment.released(number, out);
            }
        }
        Ok(())
    }

    /// Ask it before anything starts or is written: a worker that was frozen must do neither.
    pub fn expiry(&self, now: Instant) -> Option<FeedError> {
        self.assignment.as_ref().filter(|it| it.has_expired(now))?;
        let why = "this worker did not renew its lease in time, so others may take its partitions; \
                   if this happens often, raise `lease`";
        Some(FeedError::reopen(&self.feed, why))
    }

    /// How many this worker has, if the feed has any.
    pub fn owned(&self) -> Option<usize> {
        (self.count > 0).then(|| self.assignment.as_ref().map_or(0, Assignment::owned))
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        self.assignment.iter().flat_map(Assignment::deadlines)
    }
}
