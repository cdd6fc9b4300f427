//! A place in a log, and what to say when a durable's `start` comes too late to matter.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

/// A place in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// The oldest entry retained.
    First,
    /// After the newest entry.
    Next,
    /// This offset.
    Offset(u64),
    /// The first entry published at or after this time.
    Time(Timestamp),
    /// As [`Time`](Self::Time), this long before the durable is created or moved.
    Ago(Duration),
}

impl Start {
    /// Logs that this start has no effect on a durable that exists, if someone may expect it to.
    /// `recorded` is the start that it had when it was made or last moved, if the feed knows.
    pub(super) fn report_unused(self, feed: &str, name: &str, recorded: Option<&str>) {
        let unused =
            format_args!("`start = \"{self}\"` has no effect; `feedmill seek` moves a durable");
        match recorded {
            Some(recorded) if recorded != self.to_string() => tracing::warn!(
                event = "start_has_no_effect",
                feed,
                durable = name,
                "the durable `{name}` began with `start = {recorded:?}` and goes on from where it is, so {unused}"
            ),
            None if self != Self::First => tracing::info!(
                event = "start_has_no_effect",
                feed,
                durable = name,
                "the durable `{name}` exists and goes on from where it is, so {unused}"
            ),
            _ => {}
        }
    }
}

/// The form that a config takes. Feeds store it, so it must not change.
impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::First => f.write_str("first"),
            Self::Next => f.write_str("next"),
            Self::Offset(offset) => offset.fmt(f),
            Self::Time(time) => time.fmt(f),
            Self::Ago(age) => write!(f, "{} ago", humantime::format_duration(*age)),
        }
    }
}

/// The time that is `age` before `now`. No log has entries from before 1970.
pub(crate) fn before(now: Timestamp, age: Duration) -> Timestamp {
    let time = now.checked_sub(age).unwrap_or_default();
    time.max(Timestamp::UNIX_EPOCH)
}
