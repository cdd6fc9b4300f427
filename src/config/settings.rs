//! The keys that tune a pipeline. Where its feed is unknown, the checks that need it are left out.

use std::path::Path;
use std::time::Duration;

use super::feeds::{FeedConfig, FeedKind, is_filter};
use super::scalars::{DAY, NAME, is_name, show};
use super::tree::{Table, Value};
use crate::engine::Rules;
use crate::feed::{Checkpoint, Durable, Start};
use crate::pipeline::{Breaker, Concurrency, End, OrderBy, Until};

const MAX_BATCH: u64 = 1_000_000;
const MAX_CONCURRENCY: u64 = 10_000;
const MAX_HOLD: u64 = 100_000_000;

/// What [`parse_start`] accepts.
pub(crate) const START: &str =
    r#""first", "next", an offset, or a time such as 2026-01-05T10:00:00Z"#;

pub(crate) fn parse_start(text: &str) -> Option<Start> {
    match text {
        "first" => Some(Start::First),
        "next" => Some(Start::Next),
        _ if text.bytes().all(|byte| byte.is_ascii_digit()) => {
            // Brokers carry offsets as signed numbers.
            text.parse::<i64>()
                .ok()
                .map(|offset| Start::Offset(offset.unsigned_abs()))
        }
        _ => text.parse().ok().map(Start::Time),
    }
}

fn start(value: &Value<'_>) -> Option<Start> {
    if value.raw.is_integer() {
        value.integer(0..=i64::MAX as u64).map(Start::Offset)
    } else if let Some(time) = value.raw.as_datetime() {
        parse_start(&time.to_string()).or_else(|| {
            value.refuse("a time needs a date, an hour and a zone, as in 2026-01-05T10:00:00Z")
        })
    } else {
        value.parsed(START, parse_start)
    }
}

pub(super) fn read_durable(
    table: &mut Table<'_>,
    durable: &mut Durable,
    feed: Option<&FeedConfig>,
    state_dir: &Path,
) {
    let kind = feed.map(FeedConfig::kind);
    let is_queue = feed.is_some_and(FeedConfig::is_queue);
    if is_queue {
        table.forbid(
            "start",
            "a queue has no position to start from; only a log has",
        );
    }
    if kind.is_some_and(|kind| kind != "jetstream") {
        table.forbid(
            "subjects",
            "only a `jetstream` feed can be filtered by subject",
        );
    }
    if kind.is_some_and(|kind| kind != "amqp-stream") {
        table.forbid(
            "checkpoint",
            "only an `amqp-stream` feed has a choice of where its offset is kept",
        );
    }
    table.set("durable", &mut durable.name, |name| {
        if is_queue {
            name.warn("it has no effect on a queue, whose readers always share the work");
        }
        name.matching(NAME, is_name)
    });
    table.set("start", &mut durable.start, start);
    table.set("subjects", &mut durable.subjects, |subjects| {
        subjects.one_or_list(|subject| {
            subject.matching(r#"a subject such as "orders.eu" or "orders.>""#, is_filter)
        })
    });
    table.set("checkpoint", &mut durable.checkpoint, |checkpoint| {
        let local = checkpoint.choice(&[("broker", false), ("local", true)])?;
        Some(if local {
            Checkpoint::Local(state_dir.to_owned())
        } else {
            Checkpoint::Broker
        })
    });
    table.set("lease", &mut durable.lease, |lease| {
        if matches!(kind, Some("amqp-stream" | "amqp-queue")) {
            lease.warn(
                "it has no effect on AMQP, where a unit is held for as long as its channel is open",
            );
        }
        // SQS counts whole seconds, up to 12 hours. Elsewhere a renewal needs time to arrive.
        lease.duration_in(match kind {
            Some("sqs") => Duration::from_secs(1)..=DAY / 2,
            _ => Duration::from_millis(100)..=DAY * 7,
        })
    });
}

/// Reads `batch`, `concurrency` and `hold`. A default gives way to a value that was written.
pub(super) fn read_sizes(table: &mut Table<'_>, rules: &mut Rules, raw: bool) {
    let (mut size, mut bytes) = (raw.then_some(1), None);
    table.section("batch", |batch| {
        let written = batch.optional("size", |value| match value.integer(1..=MAX_BATCH)? {
            2.. if raw => value.refuse(
                r#"this handler's format is "raw", which takes one unit at a time; give it another `format`, or raise `concurrency`"#,
            ),
            size => Some(size),
        });
        size = written.or(size);
        bytes = batch.optional("bytes", Value::size);
        batch.set("wait", &mut rules.batch.wait, |wait| wait.duration_in(Duration::ZERO..=DAY));
    });
    table.set("concurrency", &mut rules.concurrency, concurrency);
    table.section("hold", |hold| {
        let fit = |value: &Value<'_>, held: usize, batch: Option<usize>, key: &str| match batch {
            Some(batch) if held < batch => value.refuse(format!(
                "it is below `batch.{key}` ({batch}), so a batch could never fill"
            )),
            _ => Some(held),
        };
        rules.hold_units = hold.optional("units", |units| {
            fit(units, units.integer(1..=MAX_HOLD)?, size, "size")
        });
        rules.hold_bytes = hold.optional("bytes", |held| fit(held, held.size()?, bytes, "bytes"));
    });
    let batch = &mut rules.batch;
    batch.size = size.unwrap_or(batch.size.min(rules.hold_units.unwrap_or(usize::MAX)));
    batch.bytes = bytes.unwrap_or(batch.bytes.min(rules.hold_bytes.unwrap_or(usize::MAX)));
}

