//! A pipeline's log lines about units, batches and verdicts.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{error, info, warn};

use super::{Outcome, Pipeline, Report};
use crate::engine::{Cause, Notice, Totals};
use crate::unit::{Answer, Batch, Verdict};

/// How often progress is logged, and the breaker at most: an endpoint that
/// sheds load opens and closes it many times a second.
const PERIOD: Duration = Duration::from_secs(10);

/// Logs under the pipeline's and the feed's names.
macro_rules! entry {
    ($level:ident, $journal:expr, $event:expr, $($rest:tt)+) => {
        $level!(event = $event, pipeline = &*$journal.pipeline, feed = $journal.feed, $($rest)+)
    };
}

pub(super) struct Journal {
    pipeline: Arc<str>,
    feed: String,
    progress: (Instant, Totals),
    /// When the breaker was last logged as open, and whether it has been logged as closed since.
    breaker: Option<(Instant, bool)>,
}

impl Journal {
    pub fn new(pipeline: &Pipeline, now: Instant, totals: Totals) -> Self {
        Self {
            pipeline: Arc::clone(&pipeline.name),
            feed: pipeline.feed.name().to_owned(),
            progress: (now, totals),
            breaker: None,
        }
    }

    pub fn started(&self, job: bool) {
        entry!(info, self, "pipeline_started", job, "started");
    }

    pub fn subscribed(&self) {
        entry!(info, self, "subscribed", "taking units");
    }

    pub fn standing_by(&self) {
        entry!(
            info,
            self,
            "standby",
            "another worker is active; standing by"
        );
    }

    pub fn stopping(&self, running: usize) {
        entry!(info, self, "pipeline_stopping", running, "stopping");
    }

    pub fn warn(&self, event: &'static str, message: impl std::fmt::Display) {
        entry!(warn, self, event, "{message}");
    }

    pub fn dropped(&self, offsets: &RangeInclusive<u64>) -> String {
        let (first, last) = (*offsets.start(), *offsets.end());
        let message =
            format!("retention removed offsets {first} to {last} before they were settled");
        entry!(error, self, "entries_dropped", first, last, "{message}");
        message
    }

    pub fn skipped(&self, offsets: &RangeInclusive<u64>) {
        let (first, last) = (*offsets.start(), *offsets.end());
        entry!(
            warn,
            self,
            "offsets_skipped",
            first,
            last,
            "the broker passed over offsets {first} to {last}, which may hold units that AMQP 0-9-1 cannot carry; see `gaps`"
        );
    }

    /// Logs an answer unless all went well. An unavailable handler is the breaker's to tell.
    pub fn answered(&self, batch: &Batch, answer: &Answer) {
        let (batch, units) = (batch.number, batch.units.len());
        match answer {
            Answer::Failed(reason) => {
                entry!(
                    warn,
                    self,
                    "batch_failed",
                    batch,
                    units,
                    reason,
                    "the batch failed"
                );
            }
            Answer::Rejected(reason) if units > 1 => {
                entry!(
                    warn,
                    self,
                    "batch_rejected",
                    batch,
                    units,
                    reason,
                    "the batch was rejected"
                );
            }
            Answer::Each(verdicts) => {
                let mut reasons = verdicts.iter().filter_map(|(_, verdict)| match verdict {
                    Verdict::Retry { reason, .. } => Some(reason),
                    _ => None,
                });
                if let Some(reason) = reasons.next() {
                    let units = reasons.count() + 1;
                    entry!(
                        warn,
                        self,
                        "units_failed",
                        batch,
                        units,
                        reason,
                        "units failed"
                    );
                }
            }
            _ => {}
        }
    }

    pub fn notice(&mut self, now: Instant, notice: Notice) {
        match notice {
            Notice::DeadLettered(cause) => {
                self.unit("dead_lettered", &cause, "dead-lettered a unit")
            }
            Notice::Discarded(cause) => self.unit("discarded", &cause, "discarded a unit"),
            Notice::Left(cause, None) => self.unit("unit_left", &cause, "a unit stays in its feed"),
            Notice::Left(Cause { id, reason, .. }, Some(error)) => {
                let id = id.map(|id| id.to_string());
                entry!(
                    error,
                    self,
                    "dead_letter_refused",
                    id,
                    reason,
                    "{error}; the unit stays in its feed"
                );
            }
            Notice::BreakerOpened(reason) => self.paused(now, &reason),
            Notice::BreakerClosed => {
                if let Some((_, told @ false)) = &mut self.breaker {
                    *told = true;
                    entry!(info, self, "breaker_closed", "the handler works again");
                }
            }
            Notice::LeasesLapsed(units) => {
                entry!(
                    warn,
                    self,
                    "leases_lapsed",
                    units,
                    "leases ended early, so these units may be handled twice"
                );
            }
            Notice::BatchCapped(limit) => {
                entry!(
                    warn,
                    self,
                    "batch_capped",
                    limit,
                    "the broker lets only {limit} units out at once, so batches close at that size"
                );
            }
            Notice::BrokerFull(limit) => {
                entry!(
                    warn,
                    self,
                    "broker_limit",
                    limit,
                    "no fresh unit can come while {limit} wait here: that is the broker's limit (max_ack_pending on JetStream)"
                );
            }
        }
    }

    /// Says that the breaker is open, unless that was said a moment ago.
    pub fn paused(&mut self, now: Instant, reason: &str) {
        if self.breaker.is_none_or(|(told, _)| now >= told + PERIOD) {
            self.breaker = Some((now, false));
            entry!(
                warn,
                self,
                "breaker_opened",
                reason,
                "the handler is not working; pausing and probing"
            );
        }
    }

    pub fn progress(&mut self, now: Instant, totals: Totals, held: usize) {
        let (since, before) = self.progress;
        if now < since + PERIOD {
            return;
        }
        self.progress = (now, totals);
        let handled = totals.handled - before.handled;
        let retried = totals.retried - before.retried;
        let dead_lettered = totals.dead_lettered - before.dead_lettered;
        if handled + retried + dead_lettered > 0 {
            let rate = (handled as f64 / (now - since).as_secs_f64() * 10.0).round() / 10.0;
            entry!(
                info,
                self,
                "progress",
                handled,
                retried,
                dead_lettered,
                held,
                rate,
                "working"
            );
        }
    }

    pub fn ended(&self, report: &Report) {
        let Report {
            handled,
            retried,
            dead_lettered,
            seconds,
            ..
        } = *report;
        let cause = report
            .error
            .as_ref()
            .or(report.reason.as_ref())
            .map_or("", String::as_str);
        macro_rules! verdict {
            ($level:ident, $outcome:literal, $($message:tt)+) => {
                entry!($level, self, "pipeline_ended", outcome = $outcome, handled, retried, dead_lettered, seconds, $($message)+)
            };
        }
        match report.outcome {
            Outcome::Completed => verdict!(info, "completed", "Completed"),
            Outcome::Stopped => verdict!(info, "stopped", "Stopped"),
            Outcome::Stalled => verdict!(warn, "stalled", "Stalled: {cause}"),
            Outcome::Failed => verdict!(error, "failed", "Failed: {cause}"),
        }
    }

    fn unit(&self, event: &'static str, cause: &Cause, message: &str) {
        let Cause {
            id,
            reason,
            attempts,
        } = cause;
        let id = id.as_ref().map(ToString::to_string);
        entry!(warn, self, event, id, reason, attempts, "{message}");
    }
}
