//! A pipeline's log lines.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{error, info, warn};

use super::report::Report;
use crate::engine::{BatchFailure, Cause, Notice, Outcome, Park, Snapshot, Totals};

/// How often progress is logged, and the breaker at most: an endpoint that
/// sheds load opens and closes it many times a second.
const PERIOD: Duration = Duration::from_secs(10);
/// How many lines in a period may be about single keys.
const KEY_LINES: u32 = 100;

/// Logs under the pipeline's and the feed's names. The braces keep rustfmt from giving each field a line.
macro_rules! entry {
    ($level:ident, $log:expr, $event:expr, $($rest:tt)+) => {
        $level!(event = $event, pipeline = &*$log.pipeline, feed = $log.feed, $($rest)+)
    };
}

pub(super) struct Log {
    pipeline: Arc<str>,
    feed: String,
    progress: (Instant, Totals),
    /// When the breaker was last logged as open, and whether it has been logged as closed since.
    breaker: Option<(Instant, bool)>,
    /// When the present period of lines about keys began, and how many it has had.
    key_lines: (Instant, u32),
}

impl Log {
    pub fn new(pipeline: &Arc<str>, feed: &str, now: Instant) -> Self {
        Self {
            pipeline: Arc::clone(pipeline),
            feed: feed.to_owned(),
            progress: (now, Totals::default()),
            breaker: None,
            key_lines: (now, 0),
        }
    }

    pub fn started(&self, job: bool) {
        entry! { info, self, "pipeline_started", job, "started" }
    }

    pub fn notice(&mut self, now: Instant, notice: Notice) {
        match notice {
            Notice::Subscribed => entry! { info, self, "subscribed", "taking units" },
            Notice::StandingBy => {
                entry! { info, self, "standby", "another worker is active; standing by" }
            }
            Notice::Stopping(running) => {
                entry! { info, self, "pipeline_stopping", running, "stopping" }
            }
            Notice::StopIncomplete(why) => entry! { warn, self, "stop_incomplete", "{why}" },
            Notice::HandlerUnavailable(error) => {
                entry! { warn, self, "handler_unavailable", "{error}; trying again" }
            }
            Notice::FeedUnreachable(error) => {
                entry! { warn, self, "feed_unreachable", "{error}; trying again" }
            }
            Notice::StoreUnreachable(error) => {
                entry! { warn, self, "store_unreachable", "{error}; trying again" }
            }
            Notice::Reconnected(after) => {
                entry! { info, self, "reconnected", seconds = after.as_secs(), "working again" }
            }
            Notice::TrimFailed(error) => entry! { warn, self, "trim_failed", "{error}" },
            Notice::JobWaiting(why) => entry! { info, self, "job_waiting", "not ended yet: {why}" },

            Notice::BatchFailed {
                how,
                batch,
                units,
                reason,
            } => {
                let (event, message) = match how {
                    BatchFailure::Failed => ("batch_failed", "the batch failed"),
                    BatchFailure::Rejected => ("batch_rejected", "the batch was rejected"),
                    BatchFailure::Units => ("units_failed", "units failed"),
                };
                entry! { warn, self, event, batch, units, reason, "{message}" }
            }
            Notice::DeadLettered(cause) => {
                self.unit("dead_lettered", cause, "dead-lettered a unit")
            }
            Notice::Discarded(cause) => self.unit("discarded", cause, "discarded a unit"),
            Notice::Left(cause, None) => self.unit("unit_left", cause, "a unit stays in its feed"),
            Notice::Left(Cause { id, reason, .. }, Some(error)) => {
                let id = id.map(|id| id.to_string());
                entry! { error, self, "dead_letter_refused", id, reason,
                "{error}; the unit stays in its feed" }
            }
            Notice::BreakerOpened(reason) => self.paused(now, &reason),
            Notice::BreakerClosed => {
                if let Some((_, is_logged @ false)) = &mut self.breaker {
                    *is_logged = true;
                    entry! { info, self, "breaker_closed", "the handler works again" }
                }
            }
            Notice::BreakerStuck(Cause { id, reason, .. }) => {
                let id = id.map(|id| id.to_string());
                entry! { warn, self, "breaker_stuck", id, reason,
                "this unit keeps failing, and no other can show whether the handler works; \
                `breaker.give_up_after` dead-letters such a unit" }
            }
            Notice::KeyPaused(key, reason) if self.may_name_key(now) => {
                entry! { warn, self, "key_paused", key, reason,
                "the handler is not working for this key; pausing and probing it alone" }
            }
            Notice::KeyResumed(key) if self.may_name_key(now) => {
                entry! { info, self, "key_resumed", key, "the handler answers for this key again" }
            }
            Notice::KeyPaused(..) | Notice::KeyResumed(_) => {}
            Notice::Suspected(id, deliveries) => {
                let id = id.map(|id| id.to_string());
                entry! { warn, self, "unit_suspected", id, deliveries,
                "running this unit alone, since it may be what kills the worker" }
            }
            Notice::SelectorFindsNothing(setting) => {
                entry! { warn, self, "selector_empty", setting,
                "`{setting}` finds nothing in most units, so those count as one key" }
            }
            Notice::HoldFull(what) => entry! { warn, self, "hold_full", "{what}" },
            Notice::ParkFull(Park { units, bytes, .. }) => {
                entry! { warn, self, "park_full", units, bytes,
                "the store has all that `park.units` or `park.bytes` allows, so units wait in the feed" }
            }

            Notice::Dropped(offsets, why) => {
                let (first, last) = offsets.into_inner();
                entry! { error, self, "entries_dropped", first, last, "{why}" }
            }
            Notice::Skipped(offsets) => {
                let (first, last) = offsets.into_inner();
                entry! { warn, self, "offsets_skipped", first, last,
                "the broker passed over offsets {first} to {last}, which may hold units \
                that AMQP 0-9-1 cannot carry; see `gaps`" }
            }
            Notice::LeasesLapsed(units) => entry! { warn, self, "leases_lapsed", units,
            "leases ended early, so these units may be handled twice" },
            Notice::BatchCapped(limit) => entry! { warn, self, "batch_capped", limit,
            "the broker lets only {limit} units out at once, so batches close at that size" },
            Notice::BrokerFull(limit) => entry! { warn, self, "broker_limit", limit,
            "no fresh unit can come while {limit} wait here: that is the broker's limit \
            (max_ack_pending on JetStream)" },
        }
    }

