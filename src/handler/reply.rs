//! Reads the reply object of a coprocess or an HTTP endpoint.
//! Whatever is in doubt acknowledges nothing.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use super::text;
use crate::unit::object::ResultObject;
use crate::unit::{Answer, Batch, Results, Verdict};

/// The longest reply: room for a reason of 1 KiB on each of 10,000 units.
pub(super) const LIMIT: usize = 16 << 20;

/// The most bytes and the most results that one call may give a pipeline that has an output.
pub(super) const RESULTS_LIMIT: usize = 64 << 20;
pub(super) const MOST_RESULTS: usize = 1_000_000;

/// The longest delay that a handler can ask for. More is taken as this.
pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply<'a> {
    batch: Option<u64>,
    failed: Option<Vec<Failure>>,
    error: Option<String>,
    unavailable: Option<String>,
    after: Option<String>,
    /// The outer `Option` says whether the key is there.
    #[serde(borrow, default, deserialize_with = "present")]
    results: Option<Option<Vec<ResultObject<'a>>>>,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `index`")]
struct Failure {
    index: usize,
    verdict: Option<Kind>,
    reason: Option<String>,
    after: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Retry,
    Reject,
    Unavailable,
}

/// Whether a reply must say which batch it is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Number {
    Required,
    /// An HTTP response belongs to its request anyway.
    Optional,
}

/// Whether this is meant as a reply: an object with `batch` or `failed`. It counts
/// even if the JSON breaks further on, or a garbled list of failures would pass as success.
pub(super) fn is_reply(bytes: &[u8]) -> bool {
    struct Keys<'a>(&'a mut bool);

    impl<'de> Visitor<'de> for Keys<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
            while let Some(key) = object.next_key::<String>()? {
                if key == "batch" || key == "failed" {
                    *self.0 = true;
                    break;
                }
                object.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }

    let mut found = false;
    let _ = serde_json::Deserializer::from_slice(trim(bytes)).deserialize_map(Keys(&mut found));
    found
}

/// Drops white space, and the byte-order mark that .NET's writers begin with.
pub(super) fn trim(bytes: &[u8]) -> &[u8] {
    bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(bytes)
        .trim_ascii()
}

/// Whether this names the batch, and so is no stray print.
pub(super) fn is_for(bytes: &[u8], batch: &Batch) -> bool {
    #[derive(Deserialize)]
    struct Numbered {
        batch: u64,
    }

    serde_json::from_slice(trim(bytes)).is_ok_and(|it: Numbered| it.batch == batch.number)
}

/// The longest reply or response that is read.
pub(super) fn limit(has_results: bool) -> usize {
    if has_results { RESULTS_LIMIT } else { LIMIT }
}

pub(super) fn check_length(bytes: &[u8], limit: usize) -> Result<(), String> {
    match bytes.len() > limit {
        true => Err(not_valid(format!("it is longer than {} MiB", limit >> 20))),
        false => Ok(()),
    }
}

fn not_valid(fault: String) -> String {
    format!("the handler's reply is not valid: {fault}")
}

/// The answer that a reply gives, or why it is not a valid reply to this batch.
/// It may have results only if there is somewhere to put them.
pub(super) fn parse(
    bytes: &[u8],
    batch: &Batch,
    number: Number,
    results: Option<&mut Results>,
) -> Result<Answer, String> {
    read(trim(bytes), batch, number, results).map_err(not_valid)
}

fn read(
    bytes: &[u8],
    batch: &Batch,
    number: Number,
    results: Option<&mut Results>,
) -> Result<Answer, String> {
    // serde would take a list for the fields in their order.
    if !bytes.starts_with(b"{") {
        return Err(r#"it is not an object such as {"batch":N}"#.into());
    }
    let mut reply: Reply<'_> = serde_json::from_slice(bytes).map_err(|e| text::json_fault(&e))?;
    match reply.batch {
        Some(other) if other != batch.number => {
            return Err(format!("it is for batch {other}, not {}", batch.number));
        }
        None if number == Number::Required => return Err("it has no `batch`".into()),
        _ => {}
    }
    match (reply.results.take(), results) {
        (None, _) => answer(reply, batch),
        (Some(_), None) => Err("it has `results`, and the pipeline has no `output`".into()),
        (Some(entries), Some(results)) => {
            let answer = answer(reply, batch)?;
            collect(entries.unwrap_or_default(), batch.units.len(), results)?;
            Ok(answer)
        }
    }
}

fn collect(entries: Vec<ResultObject<'_>>, units: usize, to: &mut Results) -> Result<(), String> {
    if entries.len() > MOST_RESULTS {
        return Err(format!("it has more than {MOST_RESULTS} results"));
    }
    for entry in entries {
        let index = entry.index();
        if index >= units {
            return Err(format!(
                "a result names index {index} in a batch of {units}"
            ));
        }
        let result = entry.into_unit();
        to.push(
            index,
            result.map_err(|why| format!("in a result for index {index}, {why}"))?,
        );
    }
    Ok(())
}

fn answer(reply: Reply<'_>, batch: &Batch) -> Result<Answer, String> {
    let failed = reply.failed.unwrap_or_default();
    match (reply.unavailable, reply.error) {
        (Some(reason), _) => Ok(Answer::Unavailable {
            reason: text::reason(&reason),
            after: delay(reply.after)?,
        }),
        _ if reply.after.is_some() => {
            Err("`after` belongs with `unavailable` or in an entry of `failed`".into())
        }
        (None, Some(error)) => Ok(Answer::Failed(text::reason(&error))),
        (None, None) if failed.is_empty() => Ok(Answer::Done),
        (None, None) => verdicts(failed, batch.units.len()).map(Answer::Each),
    }
}

fn verdicts(mut failed: Vec<Failure>, units: usize) -> Result<Vec<(usize, Verdict)>, String> {
    failed.sort_by_key(|failure| failure.index);
    if let Some(last) = failed.last().filter(|last| last.index >= units) {
        return Err(format!(
            "it names index {} in a batch of {units}",
            last.index
        ));
    }
    if let Some(pair) = failed
        .windows(2)
        .find(|pair| pair[0].index == pair[1].index)
    {
        return Err(format!("it names index {} twice", pair[0].index));
    }
    let verdict = |failure: Failure| {
        let reason = text::reason(
            failure
                .reason
                .as_deref()
                .unwrap_or("the handler gave no reason"),
        );
        let after = delay(failure.after)?;
        let verdict = match failure.verdict.unwrap_or(Kind::Retry) {
            Kind::Retry => Verdict::Retry { reason, after },
            Kind::Reject => Verdict::Reject { reason },
            Kind::Unavailable => Verdict::Unavailable { reason, after },
        };
        Ok((failure.index, verdict))
    };
    failed.into_iter().map(verdict).collect()
}

fn delay(after: Option<String>) -> Result<Option<Duration>, String> {
    let parsed = after.as_deref().map(humantime::parse_duration).transpose();
    let delay = parsed.map_err(|_| r#"`after` is not a duration such as "30s""#)?;
    Ok(delay.map(|delay| delay.min(LONGEST_DELAY)))
}
