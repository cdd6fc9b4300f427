//! The shapes of strings, numbers, durations and sizes. No error quotes a secret.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde_json::{Value as Json, json};
use toml::de::DeValue;
use url::Url;

use super::shape::{Shape, or_substituted};
use super::value::Value;
use crate::config::error::{list, suggest};
use crate::config::template::Template;

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// No timer needs more, and it keeps every deadline far from overflowing.
pub const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const MAX_BYTES: u64 = 1 << 40;
const MAX_NAME: usize = 100;

/// A string, read in a way of the caller's own.
pub fn string<'s, T: 's>(read: impl Fn(&Value<'_>) -> Option<T> + 's) -> Shape<'s, T> {
    Shape::new(|| json!({ "type": "string" }), read)
}

/// A string that is not empty.
pub fn text<'s>() -> Shape<'s, String> {
    string(|value| match value.string()? {
        text if text.is_empty() => value.refuse("it must not be empty"),
        text => Some(text),
    })
}

/// A string that is valid. The error for any other says that it is not `what`.
pub fn matching<'s>(what: &'s str, is_valid: fn(&str) -> bool) -> Shape<'s, String> {
    string(move |value| value.parsed(what, |text| is_valid(text).then(|| text.to_owned())))
}

/// A path, taken from the config's folder if it is relative.
pub fn path<'s>() -> Shape<'s, PathBuf> {
    text().then(|value, text| Some(value.folder().join(text).components().collect()))
}

/// A secret whose files can be read now.
pub fn secret<'s>() -> Shape<'s, Template> {
    string(|value| value.template().filter(|it| value.render(it).is_some()))
}

/// A URL with a host and one of these schemes. It may hold a login.
pub fn url<'s>(schemes: &'s [&str]) -> Shape<'s, Template> {
    string(move |value| {
        let template = value.template()?.into_url();
        let text = value.render(&template)?;
        let scheme = text
            .split_once("://")
            .map(|(scheme, _)| scheme.to_ascii_lowercase());
        if !scheme.is_some_and(|scheme| schemes.contains(&&*scheme)) {
            let starts: Vec<_> = schemes.iter().map(|it| format!("`{it}://`")).collect();
            return value.refuse(format!("the URL must begin with {}", starts.join(" or ")));
        }
        if let Err(why) = crate::secret::check_one_url(&text) {
            return value.refuse(why);
        }
        let advice = if text.contains('@') {
            "; percent-encode a password that is written in it, or substitute it with `${VAR}`"
        } else {
            ""
        };
        match Url::parse(&text) {
            Ok(url) if url.has_host() => Some(template),
            Ok(_) => value.refuse("the URL has no host"),
            Err(e) => value.refuse(format!("not a valid URL ({e}){advice}")),
        }
    })
}

/// One of these words, each with what it stands for.
pub fn words<'s, T: Clone + 's>(choices: &[(&'static str, T)]) -> Shape<'s, T> {
    let (names, meanings): (Vec<_>, Vec<_>) = choices.iter().cloned().unzip();
    let listed = names.clone();
    let read = move |value: &Value<'_>| {
        let Some(written) = value.raw().as_str() else {
            return value.expected(&format!("one of {}", list(&names)));
        };
        let text = value.string()?;
        let Some(index) = names.iter().position(|name| *name == text) else {
            let advice = suggest(&text, &names);
            return value.refuse(format!("unknown value {written:?}; {advice}"));
        };
        Some(meanings[index].clone())
    };
    Shape::new(move || or_substituted(json!({ "enum": listed })), read)
}

/// A string that uses substitution, in place of a number or a boolean.
fn substituted<T: std::str::FromStr>(value: &Value<'_>, what: &str) -> Option<T> {
    match value.raw().as_str() {
        Some(text) if text.contains("${") => value.parsed(what, |text| text.trim().parse().ok()),
        _ => value.expected(what),
    }
}

pub fn boolean<'s>() -> Shape<'s, bool> {
    let read = |value: &Value<'_>| {
        let written = value.raw().as_bool();
        written.or_else(|| substituted(value, "`true` or `false`"))
    };
    Shape::new(|| or_substituted(json!({ "type": "boolean" })), read)
}

fn out_of_range<T>(value: &Value<'_>, range: &RangeInclusive<impl Display>) -> Option<T> {
    let (least, most) = (range.start(), range.end());
    value.refuse(format!("it must be from {least} to {most}"))
}

pub fn integer<'s, T: TryFrom<u64> + 's>(range: RangeInclusive<u64>) -> Shape<'s, T> {
    let least = *range.start();
    let schema = move || or_substituted(json!({ "type": "integer", "minimum": least }));
    Shape::new(schema, move |value| {
        let number = match value.raw() {
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix()).ok(),
            _ => Some(substituted(value, "an integer")?),
        };
        let number = number.and_then(|number| u64::try_from(number).ok());
        let fitting = number.filter(|number| range.contains(number));
        let fitting = fitting.and_then(|number| number.try_into().ok());
        fitting.or_else(|| out_of_range(value, &range))
    })
}