    /// Logs the progress, and that the breaker is still open, when it is time to.
    pub fn turned(&mut self, now: Instant, snapshot: &Snapshot<'_>) {
        if let Some(reason) = snapshot.outage {
            self.paused(now, reason);
        }
        let (since, before) = self.progress;
        if now < since + PERIOD {
            return;
        }
        let (totals, held) = (snapshot.totals, snapshot.held.units);
        self.progress = (now, totals);
        let handled = totals.handled - before.handled;
        let retried = totals.retried - before.retried;
        let dead_lettered = totals.dead_lettered - before.dead_lettered;
        let parked = snapshot.parked.map(|counts| counts.units);
        if handled + retried + dead_lettered + (totals.parked - before.parked) > 0 {
            let rate = (handled as f64 / (now - since).as_secs_f64() * 10.0).round() / 10.0;
            entry! { info, self, "progress", handled, retried, dead_lettered, held, parked, rate,
            "working" }
        }
    }

    pub fn ended(&self, report: &Report) {
        let cause = report.error.as_ref().or(report.reason.as_ref());
        let cause = cause.map_or("", String::as_str);
        macro_rules! verdict {
            ($level:ident, $outcome:literal, $($message:tt)+) => {
                entry!($level, self, "pipeline_ended", outcome = $outcome, handled = report.handled,
                    retried = report.retried, dead_lettered = report.dead_lettered,
                    seconds = report.seconds, $($message)+)
            };
        }
        match report.outcome {
            Outcome::Completed => verdict!(info, "completed", "Completed"),
            Outcome::Stopped => verdict!(info, "stopped", "Stopped"),
            Outcome::Stalled => verdict!(warn, "stalled", "Stalled: {cause}"),
            Outcome::Failed => verdict!(error, "failed", "Failed: {cause}"),
        }
    }

    fn paused(&mut self, now: Instant, reason: &str) {
        if self.breaker.is_none_or(|(at, _)| now >= at + PERIOD) {
            self.breaker = Some((now, false));
            entry! { warn, self, "breaker_opened", reason,
            "the handler is not working; pausing and probing" }
        }
    }

    fn may_name_key(&mut self, now: Instant) -> bool {
        if now >= self.key_lines.0 + PERIOD {
            self.key_lines = (now, 0);
        }
        self.key_lines.1 += 1;
        self.key_lines.1 <= KEY_LINES
    }

    fn unit(&self, event: &'static str, cause: Cause, message: &str) {
        let id = cause.id.map(|id| id.to_string());
        entry! { warn, self, event, id, reason = cause.reason, attempts = cause.attempts, "{message}" }
    }
}
