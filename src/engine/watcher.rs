//! A job's verdict, for someone who is not one of its workers.

use std::time::Instant;

use super::action::Action;
use super::conclusion::Conclusion;
use super::effects::Effects;
use super::event::Reading;
use super::job::{Activity, IdleSnapshot, JobEnd, JobFeeds};
use super::settings::End;
use super::troubles::{CallKind, Troubles};
use crate::feed::{FeedError, Marker};

/// It judges as a worker would that holds nothing. Its only actions are reads and log lines.
pub(crate) struct Watcher {
    job: JobEnd,
    troubles: Troubles,
    out: Effects,
}

impl Watcher {
    pub fn new(now: Instant, end: End, feeds: JobFeeds) -> Self {
        let (mut job, mut out) = (JobEnd::new(now, end, feeds, false), Effects::default());
        let idle = IdleSnapshot {
            activity: Activity::Idle(0),
            ..IdleSnapshot::default()
        };
        job.observe(now, idle, &mut out);
        let troubles = Troubles::default();
        Self { job, troubles, out }
    }

    pub fn read(&mut self, now: Instant, result: Result<Reading, FeedError>) {
        let (kind, out) = (CallKind::EndCheck, &mut self.out);
        match &result {
            Ok(_) => self.troubles.recovered(now, kind, out),
            Err(error) if error.is_fatal() => {}
            Err(error) => drop(self.troubles.failed(now, kind, error.to_string(), out)),
        }
        self.job.read(now, result, out);
    }

    pub fn poll(&mut self, now: Instant) -> impl Iterator<Item = Action> {
        self.job.check_reachable(now, self.troubles.oldest(None));
        self.job.poll(now, &mut self.out);
        self.out.drain()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        self.job.deadlines(now).into_iter().flatten().min()
    }

    pub fn marker(&self) -> Option<&Marker> {
        self.job.marker()
    }

    pub fn ended(&self) -> Option<Conclusion> {
        self.job.conclusion()
    }
}