fn concurrency(value: &Value<'_>) -> Option<Concurrency> {
    let slots = |value: &Value<'_>| value.integer::<usize>(1..=MAX_CONCURRENCY);
    if !value.raw.is_table() {
        return slots(value).map(Concurrency::from);
    }
    value.table(|table| {
        let (min, max) = (
            table.optional("min", slots).unwrap_or(1),
            table.required("max", slots)?,
        );
        if min > max {
            return value.refuse(format!("`min` ({min}) is above `max` ({max})"));
        }
        Some(Concurrency { min, max })
    })
}

pub(super) fn read_rules(table: &mut Table<'_>, rules: &mut Rules, feed: Option<&FeedConfig>) {
    rules.rate = table.optional("rate", |rate| rate.number(0.000_01..=1e9));
    let is_fifo = feed.is_some_and(
        |feed| matches!(&feed.kind, FeedKind::Sqs { queue, .. } if queue.ends_with(".fifo")),
    );
    rules.order_by = table
        .optional("order_by", order_by)
        .or(is_fifo.then_some(OrderBy::Key));
    table.section("retry", |table| {
        let retry = &mut rules.retry;
        table.set("attempts", &mut retry.attempts, |attempts| {
            attempts.integer(1..=u32::MAX.into())
        });
        let first = table.optional("backoff", Value::duration);
        let longest = table.optional("max_backoff", |value| match (first, value.duration()?) {
            (Some(first), longest) if longest < first => {
                value.refuse(format!("it is below `backoff` ({})", show(first)))
            }
            (_, longest) => Some(longest),
        });
        retry.backoff = first.unwrap_or(retry.backoff.min(longest.unwrap_or(Duration::MAX)));
        retry.max_backoff = longest.unwrap_or(retry.max_backoff.max(retry.backoff));
    });
    let default = rules.breaker;
    table.set("breaker", &mut rules.breaker, |breaker| {
        if breaker.raw.is_table() {
            breaker.table(|table| {
                table
                    .optional("fail_after", Value::duration)
                    .map(Breaker::FailAfter)
            })
        } else {
            Some(if breaker.boolean()? {
                default
            } else {
                Breaker::Off
            })
        }
    });
}

fn order_by(value: &Value<'_>) -> Option<OrderBy> {
    if value.raw.is_str() {
        let by_key = value.choice(&[("feed", false), ("key", true)])?;
        return Some(if by_key { OrderBy::Key } else { OrderBy::Feed });
    }
    if !value.raw.is_table() {
        return value.expected(r#""feed", "key", { header = "name" } or { json = "/pointer" }"#);
    }
    value.table(|table| match table.one_of(&["header", "json"])? {
        ("header", name) => name.text().map(OrderBy::Header),
        (_, pointer) => pointer
            .matching(r#"a JSON pointer such as "/customer/id""#, is_pointer)
            .map(OrderBy::Json),
    })
}

fn is_pointer(text: &str) -> bool {
    text.starts_with('/')
        && text
            .split('~')
            .skip(1)
            .all(|rest| rest.starts_with(['0', '1']))
}

pub(super) fn read_end(table: &mut Table<'_>, end: &mut End, feed: Option<&FeedConfig>) {
    table.section("end", |table| {
        table.set("when", &mut end.when, |when| {
            when.choice(&[("never", Until::Never), ("sealed", Until::Sealed), ("empty", Until::Empty)])
        });
        end.window = table.optional("window", |value| {
            let window = value.duration()?;
            if feed.is_some_and(|feed| feed.kind() == "sqs") && window < Duration::from_secs(60) {
                value.warn("SQS's counts can lag by a minute or more, so with a shorter window a job may Complete while units remain");
            }
            Some(window)
        });
        end.interval = table.optional("interval", Value::duration);
        table.set("unreachable_after", &mut end.unreachable_after, Value::duration);
        end.stall_after = table.optional("stall_after", Value::duration);
    });
}
