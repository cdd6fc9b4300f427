//! The deadlines that are the pipeline's own, and not the engine's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::DeadLetters;
use super::calls::trim;
use super::events::Event;
use super::monitor::HEARTBEAT;
use super::report::Conclusion;
use super::run::Worker;
use super::session::Link;
use crate::engine::after;
use crate::feed::Feed;

/// How often retention runs while units flow, and while none do.
const TRIM_BUSY: Duration = Duration::from_secs(1);
const TRIM_IDLE: Duration = Duration::from_secs(30);

impl Worker {
    /// Acts on the deadlines that are the pipeline's own.
    pub fn keep_time(&mut self, now: Instant) {
        let totals = self.engine.totals;
        if totals.handled + totals.dead_lettered != self.progressed.1 {
            self.progressed = (now, totals.handled + totals.dead_lettered);
        }
        if let Some(ending) = &mut self.ending {
            if ending.reader_due.take_if(|due| *due <= now).is_some() {
                self.engine.reader_stopped();
            }
            if ending.deadline <= now && !self.interrupt.is_cancelled() {
                self.abort(now);
            }
            return;
        }
        let end = &self.pipeline.settings.end;
        if self.pipeline.settings.is_job()
            && let Some(conclusion) = self.troubles.overdue(now, end.unreachable_after)
        {
            self.conclude(now, conclusion);
        } else if self.stalls_at().is_some_and(|due| due <= now) {
            let patience = humantime::format_duration(end.stall_after.unwrap_or_default());
            self.conclude(
                now,
                Conclusion::stalled(format!("no unit was settled for {patience}")),
            );
        } else if self.trims_at().is_some_and(|due| due <= now) {
            self.trimmed = None;
            let feeds = self.logs();
            self.chores
                .spawn(async move { Event::Trimmed(trim(feeds).await) });
        }
    }

    pub fn deadline(&self, now: Instant) -> Instant {
        let settings = &self.pipeline.settings;
        let own = match &self.ending {
            Some(ending) => [Some(ending.deadline), ending.reader_due, None],
            None => {
                let gives_up = self.troubles.deadline(settings.end.unreachable_after);
                [
                    gives_up.filter(|_| settings.is_job()),
                    self.stalls_at(),
                    self.trims_at(),
                ]
            }
        };
        let all = own.into_iter().chain([self.engine.deadline(now)]).flatten();
        all.fold(now + HEARTBEAT, Instant::min)
    }

    pub fn logs(&self) -> Vec<Arc<dyn Feed>> {
        let mut feeds = vec![Arc::clone(&self.pipeline.feed)];
        if let DeadLetters::Feed(dead) = &self.pipeline.dead_letters {
            feeds.push(Arc::clone(dead));
        }
        feeds
    }

    fn stalls_at(&self) -> Option<Instant> {
        let settings = &self.pipeline.settings;
        let patience = settings.end.stall_after.filter(|_| settings.is_job())?;
        Some(after(self.progressed.0, patience))
    }

    fn trims_at(&self) -> Option<Instant> {
        let (last, received) = self.trimmed.filter(|_| matches!(self.link, Link::Up(_)))?;
        let is_busy = received != self.engine.totals.received || self.progressed.0 > last;
        Some(last + if is_busy { TRIM_BUSY } else { TRIM_IDLE })
    }
}
