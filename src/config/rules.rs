//! The keys that say in which order and how fast units run, and how one waits after a failure.

use std::time::Duration;

use super::feeds::{FeedConfig, FeedKind};
use super::reader::{
    Shape, Table, YEAR, boolean, duration, duration_in, integer, matching, number, one_of, show,
    size, table, text, words,
};
use crate::engine::Rules;
use crate::pipeline::{Breaker, OrderBy, Park, Retry};

/// Reads `suspended`, `rate`, `order_by`, `retry` and `breaker`.
pub(super) fn read_rules(table: &mut Table<'_>, rules: &mut Rules, feed: Option<&FeedConfig>) {
    table
        .key(
            "suspended",
            "It takes nothing, and stays ready. Default: false.",
        )
        .set(&mut rules.is_suspended, boolean());
    rules.rate = table
        .key("rate", "The most units a second.")
        .optional(number(0.000_01..=1e9));
    let is_fifo = feed.is_some_and(
        |feed| matches!(&feed.kind, FeedKind::Sqs { queue, .. } if queue.ends_with(".fifo")),
    );
    rules.order_by = table
        .key("order_by", "What stays in order.")
        .optional(order_by())
        .or(is_fifo.then_some(OrderBy::Key));
    table
        .key("retry", "How a unit that failed is tried again.")
        .section(|table| read_retry(table, rules));
    let breaker = table
        .key("breaker", "Pauses on a run of failures.")
        .optional(breaker(rules.breaker));
    if let Some(read) = breaker {
        (rules.breaker, rules.breaker_by, rules.give_up_after) = read;
    }
}

fn read_retry(table: &mut Table<'_>, rules: &mut Rules) {
    if table.get("schedule").is_some() {
        let why = "`schedule` already gives one try more than it has delays; remove one of the two";
        table.forbid("attempts", why);
        let why = "`schedule` already gives every delay; remove one of the two";
        table.forbid("backoff", why);
    }
    read_backoff(table, &mut rules.retry);
    table
        .key(
            "schedule",
            "The delays between tries, in place of attempts and backoff.",
        )
        .set(&mut rules.schedule, duration().list());
    rules.max_age = table
        .key(
            "max_age",
            "A unit that has waited this long is dead-lettered.",
        )
        .optional(duration());
}

fn read_backoff(table: &mut Table<'_>, retry: &mut Retry) {
    table
        .key("attempts", "Every try, the first too. Default: 5.")
        .set(&mut retry.attempts, integer(1..=u32::MAX.into()));
    let first = table
        .key("backoff", "The first delay. Default: 1s.")
        .optional(duration());
    let longest = duration().then(|value, longest| match first {
        Some(first) if longest < first => {
            value.refuse(format!("it is below `backoff` ({})", show(first)))
        }
        _ => Some(longest),
    });
    let longest = table
        .key("max_backoff", "The longest delay. Default: 1m.")
        .optional(longest);
    retry.backoff = first.unwrap_or(retry.backoff.min(longest.unwrap_or(Duration::MAX)));
    retry.max_backoff = longest.unwrap_or(retry.max_backoff.max(retry.backoff));
}

/// The breaker, with its `by` and its `give_up_after`.
fn breaker<'s>(default: Breaker) -> Shape<'s, (Breaker, Option<OrderBy>, Option<Duration>)> {
    let switch = boolean().map(move |on| (if on { default } else { Breaker::Off }, None, None));
    switch.or_table(table(move |keys| {
        let breaker = keys
            .key("fail_after", "A job paused this long fails. Default: 10m.")
            .optional(duration().map(Breaker::FailAfter));
        let by = keys
            .key("by", "Pauses only the units that share this.")
            .optional(breaker_by());
        let give_up_after = keys
            .key(
                "give_up_after",
                "Dead-letters the only unit to probe with, after this long.",
            )
            .optional(duration());
        Some((breaker.unwrap_or(default), by, give_up_after))
    }))
}

/// Reads `park`, and says whether it was written.
pub(super) fn read_park(table: &mut Table<'_>, rules: &mut Rules, can_park: bool) -> bool {
    const NO_STORE: &str = "there is no store to park units in; add a [store] table \
                            with kind = \"postgres\", or kind = \"local\" for one machine";
    let park = park().then(move |value, park| match can_park || park == Park::OFF {
        true => Some(park),
        false => value.refuse(NO_STORE),
    });
    table
        .key("park", "When units that must wait move to the store.")
        .set(&mut rules.park, park);
    table.get("park").is_some()
}

fn park<'s>() -> Shape<'s, Park> {
    let switch = boolean().map(|on| if on { Park::default() } else { Park::OFF });
    switch.or_table(table(|keys| {
        let mut park = Park::default();
        keys.key(
            "after",
            "Parks a unit whose next try is further off. Default: 10s.",
        )
        .set(&mut park.after, duration_in(Duration::ZERO..=YEAR));
        keys.key("units", "The most units in the store. Default: 1000000.")
            .set(&mut park.units, integer(1..=i64::MAX as u64));
        keys.key("bytes", "The most bytes in the store. Default: 4GiB.")
            .set(&mut park.bytes, size().map(|bytes| bytes as u64));
        Some(park)
    }))
}

fn order_by<'s>() -> Shape<'s, OrderBy> {
    const WHAT: &str = r#""feed", "key", "id", { header = "name" } or { json = "/pointer" }"#;
    let named = [
        ("feed", OrderBy::Feed),
        ("key", OrderBy::Key),
        ("id", OrderBy::Id),
    ];
    selector(&named, WHAT)
}

fn breaker_by<'s>() -> Shape<'s, OrderBy> {
    const WHAT: &str = r#""key", "id", { header = "name" } or { json = "/pointer" }"#;
    let named = [("key", OrderBy::Key), ("id", OrderBy::Id)];
    selector(&named, WHAT).read_with(|value, selector| match value.raw().as_str() {
        Some("feed") => value.refuse("without `by` the whole feed is paused already; remove it"),
        _ => selector.read(value),
    })
}

/// One of these words, or a table that names a header or a field.
pub(super) fn selector<'s>(named: &[(&'static str, OrderBy)], what: &'s str) -> Shape<'s, OrderBy> {
    let pointer = matching(r#"a JSON pointer such as "/customer/id""#, is_pointer);
    words(named)
        .or_table(one_of([
            (
                "header",
                "The units with the same value of this header.",
                text().map(OrderBy::Header),
            ),
            (
                "json",
                "The units with the same value at this JSON pointer.",
                pointer.map(OrderBy::Json),
            ),
        ]))
        .expecting(what, |raw| raw.is_str() || raw.is_table())
}

fn is_pointer(text: &str) -> bool {
    text.starts_with('/')
        && text
            .split('~')
            .skip(1)
            .all(|rest| rest.starts_with(['0', '1']))
}
