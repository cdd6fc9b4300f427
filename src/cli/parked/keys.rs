//! The list of parked keys, as a table and as JSON. Producers choose the keys
//! and handlers the reasons, so neither reaches a terminal as it is.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cli::print::{Align, columns, count};
use crate::store::{KeySummary, ScopedStore, StoreError, Why};

/// The most keys in the table, and the most characters of each.
const ROWS: usize = 50;
const KEY_WIDTH: usize = 80;

const COLUMNS: [(&str, Align); 5] = [
    ("KEY", Align::Left),
    ("UNITS", Align::Right),
    ("ATTEMPTS", Align::Right),
    ("NEXT TRY", Align::Left),
    ("LAST REASON", Align::Left),
];

pub(super) async fn table(parked: &ScopedStore) -> Result<String, StoreError> {
    let mut keys = parked.store.keys(&parked.scope, ROWS + 1).await?;
    if keys.is_empty() {
        return Ok("nothing is parked".to_owned());
    }
    let has_more = keys.len() > ROWS;
    keys.truncate(ROWS);
    let mut lines = columns(COLUMNS, keys.iter().map(cells));
    if has_more {
        let counts = parked.store.counts(&parked.scope).await?;
        lines.push(format!(
            "these are the fullest of {} with {}; `--json` lists all",
            count(counts.keys, "key"),
            count(counts.units, "unit")
        ));
    }
    Ok(lines.join("\n"))
}

fn cells(summary: &KeySummary) -> [String; 5] {
    let next_try = match summary.wait.not_before.as_millis().div_ceil(1000) as u64 {
        _ if summary.is_leased => "running".to_owned(),
        0 => "now".to_owned(),
        seconds => format!(
            "in {}",
            humantime::format_duration(Duration::from_secs(seconds))
        ),
    };
    [
        summary
            .key
            .as_ref()
            .map_or("(no key)".to_owned(), |key| show(key)),
        summary.units.to_string(),
        summary.attempts.to_string(),
        next_try,
        match summary.wait.reason.as_str() {
            "" => "-".to_owned(),
            reason => escape(reason, &['"', '\'', '\\']),
        },
    ]
}

/// A plain key as it is. Any other is quoted, so that it cannot be taken for another key or column.
pub(super) fn show(key: &[u8]) -> String {
    let mut text = String::new();
    for chunk in key[..key.len().min(KEY_WIDTH * 4)].utf8_chunks() {
        text += &escape(chunk.valid(), &['\'']);
        text += &chunk.invalid().escape_ascii().to_string();
    }
    if let Some((end, _)) = text.char_indices().nth(KEY_WIDTH) {
        return format!("\"{}\"...", &text[..end]);
    }
    match text.is_empty() || text.contains([' ', '\\', '(']) {
        true => format!("\"{text}\""),
        false => text,
    }
}

/// Escapes what does not print, and the quotes and backslash unless they are `kept`.
fn escape(text: &str, kept: &[char]) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match kept.contains(&c) {
            true => escaped.push(c),
            false => escaped.extend(c.escape_debug()),
        }
    }
    escaped
}

pub(super) async fn json(pipeline: &str, parked: &ScopedStore) -> Result<Value, StoreError> {
    let keys = parked.store.keys(&parked.scope, i32::MAX as usize).await?;
    Ok(json!({
        "pipeline": pipeline,
        "units": keys.iter().map(|summary| summary.units).sum::<u64>(),
        "keys": keys.iter().map(object).collect::<Vec<_>>(),
    }))
}

fn object(summary: &KeySummary) -> Value {
    let wait = &summary.wait;
    let next_try = Timestamp::now().checked_add(wait.not_before);
    let mut object = json!({
        "units": summary.units,
        "attempts": summary.attempts,
        "next_try": next_try.ok().map(|time| format!("{time:.3}")),
        "waits_for": match wait.why {
            Why::Turn | Why::Operator => "handler",
            Why::Retry => "retry",
            Why::Unavailable | Why::Failing => "probe",
        },
        "running": summary.is_leased,
        "reason": Some(&wait.reason).filter(|reason| !reason.is_empty()),
    });
    match summary.key.as_deref().map(|key| (key, str::from_utf8(key))) {
        None => object["key"] = Value::Null,
        Some((_, Ok(text))) => object["key"] = text.into(),
        Some((bytes, Err(_))) => object["key_base64"] = BASE64_STANDARD.encode(bytes).into(),
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_shown_so_that_it_cannot_steer_a_terminal_or_pass_for_another() {
        for (key, shown) in [
            ("o'neil-é".as_bytes(), "o'neil-é"),
            (b"", r#""""#),
            (b"(no key)", r#""(no key)""#),
            (b"a\x1b[2J\n", r#""a\u{1b}[2J\n""#),
            ("\u{202e}\"".as_bytes(), r#""\u{202e}\"""#),
            (b"\xff\\xff", r#""\xff\\xff""#),
        ] {
            assert_eq!(show(key), shown);
        }
        assert_eq!(show(&[b'x'; 1000]).len(), KEY_WIDTH + 5);
    }
}
