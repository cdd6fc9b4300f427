//! The keys that tune a pipeline. Where its feed is unknown, the checks that need it are left out.

mod position;

use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::feeds::FeedConfig;
use super::reader::{
    DAY, NAME, Shape, Table, Value, duration, duration_in, integer, is_name, matching, size, table,
    text, words,
};
use super::subject::is_filter;
use crate::engine::Rules;
use crate::feed::{Checkpoint, Durable, Start};
use crate::pipeline::{Concurrency, End, Until};
pub(crate) use position::{START, parse_start};

const MAX_BATCH: u64 = 1_000_000;
const MAX_CONCURRENCY: u64 = 10_000;
const MAX_HOLD: u64 = 100_000_000;

fn start<'s>() -> Shape<'s, Start> {
    let offset = || integer(0..=i64::MAX as u64).map(Start::Offset);
    let schema = move || json!({ "anyOf": [text().schema(), offset().schema()] });
    Shape::new(schema, move |value| {
        if value.raw().is_integer() {
            offset().read(value)
        } else if let Some(time) = value.raw().as_datetime() {
            let advice = "a time needs a date, as in 2026-01-05T10:00:00Z";
            parse_start(&time.to_string()).or_else(|| value.refuse(advice))
        } else {
            value.parsed(START, parse_start)
        }
    })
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
        let why = "a queue has no position to start from; only a log has";
        table.forbid("start", why);
    }
    if kind.is_some_and(|kind| kind != "jetstream") {
        let why = "only a `jetstream` feed can be filtered by subject";
        table.forbid("subjects", why);
    }
    if feed.is_some_and(|feed| feed.partition_subject().is_some()) {
        let why = "the feed's `subject` chooses what each partition has; \
                   put these words or wildcards there, beside `{partition}`";
        table.forbid("subjects", why);
    }
    if kind.is_some_and(|kind| kind != "amqp-stream") {
        let why = "only an `amqp-stream` feed has a choice of where its offset is kept";
        table.forbid("checkpoint", why);
    }
    let unused = "it has no effect on a queue, whose readers always share the work";
    let name = matching(NAME, is_name).warn_if(is_queue, unused);
    table
        .key(
            "durable",
            "Names the position in a log. Default: the pipeline's name.",
        )
        .set(&mut durable.name, name);
    let is_super_stream =
        kind == Some("amqp-stream") && feed.is_some_and(FeedConfig::has_partitions);
    let start = start().then(move |value, start| match start {
        Start::Offset(_) if is_super_stream => value.refuse(
            "each partition of a super stream counts its own offsets; give a time, \
             or place each with `feedmill seek PIPELINE OFFSET --partition N`",
        ),
        _ => Some(start),
    });
    table
        .key(
            "start",
            r#"first, next, an offset, a date, a time or "2h ago"."#,
        )
        .set(&mut durable.start, start);
    let subject = matching(r#"a subject such as "orders.eu" or "orders.>""#, is_filter);
    table
        .key("subjects", "The JetStream subjects to take.")
        .set(&mut durable.subjects, subject.one_or_list());
    let local = Checkpoint::Local(state_dir.to_owned());
    let checkpoint = words(&[("broker", Checkpoint::Broker), ("local", local)]);
    let checkpoint = checkpoint.then(move |value, checkpoint| match checkpoint {
        Checkpoint::Local(_) if is_super_stream => value.refuse(
            "partitions move between workers, so their positions must be kept in the broker",
        ),
        _ => Some(checkpoint),
    });
    table
        .key("checkpoint", "Where a RabbitMQ stream's offset is kept.")
        .set(&mut durable.checkpoint, checkpoint);
    // SQS counts whole seconds, up to 12 hours. Elsewhere a renewal needs time to arrive.
    let lease = duration_in(match kind {
        Some("sqs") => Duration::from_secs(1)..=DAY / 2,
        _ => Duration::from_millis(100)..=DAY * 7,
    });
    let is_amqp = matches!(kind, Some("amqp-stream" | "amqp-queue")) && !is_super_stream;
    let unused =
        "it has no effect on AMQP, where a unit is held for as long as its channel is open";
    table
        .key("lease", "The ack wait or visibility timeout. Default: 30s.")
        .set(&mut durable.lease, lease.warn_if(is_amqp, unused));
}

