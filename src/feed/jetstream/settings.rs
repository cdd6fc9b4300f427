//! Judges the settings of streams and consumers: which are refused, and which get a warning.

use std::time::Duration;

use super::fault::{Fault, Result};
use super::info::{Consumer, Stream};
use crate::feed::Durable;

/// Refuses a consumer that is not this durable's, or on which feedmill's promises would not hold.
pub(super) fn validate(consumer: &Consumer, durable: &Durable, server: [u32; 3]) -> Result<()> {
    let sorted = |subjects: &[String]| {
        let mut subjects = subjects.to_vec();
        subjects.sort();
        subjects
    };
    let (wanted, filters) = (&durable.subjects, consumer.filters());
    if !wanted.is_empty() && sorted(wanted) != sorted(filters) {
        let flaw = format!("has the filter {filters:?}, but `subjects` is {wanted:?}");
        return Err(refusal(consumer, &flaw));
    }
    validate_safety(consumer, server)
}

/// Refuses a consumer that could lose units, or would refuse a worker's pulls.
pub(super) fn validate_safety(consumer: &Consumer, server: [u32; 3]) -> Result<()> {
    let config = &consumer.config;
    let flaw = if !config.deliver_subject.is_empty() {
        "is a push consumer (`deliver_subject`), which sends units whether or not there is room"
    } else if config.ack_policy != "explicit" {
        &format!(
            "has the ack policy `{}` (`ack_policy`), under which a unit counts as done before it is",
            config.ack_policy.escape_debug()
        )
    } else if config.headers_only {
        "delivers headers only (`headers_only`), without the bodies"
    } else if !config.priority_groups.is_empty() {
        "has `priority_groups`, and feedmill's pulls name no group"
    } else if config.max_waiting == 1 {
        "has a `max_waiting` of 1, and a worker keeps several pulls open"
    } else if forgets_given_up(consumer, server) {
        &format!(
            "has a `max_deliver` of {}, and this server would lose count of the units that it \
             gives up on (-1 is safe, since feedmill limits the tries itself)",
            config.max_deliver
        )
    } else {
        return Ok(());
    };
    Err(refusal(consumer, flaw))
}

fn refusal(consumer: &Consumer, flaw: &str) -> Fault {
    Fault::fatal(format!(
        "the consumer `{}` {flaw}; change it, choose another `durable`, or remove it with `feedmill forget`",
        consumer.name
    ))
}

/// Whether a unit could use up `max_deliver` and leave no trace in the consumer's counts.
///
/// 2.9 keeps the count. Later servers drop it at a restart or a change of leader, until 2.15.1,
/// the first that was seen to keep it. From 2.11 on, a limit of one is never counted.
pub(super) fn forgets_given_up(consumer: &Consumer, server: [u32; 3]) -> bool {
    match consumer.config.max_deliver {
        ..=0 => false,
        1 => server >= [2, 10, 0],
        _ => ([2, 10, 0]..[2, 15, 1]).contains(&server),
    }
}

/// The subject to publish to, if the stream can store and confirm units.
pub(super) fn publishing_subject<'a>(
    name: &str,
    stream: &'a Stream,
    subject: Option<&'a str>,
) -> Result<&'a str> {
    let (config, subjects) = (&stream.config, &stream.config.subjects);
    let flaw = match subject.or(stream.only_subject()) {
        None => &format!("takes {subjects:?}; set `subject` to the one to publish to"),
        Some(subject) if !stream.takes(subject) => {
            &format!("takes {subjects:?}, and not the `subject` {subject:?}")
        }
        _ if config.no_ack => "has `no_ack` set, so it confirms nothing",
        _ if config.sealed => "is `sealed`, so it stores nothing more",
        _ if config.allow_msg_counter => "has `allow_msg_counter` set, so it stores only counters",
        Some(subject) => return Ok(subject),
    };
    Err(Fault::fatal(format!("the stream `{name}` {flaw}")))
}

/// Warns of the settings under which the server may lose the stream's entries.
pub(super) fn warn_of_stream(feed: &str, stream: &Stream) {
    if stream.config.storage == "memory" {
        let risk =
            "the stream's `storage` is memory, so its units are lost if all its servers stop";
        warn(feed, "storage", risk);
    }
    if stream.config.persist_mode == "async" {
        let risk = "the stream's `persist_mode` is async, so a crash of the server can lose units that it has confirmed";
        warn(feed, "persist_mode", risk);
    }
    let config = &stream.config;
    let replaces = config.max_msgs_per_subject > 0 && !config.discard_new_per_subject;
    for (setting, is_set) in [
        ("max_msgs_per_subject", replaces),
        ("allow_msg_ttl", config.allow_msg_ttl),
        ("allow_rollup_hdrs", config.allow_rollup_hdrs),
    ] {
        if is_set {
            let risk = format!(
                "under `{setting}`, the server may remove units that were not handled, and a job would not notice"
            );
            warn(feed, setting, &risk);
        }
    }
}

/// Warns of the settings under which the server may forget a durable. `None`: it is yet to be made.
pub(super) fn warn_of_durable(
    feed: &str,
    stream: &Stream,
    name: &str,
    consumer: Option<&Consumer>,
) {
    let inherited = stream.config.consumer_limits.inactive_threshold;
    let threshold = consumer.map_or(inherited, |it| it.config.inactive_threshold);
    let harm = match stream.needs_interest() {
        true => "the units that it has not settled are lost",
        false => "it begins again at its `start`",
    };
    if threshold > 0 && Durable::replayed_by(name).is_none() {
        let setting = match threshold == inherited {
            true => "consumer_limits.inactive_threshold",
            false => "inactive_threshold",
        };
        let idle = humantime::format_duration(Duration::from_nanos(threshold));
        let risk = format!(
            "under `{setting}`, the server deletes the durable {name:?} after {idle} without a pull, and then {harm}"
        );
        warn(feed, setting, &risk);
    }
    if consumer.is_some_and(|it| it.config.mem_storage) {
        let risk = format!(
            "the durable {name:?} has `mem_storage` set, so it loses its position if all its servers stop"
        );
        warn(feed, "mem_storage", &risk);
    }
}

fn warn(feed: &str, setting: &str, risk: &str) {
    tracing::warn!(event = "risky_setting", feed, setting, "{risk}");
}
