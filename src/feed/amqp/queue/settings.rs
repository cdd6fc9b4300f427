//! The arguments of a queue under which RabbitMQ drops messages, and what they mean for a worker.
//!
//! AMQP 0-9-1 has no call to read them. But a declare that differs from the queue is refused with
//! one argument's name and value, so repeating it with each answer reveals them all. That needs the
//! `configure` permission, and shows nothing that a policy sets.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use lapin::ErrorKind;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::link::Link;

/// RabbitMQ 4's delivery limit, where nothing sets another.
const DEFAULT_LIMIT: u64 = 20;
/// A queue that exists ignores this argument of streams, and one that was deleted a moment ago
/// cannot be created with it.
const PREVENTS_CREATION: (&str, i32) = ("x-initial-cluster-size", -1);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Settings {
    is_version_4: bool,
    is_transient: bool,
    auto_delete: bool,
    arguments: FieldTable,
}

/// Reads as much as the broker tells.
pub(super) async fn read(link: &Arc<Link>, queue: &ShortString) -> Result<Settings> {
    let mut settings = Settings {
        is_version_4: link.version().0 >= 4,
        ..Settings::default()
    };
    loop {
        let options = QueueDeclareOptions {
            durable: !settings.is_transient,
            auto_delete: settings.auto_delete,
            ..QueueDeclareOptions::default()
        };
        let mut arguments = settings.arguments.clone();
        arguments.insert(PREVENTS_CREATION.0.into(), PREVENTS_CREATION.1.into());
        let channel = link.channel().await?;
        let Err(error) = channel
            .queue_declare(queue.clone(), options, arguments)
            .await
        else {
            channel.finish().await?;
            return Ok(settings);
        };
        let ErrorKind::ProtocolError(refusal) = error.kind() else {
            return Err(error.into());
        };
        let before = settings.clone();
        settings.learn(refusal.get_message().as_str());
        if settings == before {
            return Ok(settings);
        }
    }
}

impl Settings {
    /// Takes the argument from a refusal such as "inequivalent arg 'x-expires' for queue 'q' in
    /// vhost '/': received none but current is the value '5' of type 'long'".
    fn learn(&mut self, refusal: &str) -> Option<()> {
        let (name, _) = refusal
            .split_once("inequivalent arg '")?
            .1
            .split_once('\'')?;
        let current = refusal.rsplit_once(" but current is ")?.1;
        let current = current
            .trim_start_matches("the value ")
            .strip_prefix('\'')?;
        let (text, kind) = match current.rsplit_once("' of type ") {
            Some(typed) => typed,
            None => (current.strip_suffix('\'')?, "'longstr'"),
        };
        let value = match kind {
            "'longstr'" => AMQPValue::LongString(text.into()),
            "'bool'" => AMQPValue::Boolean(text == "true"),
            _ => AMQPValue::LongLongInt(text.parse().ok()?),
        };
        match name {
            "durable" => self.is_transient = text == "false",
            "auto_delete" => self.auto_delete = text == "true",
            _ => drop(
                self.arguments
                    .insert(ShortString::try_new(name).ok()?, value),
            ),
        }
        Some(())
    }

    fn number(&self, name: &str) -> Option<i64> {
        self.arguments.inner().get(name)?.as_long_long_int()
    }

    fn text(&self, name: &str) -> Option<&[u8]> {
        let value = self.arguments.inner().get(name)?;
        Some(value.as_long_string()?.as_bytes())
    }

    /// Whether the broker has said that this is a quorum queue.
    pub fn is_quorum(&self) -> bool {
        self.text("x-queue-type") == Some(b"quorum")
    }

    fn has_dead_letter_exchange(&self) -> bool {
        self.arguments.contains_key("x-dead-letter-exchange")
    }

    /// Whether a full queue drops its oldest messages, and does not refuse new ones.
    fn drops_head(&self) -> bool {
        self.text("x-overflow")
            .is_none_or(|overflow| overflow == b"drop-head")
    }

    /// How often a message may be returned before the broker discards it, if an argument says so.
    fn delivery_limit(&self) -> Option<u64> {
        let limit = self.number("x-delivery-limit");
        match limit.filter(|_| !self.has_dead_letter_exchange())? {
            // A negative limit is none to RabbitMQ 4, and zero to RabbitMQ 3.
            ..0 => (!self.is_version_4).then_some(0),
            limit => Some(limit.unsigned_abs()),
        }
    }

    /// Refuses a queue on which merely stopping a worker would lose units.
    pub fn check(&self) -> Result<()> {
        if self.auto_delete {
            return Err(Fault::fatal(
                "the queue has `auto_delete`, so RabbitMQ would delete it with its messages when \
                 the worker unsubscribes; declare it without that",
            ));
        }
        if self.delivery_limit() == Some(0) {
            return Err(Fault::fatal(
                "the queue's `x-delivery-limit` allows no second delivery, so RabbitMQ would drop \
                 the prefetched messages whenever the worker stops; raise it, or add \
                 `x-dead-letter-exchange`",
            ));
        }
        Ok(())
    }

    /// The delivery, counted from 1, at which a unit is dead-lettered so that the broker does not
    /// drop it. That leaves three more deliveries to store the letter, or one under a low limit.
    pub fn last_delivery(&self) -> Option<u64> {
        let limits = [
            self.delivery_limit(),
            self.is_version_4.then_some(DEFAULT_LIMIT),
        ];
        let limit = limits.into_iter().flatten().min()?;
        Some(if limit >= DEFAULT_LIMIT {
            limit - 2
        } else {
            limit.clamp(2, DEFAULT_LIMIT - 2)
        })
    }

    /// The settings under which the broker discards messages by itself, and when it does.
    pub fn risks(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let has = |name| self.number(name).is_some();
        let discards = !self.has_dead_letter_exchange();
        let overflows = discards && self.drops_head();
        let full = "RabbitMQ drops its oldest messages when it is full; set `x-overflow` to `reject-publish`";
        [
            (
                self.is_transient,
                "durable = false",
                "it is lost with its messages when its node restarts",
            ),
            (
                has("x-expires"),
                "x-expires",
                "RabbitMQ deletes it with its messages once it has had no consumer for that long",
            ),
            (
                has("x-message-ttl") && discards,
                "x-message-ttl",
                "RabbitMQ drops the messages that wait for longer",
            ),
            (has("x-max-length") && overflows, "x-max-length", full),
            (
                has("x-max-length-bytes") && overflows,
                "x-max-length-bytes",
                full,
            ),
        ]
        .into_iter()
        .filter_map(|(applies, setting, risk)| applies.then_some((setting, risk)))
    }

    /// Why the broker may have removed units of a run, of which at most `most_counted` waited at once.
    pub fn may_have_dropped(
        &self,
        started: Option<Timestamp>,
        now: Timestamp,
        most_counted: u32,
    ) -> Option<String> {
        if let Some(limit) = self.number("x-max-length")
            && self.drops_head()
            && i64::from(most_counted) >= limit
        {
            return Some(format!(
                "the queue reached its `x-max-length` of {limit}, so its oldest units may have been dropped"
            ));
        }
        let ttl = Duration::from_millis(self.number("x-message-ttl")?.unsigned_abs());
        let started = started?;
        let age = Duration::try_from(now.duration_since(started)).ok()?;
        (age >= ttl).then(|| {
            format!(
                "the run began at {started:.0}, longer ago than the queue's `x-message-ttl` of {}, \
                 so units may have expired",
                humantime::format_duration(ttl)
            )
        })
    }
}