/// Reads `batch`, `concurrency` and `hold`. A default gives way to a value that was written.
pub(super) fn read_sizes(table: &mut Table<'_>, rules: &mut Rules, raw: bool) {
    const ONE_AT_A_TIME: &str = "this handler's format is \"raw\", which takes one unit at a time; \
                                 give it another `format`, or raise `concurrency`";
    let (mut units, mut bytes) = (raw.then_some(1), None);
    table.key("batch", "When a batch closes.").section(|batch| {
        let count = integer(1..=MAX_BATCH).then(|value, count| match count {
            2.. if raw => value.refuse(ONE_AT_A_TIME),
            _ => Some(Some(count)),
        });
        batch
            .key(
                "size",
                "The most units. Default: 100, or 1 for a raw handler.",
            )
            .set(&mut units, count);
        bytes = batch
            .key("bytes", "The most bytes. Default: 4MiB.")
            .optional(size());
        batch
            .key("wait", "The longest that a unit waits. Default: 100ms.")
            .set(&mut rules.batch.wait, duration_in(Duration::ZERO..=DAY));
    });
    table
        .key("concurrency", "Batches at once.")
        .set(&mut rules.concurrency, concurrency());
    let hold = table.key("hold", "The most that is kept in memory.");
    hold.section(|hold| {
        let fits = |batch: Option<usize>, key: &'static str| {
            move |value: &Value<'_>, held: usize| match batch {
                Some(batch) if held < batch => value.refuse(format!(
                    "it is below `batch.{key}` ({batch}), so a batch could never fill"
                )),
                _ => Some(held),
            }
        };
        rules.hold_units = hold
            .key("units", "Default: 10000.")
            .optional(integer(1..=MAX_HOLD).then(fits(units, "size")));
        rules.hold_bytes = hold
            .key("bytes", "Default: 64MiB.")
            .optional(size().then(fits(bytes, "bytes")));
    });
    let batch = &mut rules.batch;
    batch.size = units.unwrap_or(batch.size.min(rules.hold_units.unwrap_or(usize::MAX)));
    batch.bytes = bytes.unwrap_or(batch.bytes.min(rules.hold_bytes.unwrap_or(usize::MAX)));
}

fn concurrency<'s>() -> Shape<'s, Concurrency> {
    let slots = || integer::<usize>(1..=MAX_CONCURRENCY);
    slots().map(Concurrency::from).or_table(table(move |range| {
        let min = range.key("min", "The fewest. Default: 1.");
        let min = min.optional(slots()).unwrap_or(1);
        let max = range.key("max", "The most.").required(slots())?;
        if min > max {
            let message = format!("`min` ({min}) is above `max` ({max})");
            return range.value().refuse(message);
        }
        Some(Concurrency { min, max })
    }))
}

pub(super) fn read_end(table: &mut Table<'_>, end: &mut End, feed: Option<&FeedConfig>) {
    const COUNTS_LAG: &str = "SQS's counts can lag by a minute or more, \
                              so with a shorter window a job may Complete while units remain";
    const NO_LAST_ENTRY: &str = "a queue has no last entry to catch up with; \
                                 use \"empty\" or \"sealed\", or bound a run with `--limit`";
    let when = words(&[
        ("never", Until::Never),
        ("sealed", Until::Sealed),
        ("empty", Until::Empty),
        ("caught-up", Until::CaughtUp),
    ]);
    let when = when.then(|value, when| match when {
        Until::CaughtUp if feed.is_some_and(FeedConfig::is_queue) => value.refuse(NO_LAST_ENTRY),
        _ => Some(when),
    });
    table
        .key("when", "Default: never.")
        .set(&mut end.when, when);
    end.sealed_within = table
        .key("sealed_within", "Ignore an end marker older than this.")
        .optional(duration());
    let window = duration().then(|value, window| {
        if feed.is_some_and(|feed| feed.kind() == "sqs") && window < Duration::from_secs(60) {
            value.warn(COUNTS_LAG);
        }
        Some(window)
    });
    end.window = table
        .key("window", "How long approximate counts must read empty.")
        .optional(window);
    end.interval = table
        .key("interval", "How often approximate counts are read.")
        .optional(duration());
    table
        .key(
            "unreachable_after",
            "A job with no broker this long fails. Default: 2m.",
        )
        .set(&mut end.unreachable_after, duration());
    end.stall_after = table
        .key(
            "stall_after",
            "A job that settles nothing this long is Stalled.",
        )
        .optional(duration());
}
