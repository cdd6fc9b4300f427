//! A pipeline's log lines.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{error, info, warn};

use super::line_limit::LineLimit;
use super::report::Report;
use crate::engine::{BatchFailure, Cause, Notice, Outcome, Park, Snapshot, Totals, Try};
use crate::unit::letter::without_detail;

/// How often progress is logged, and the breaker at most: an endpoint that
/// sheds load opens and closes it many times a second.
const PERIOD: Duration = Duration::from_secs(10);
/// How many lines may be about single keys in a period, and about failed tries in a second.
const LINES: u32 = 100;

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
    key_lines: LineLimit,
    try_lines: LineLimit,
}

impl Log {
    pub fn new(pipeline: &Arc<str>, feed: &str, now: Instant) -> Self {
        Self {
            pipeline: Arc::clone(pipeline),
            feed: feed.to_owned(),
            progress: (now, Totals::default()),
            breaker: None,
            key_lines: LineLimit::new(now, PERIOD, LINES),
            try_lines: LineLimit::new(now, Duration::from_secs(1), LINES),
        }
    }

    pub fn started(&self, job: bool) {
        entry! { info, self, "pipeline_started", job, "started" }
    }

    pub fn notice(&mut self, now: Instant, notice: Notice) {
        match notice {
            Notice::Subscribed => entry! { info, self, "subscribed", "connected to the feed" },
            Notice::StandingBy => {
                entry! { info, self, "standby", "another worker is active; standing by" }
            }
            Notice::Suspended => {
                entry! { info, self, "suspended", "taking nothing, since `suspended` is set" }
            }
            Notice::WorkersChanged { workers, share } => {
                entry! { info, self, "workers_changed", workers, share,
                "the partitions are shared anew (workers: {workers}; this one's share: {share})" }
            }
            Notice::PartitionTaken(partition) => {
                entry! { info, self, "partition_taken", partition, "reading partition {partition}" }
            }
            Notice::PartitionWaiting(partition) => {
                entry! { info, self, "partition_waiting", partition,
                "waiting for partition {partition}, until its last worker's batches end or its lease runs out" }
            }
            Notice::PartitionReleased(partition) => {
                entry! { info, self, "partition_released", partition, "handed partition {partition} over" }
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
            Notice::OutputUnreachable(error) => {
                entry! { warn, self, "output_unreachable", "{error}; the results wait, and are tried again" }
            }
            Notice::Reconnected(after) => {
                entry! { info, self, "reconnected", seconds = after.as_secs(), "working again" }
            }
            Notice::TrimFailed(error) => entry! { warn, self, "trim_failed", "{error}" },
            Notice::JobWaiting(why) => entry! { info, self, "job_waiting", "not ended yet: {why}" },
            Notice::NothingToDo(run) => entry! { warn, self, "nothing_to_do", run,
            "there was nothing to do, since this run was over before the job started; `--sealed-within` \
            or `--run` waits for a new marker, and `--restart` runs an input again" },

            Notice::TryFailed(tried, reason, next) if self.try_lines.allow(now) => {
                let Try {
                    id,
                    key,
                    attempt,
                    trace_id,
                    was_put_off,
                } = tried;
                let message = match was_put_off {
                    true => {
                        "the handler was unavailable for a unit, which does not count as an attempt"
                    }
                    false => "a unit's try failed",
                };
                let id = id.map(|id| id.to_string());
                let next_try_seconds = next.map(|delay| delay.as_millis() as f64 / 1000.0);
                entry! { warn, self, "try_failed", id, key, attempt, reason, next_try_seconds, trace_id,
                "{message}" }
            }
            Notice::TryFailed(..) => {}
            Notice::TryDone(Try {
                id,
                key,
                attempt,
                trace_id,
                ..
            }) => {
                let id = id.map(|id| id.to_string());
                entry! { info, self, "try_done", id, key, attempt, trace_id, "a unit's try succeeded" }
            }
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
                let (id, reason) = (id.map(|id| id.to_string()), without_detail(&reason));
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
                let (id, reason) = (id.map(|id| id.to_string()), without_detail(&reason));
                entry! { warn, self, "breaker_stuck", id, reason,
                "this unit keeps failing, and no other can show whether the handler works; \
                `breaker.give_up_after` dead-letters such a unit" }
            }
            Notice::KeyPaused(key, reason) if self.key_lines.allow(now) => {
                entry! { warn, self, "key_paused", key, reason,
                "the handler is not working for this key; pausing and probing it alone" }
            }
            Notice::KeyResumed(key) if self.key_lines.allow(now) => {
                entry! { info, self, "key_resumed", key, "the handler answers for this key again" }
            }
            Notice::KeyPaused(..) | Notice::KeyResumed(_) => {}
            Notice::Suspected(id, deliveries) => {
                let id = id.map(|id| id.to_string());
                entry! { warn, self, "unit_suspected", id, deliveries,
                "running this unit alone, since it may be what kills the worker" }
            }
            Notice::SelectorFindsNothing(setting) => {
                let effect = match setting {
                    "dedupe.by" => "those are never dropped",
                    _ => "those count as one key",
                };
                entry! { warn, self, "selector_empty", setting,
                "`{setting}` finds nothing in most units, so {effect}" }
            }
            Notice::HoldFull(what) => entry! { warn, self, "hold_full", "{what}" },
            Notice::ParkFull(Park { units, bytes, .. }) => {
                entry! { warn, self, "park_full", units, bytes,
                "the store has all that `park.units` or `park.bytes` allows, so units wait in the feed" }
            }

            Notice::Dropped(partition, offsets, why) => {
                let (first, last) = offsets.into_inner();
                entry! { error, self, "entries_dropped", partition, first, last, "{why}" }
            }
            Notice::Skipped(partition, offsets) => {
                let (first, last) = offsets.into_inner();
                entry! { warn, self, "offsets_skipped", partition, first, last,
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
        let left_out = self.try_lines.take_refused(Some(now));
        self.count_tries_left_out(left_out);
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
        let filtered = above_zero(totals.filtered - before.filtered);
        let duplicate = above_zero(totals.duplicate - before.duplicate);
        if totals.finished() - before.finished() + retried + (totals.parked - before.parked) > 0 {
            let rate = (handled as f64 / (now - since).as_secs_f64() * 10.0).round() / 10.0;
            entry! { info, self, "progress", handled, retried, dead_lettered, filtered, duplicate,
            held, parked, rate, "working" }
        }
    }

    pub fn ended(&mut self, report: &Report) {
        let left_out = self.try_lines.take_refused(None);
        self.count_tries_left_out(left_out);
        let cause = report.error.as_ref().or(report.reason.as_ref());
        let cause = cause.map_or("", String::as_str);
        macro_rules! verdict {
            ($level:ident, $outcome:literal, $($message:tt)+) => {
                entry!($level, self, "pipeline_ended", outcome = $outcome, handled = report.handled,
                    retried = report.retried, dead_lettered = report.dead_lettered,
                    filtered = above_zero(report.filtered), duplicate = above_zero(report.duplicate),
                    run = report.run, seconds = report.seconds, $($message)+)
            };
        }
        match report.outcome {
            Outcome::Completed => verdict!(info, "completed", "Completed"),
            Outcome::Stopped if cause.is_empty() => verdict!(info, "stopped", "Stopped"),
            Outcome::Stopped => verdict!(info, "stopped", "Stopped: {cause}"),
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

    fn count_tries_left_out(&self, tries: u32) {
        if tries > 0 {
            entry! { warn, self, "tries_not_logged", tries,
            "{tries} more tries failed; at most {LINES} are logged each second" }
        }
    }

    fn unit(&self, event: &'static str, cause: Cause, message: &str) {
        let (id, reason) = (
            cause.id.map(|id| id.to_string()),
            without_detail(&cause.reason),
        );
        entry! { warn, self, event, id, reason, attempts = cause.attempts, "{message}" }
    }
}

/// A count that most pipelines never have is left out of their lines.
fn above_zero(count: u64) -> Option<u64> {
    (count > 0).then_some(count)
}
