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
