//! The headers that turn a unit into a dead letter, and back.

use std::fmt::Display;

use jiff::Timestamp;

use super::{Origin, Unit, UnitId};

pub(crate) const REASON: &str = "feedmill-reason";
pub(crate) const ATTEMPTS: &str = "feedmill-attempts";
pub(crate) const PIPELINE: &str = "feedmill-pipeline";
pub(crate) const FEED: &str = "feedmill-feed";
pub(crate) const ID: &str = "feedmill-id";
pub(crate) const FAILED_AT: &str = "feedmill-failed-at";
/// Where the unit failed. Only a pipeline that has steps sets it.
pub(crate) const STAGE: &str = "feedmill-stage";
pub(crate) const IN_STEPS: &str = "steps";
pub(crate) const IN_HANDLER: &str = "handler";
/// A crash can make two letters of one unit. An output that is exactly once knows them by this.
const ORIGIN: &str = "feedmill-origin";
const PUBLISHED_AT: &str = "feedmill-published-at";

/// Parts a reason from its detail. No reason from outside the process holds a control character.
const DETAIL: char = '\u{1f}';

/// A reason whose end may quote a unit or a response, and so goes only into the dead letter.
pub(crate) fn with_detail(reason: impl Display, detail: impl Display) -> String {
    format!("{reason}{DETAIL}{detail}")
}

/// The part of a reason that may be logged.
pub(crate) fn without_detail(reason: &str) -> &str {
    reason.split(DETAIL).next().unwrap_or(reason)
}

/// All of a reason, as a dead letter has it.
pub(crate) fn in_full(reason: &str) -> String {
    reason.replace(DETAIL, ": ")
}

/// Why and where a unit failed.
pub(crate) struct DeadLetterInfo<'a> {
    pub reason: &'a str,
    pub attempts: u32,
    pub pipeline: &'a str,
    pub feed: &'a str,
    pub at: Timestamp,
    pub stage: Option<&'a str>,
    pub origin: Option<Origin>,
}

/// Adds the dead letter's headers. A unit that fails again keeps its first id and time.
pub(crate) fn mark(unit: &mut Unit, info: &DeadLetterInfo<'_>) {
    let headers = &mut unit.headers;
    headers.set(REASON, in_full(info.reason));
    headers.set(ATTEMPTS, info.attempts.to_string());
    headers.set(PIPELINE, info.pipeline);
    headers.set(FEED, info.feed);
    headers.set(FAILED_AT, format!("{:.3}", info.at));
    match info.stage {
        Some(stage) => headers.set(STAGE, stage),
        None => drop(headers.remove(STAGE)),
    }
    match info.origin {
        Some(Origin { number, print }) => headers.set(ORIGIN, format!("1 {number} {print}")),
        None => drop(headers.remove(ORIGIN)),
    }
    if let (None, Some(id)) = (headers.get(ID), &unit.id) {
        headers.set(ID, id.to_string());
    }
    if headers.get(PUBLISHED_AT).is_none() {
        let time = unit.timestamp.map(|at| at.to_string());
        headers.set(PUBLISHED_AT, time.as_deref().unwrap_or("unknown"));
    }
}

/// Makes a dead letter the unit that failed, but for the headers that the next two take.
pub(crate) fn restore(letter: &mut Unit) {
    if let Some(id) = letter.headers.remove(ID) {
        letter.id = Some(UnitId::new(id.to_text()));
    }
    if let Some(time) = letter.headers.remove(PUBLISHED_AT) {
        letter.timestamp = time.to_text().parse().ok();
    }
    for name in [REASON, ATTEMPTS, PIPELINE, FEED, FAILED_AT] {
        letter.headers.remove(name);
    }
}

/// The origin that a letter's unit had in its own feed, if the letter says. The 1 is the format's version.
pub(crate) fn take_origin(letter: &mut Unit) -> Option<Origin> {
    let header = letter.headers.remove(ORIGIN)?;
    let (number, print) = header.as_str()?.strip_prefix("1 ")?.split_once(' ')?;
    Some(Origin {
        number: number.parse().ok().filter(|number| *number < 1 << 63)?,
        print: print.parse().ok()?,
    })
}

/// Whether a letter had passed the steps when it failed.
pub(crate) fn take_has_passed(letter: &mut Unit) -> bool {
    (letter.headers.remove(STAGE)).is_some_and(|stage| stage.to_text() == IN_HANDLER)
}

/// Whether `given` is `id`, with or without the mark that a local log puts before the offset.
pub(crate) fn is_id(given: &str, id: &str) -> bool {
    given == id || without_mark(id).is_some_and(|it| it == given)
}

fn without_mark(id: &str) -> Option<String> {
    let (log, rest) = id.split_once('@')?;
    let (mark, offset) = rest.split_once(':')?;
    let is_mark = mark.len() == 6 && mark.bytes().all(|it| it.is_ascii_alphanumeric());
    is_mark.then(|| format!("{log}:{offset}"))
}

/// Picks dead letters by `--id` and `--reason`. The default picks all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    /// Any of these: the id that the unit had in its source, or the letter's own.
    pub ids: Vec<String>,
    /// Text that the reason contains.
    pub reason: Option<String>,
}

impl Selection {
    pub fn matches(&self, letter: &Unit) -> bool {
        let is_named = |id: &String| {
            letter.headers.text(ID).is_some_and(|it| is_id(id, it))
                || letter
                    .id
                    .as_ref()
                    .is_some_and(|own| is_id(id, &own.to_string()))
        };
        let reason = letter.headers.text(REASON).unwrap_or_default();
        (self.ids.is_empty() || self.ids.iter().any(is_named))
            && self
                .reason
                .as_ref()
                .is_none_or(|text| reason.contains(text))
    }
}