/// An integer or a fraction, in a range above zero.
pub fn number<'s>(range: RangeInclusive<f64>) -> Shape<'s, f64> {
    let schema = || or_substituted(json!({ "type": "number", "exclusiveMinimum": 0 }));
    Shape::new(schema, move |value| {
        let number = match value.raw() {
            DeValue::Float(number) => number.as_str().parse().ok(),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .ok()
                .map(|n| n as f64),
            _ => Some(substituted(value, "a number")?),
        };
        let fitting = number.filter(|number| range.contains(number));
        fitting.or_else(|| out_of_range(value, &range))
    })
}

pub fn duration_in<'s>(range: RangeInclusive<Duration>) -> Shape<'s, Duration> {
    const WHAT: &str = r#"a duration such as "200ms", "1m 30s" or "7d""#;
    const PATTERN: &str = r"^\s*(0|[0-9].*[^0-9\s])\s*$";
    let schema = || or_substituted(json!({ "type": "string", "pattern": PATTERN }));
    Shape::new(schema, move |value| {
        let duration = value.parsed(WHAT, |text| humantime::parse_duration(text).ok())?;
        if duration < *range.start() {
            value.refuse(format!("it must be at least {}", show(*range.start())))
        } else if duration > *range.end() {
            value.refuse(format!("it must be at most {}", show(*range.end())))
        } else {
            Some(duration)
        }
    })
}

/// A duration from a millisecond to a year.
pub fn duration<'s>() -> Shape<'s, Duration> {
    duration_in(Duration::from_millis(1)..=YEAR)
}

/// A number of bytes, with or without a unit.
pub fn size<'s>() -> Shape<'s, usize> {
    const WHAT: &str = r#"a size such as 65536 or "4MiB""#;
    let bytes = || integer(1..=MAX_BYTES);
    let schema = move || -> Json { json!({ "anyOf": [bytes().schema(), text().schema()] }) };
    Shape::new(schema, move |value| {
        if value.raw().is_integer() {
            return bytes().read(value);
        }
        let ByteSize(size) = value.parsed(WHAT, |text| text.trim().parse().ok())?;
        let fitting = (1..=MAX_BYTES)
            .contains(&size)
            .then(|| size.try_into().ok());
        fitting
            .flatten()
            .or_else(|| value.refuse("it must be from 1 byte to 1TiB"))
    })
}

/// Whole days stay days, since humantime's months and years are not whole ones.
pub fn show(duration: Duration) -> String {
    match duration.as_secs() / DAY.as_secs() {
        days @ 1.. if duration.as_secs().is_multiple_of(DAY.as_secs()) => format!("{days}d"),
        _ => humantime::format_duration(duration).to_string(),
    }
}

/// What [`is_name`] accepts.
pub const NAME: &str = "a name of 1 to 100 letters, digits, `-` and `_`, with no `-` first";

/// Whether a name is safe in a path, a JetStream subject and a queue's name, and on a command line.
pub fn is_name(name: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len())
        && !name.starts_with('-')
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}
