//! The header that carries a unit's first id and time across a hop.
//!
//! Its value is `1 TIME ID`, where 1 is the format's version, an unknown time is `-`, and an
//! unknown id is left out. It is one header for both, since SQS allows only ten.

use std::fmt::Write;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::{Unit, UnitId};

const HEADER: &str = "feedmill-kept";
const VERSION: &str = "1 ";
const NO_TIME: &str = "-";
/// An id reaches a handler in a variable or an HTTP header, and both have limits.
const MAX_ID: usize = 1024;

/// Makes a unit that is about to be published keep its `id` and its `timestamp`.
pub(crate) fn carry(unit: &mut Unit) {
    strip(unit);
    let id = unit.id.as_ref().map(UnitId::to_string);
    let mut value = match unit.timestamp.filter(is_plain_time) {
        Some(time) => format!("{VERSION}{time}"),
        None if id.is_some() => format!("{VERSION}{NO_TIME}"),
        None => return,
    };
    let _ = match id.filter(|id| !id.is_empty()) {
        Some(id) if is_plain_id(&id) => write!(value, " {id}"),
        // Its hash is as good for telling repeats.
        Some(id) => {
            let hash = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(id));
            write!(value, " sha256-{hash}")
        }
        None => Ok(()),
    };
    unit.headers.push(HEADER, value);
}

/// Whether a unit that has arrived carries any. This is asked of every unit.
pub(crate) fn is_carried(unit: &Unit) -> bool {
    unit.headers.get(HEADER).is_some()
}

/// Makes them the unit's own, and hides their header. A value that `carry` could not have made is ignored.
pub(crate) fn restore(unit: &mut Unit) {
    let header = unit.headers.remove(HEADER);
    if let Some((time, id)) = header.as_ref().and_then(|value| parse(value.as_str()?)) {
        unit.timestamp = time.or(unit.timestamp);
        unit.id = id.map(UnitId::new).or(unit.id.take());
    }
}

/// Removes the header, and changes nothing else.
pub(crate) fn strip(unit: &mut Unit) {
    unit.headers.remove(HEADER);
}

/// The id that a unit carries, for a broker that has a place of its own for one.
#[cfg(feature = "amqp")]
pub(crate) fn carried_id(unit: &Unit) -> Option<&str> {
    parse(unit.headers.text(HEADER)?)?.1
}

fn parse(value: &str) -> Option<(Option<Timestamp>, Option<&str>)> {
    let rest = value.strip_prefix(VERSION)?;
    let (time, id) = match rest.split_once(' ') {
        Some((time, id)) => (time, Some(is_plain_id(id).then_some(id)?)),
        None => (rest, None),
    };
    match time {
        NO_TIME => Some((None, id)),
        time => Some((Some(time.parse().ok().filter(is_plain_time)?), id)),
    }
}

fn is_plain_id(id: &str) -> bool {
    (1..=MAX_ID).contains(&id.len()) && id.trim() == id && !id.contains(char::is_control)
}

/// No broker gives a time before 1970.
fn is_plain_time(time: &Timestamp) -> bool {
    *time >= Timestamp::UNIX_EPOCH
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unit::HeaderValue;

    fn unit(id: Option<&str>, time: &str) -> Unit {
        let mut unit = Unit::new("body").with_header("other", "x");
        (unit.id, unit.timestamp) = (id.map(UnitId::new), time.parse().ok());
        unit
    }

    fn delivered() -> Unit {
        unit(Some("second"), "2026-02-02T00:00:00Z")
    }

    fn after_hop(mut sent: Unit) -> Unit {
        carry(&mut sent);
        let mut arrived = delivered();
        arrived.headers = sent.headers;
        restore(&mut arrived);
        arrived
    }

    #[test]
    fn the_header_is_as_earlier_versions_wrote_it() {
        let mut sent = unit(Some("a b#p.0"), "2026-01-05T10:00:00.000000001Z");
        assert_eq!(after_hop(sent.clone()), sent);
        carry(&mut sent);
        let value = "1 2026-01-05T10:00:00.000000001Z a b#p.0";
        assert_eq!(sent.headers.text("feedmill-kept"), Some(value));
    }

    #[test]
    fn what_a_unit_lacks_comes_from_its_new_feed() {
        let first = "2026-01-05T10:00:00Z";
        assert_eq!(after_hop(unit(None, "")), delivered());
        assert_eq!(after_hop(unit(None, first)), unit(Some("second"), first));
        let no_time = after_hop(unit(Some("a"), ""));
        assert_eq!(no_time, unit(Some("a"), "2026-02-02T00:00:00Z"));
    }

    #[test]
    fn an_id_that_a_header_cannot_hold_is_kept_as_its_hash() {
        let kept = |id: &str| after_hop(unit(Some(id), "")).id.unwrap().to_string();
        for odd in ["a\r\nb", " a", &"x".repeat(MAX_ID + 1)] {
            assert!(kept(odd).starts_with("sha256-"));
            assert_eq!(kept(odd), kept(odd));
            assert_ne!(kept(odd), kept("a\0"));
        }
    }

    #[test]
    fn a_header_that_feedmill_could_not_have_made_is_dropped() {
        let long = format!("1 - {}", "x".repeat(MAX_ID + 1));
        let before_1970 = "1 1900-01-01T00:00:00Z a";
        let texts = [
            "",
            "2 - a",
            "1 soon a",
            "1 - a\0",
            "1 - ",
            &long,
            before_1970,
        ];
        for value in texts.map(HeaderValue::from).into_iter().chain([7.into()]) {
            let mut forged = delivered().with_header(HEADER, value);
            forged.headers.push(HEADER, "1 - repeated");
            restore(&mut forged);
            assert_eq!(forged, delivered());
        }
    }
}
