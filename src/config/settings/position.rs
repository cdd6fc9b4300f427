//! Places in a log as people write them, in the config and on the command line.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::feed::Start;

/// What [`parse_start`] accepts.
pub(crate) const START: &str = r#""first", "next", an offset, or a time such as 2026-01-05, "2026-01-05 10:00", 2026-01-05T10:00:00Z or "2h ago""#;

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
        _ => match text.strip_suffix(" ago") {
            Some(age) => humantime::parse_duration(age).ok().map(Start::Ago),
            None => parse_time(text).map(Start::Time),
        },
    }
}

/// A time with no offset is in UTC, so that a config means the same on every machine.
fn parse_time(text: &str) -> Option<Timestamp> {
    // `date` and databases put a space before the offset.
    let text = text.replace(" +", "+").replace(" -", "-");
    let text = text.replace(" UTC", "Z");
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    // A civil time would drop a zone's name without a word.
    let civil: DateTime = text.parse().ok().filter(|_| !text.contains('['))?;
    Offset::UTC.to_timestamp(civil).ok()
}
