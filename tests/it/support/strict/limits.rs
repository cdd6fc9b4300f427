//! The limits that AWS documents and moto lets pass, written apart from the feed's own checks.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{HIDE, RECEIVE, SEND};

type Checked<T = ()> = Result<T, &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Checked {
    holds.then_some(()).ok_or(otherwise)
}

fn at_most(number: &Value, most: u64) -> bool {
    number.is_null() || number.as_u64().is_some_and(|number| number <= most)
}

/// One to `most` characters, each a letter, a digit or one of `others`.
fn is_word(text: &str, most: usize, others: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || others.contains(c);
    (1..=most).contains(&text.len()) && text.chars().all(allowed)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn check(action: &str, request: &Value) -> Checked {
    let entries = request["Entries"].as_array().map_or(&[][..], Vec::as_slice);
    if action.ends_with("Batch") {
        require(
            (1..=10).contains(&entries.len()),
            "a batch has 1 to 10 entries",
        )?;
        let ids: HashSet<_> = entries.iter().map(|entry| text(&entry["Id"])).collect();
        require(ids.len() == entries.len(), "entry ids are distinct")?;
        require(
            ids.iter().all(|id| is_word(id, 80, "-_")),
            "an entry id is a short word",
        )?;
    }
    let visibility = |of: &Value| {
        require(
            at_most(&of["VisibilityTimeout"], 43_200),
            "visibility is at most 12 hours",
        )
    };
    match action {
        SEND => {
            let fifo = text(&request["QueueUrl"]).ends_with(".fifo");
            let bytes: usize = entries
                .iter()
                .map(|entry| message(entry, fifo))
                .sum::<Checked<_>>()?;
            require(bytes <= 1 << 20, "a batch is at most 1 MiB")
        }
        RECEIVE => {
            let count = &request["MaxNumberOfMessages"];
            require(
                at_most(count, 10) && *count != 0,
                "a receive takes 1 to 10 messages",
            )?;
            require(
                at_most(&request["WaitTimeSeconds"], 20),
                "a poll waits at most 20 s",
            )?;
            visibility(request)
        }
        HIDE => entries.iter().try_for_each(visibility),
        "TagQueue" => {
            let mut values = request["Tags"].as_object().unwrap().values().map(text);
            require(
                values.all(|value| value.is_empty() || is_word(value, 256, " _.:/=+-@")),
                "a tag has a small alphabet",
            )
        }
        _ => Ok(()),
    }
}

/// Checks a message, and returns its size.
fn message(entry: &Value, fifo: bool) -> Checked<usize> {
    for id in ["MessageGroupId", "MessageDeduplicationId"] {
        let valid = is_word(
            text(&entry[id]),
            128,
            r##"!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~"##,
        );
        require(
            valid || (!fifo && entry[id].is_null()),
            "a FIFO message has a group and a deduplication id",
        )?;
    }
    require(
        fifo || entry["MessageDeduplicationId"].is_null(),
        "only a FIFO message has a deduplication id",
    )?;
    let trace = &entry["MessageSystemAttributes"]["AWSTraceHeader"];
    require(
        trace.is_null() || text(&trace["StringValue"]).contains("Root=1-"),
        "a trace header is in X-Ray's form",
    )?;
    let mut size = content(text(&entry["MessageBody"]))?;
    for (count, (name, value)) in entry["MessageAttributes"]
        .as_object()
        .into_iter()
        .flatten()
        .enumerate()
    {
        require(count < 10, "a message has at most 10 attributes")?;
        let lower = name.to_lowercase();
        let reserved = lower.starts_with("aws.") || lower.starts_with("amazon.");
        let stray_dot = name.starts_with('.') || name.ends_with('.') || name.contains("..");
        require(
            is_word(name, 256, "_-.") && !reserved && !stray_dot,
            "an attribute's name is restricted",
        )?;
        size += name.len() + text(&value["DataType"]).len();
        size += match value["BinaryValue"].as_str() {
            Some("") => return Err("nothing may be empty"),
            Some(base64) => BASE64_STANDARD.decode(base64).unwrap().len(),
            None => content(text(&value["StringValue"]))?,
        };
    }
    Ok(size)
}

fn content(text: &str) -> Checked<usize> {
    let allowed =
        |c| matches!(u32::from(c), 0x9 | 0xA | 0xD | 0x20..=0xD7FF | 0xE000..=0xFFFD | 0x10000..);
    require(!text.is_empty(), "nothing may be empty")?;
    require(
        text.chars().all(allowed),
        "only XML's characters are allowed",
    )?;
    Ok(text.len())
}
