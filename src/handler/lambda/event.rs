//! AWS Lambda's SQS event, and its partial batch response.

use std::collections::{BTreeMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use md5::{Digest, Md5};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::handler::{encode, reply, text};
use crate::unit::headers::{DEDUPLICATION_HEADER, TRACE_HEADER};
use crate::unit::{Answer, Batch, HeaderValue, Unit, Verdict, object};

/// Stand-ins, since the feed need not be SQS. Event parsers want the fields to be there.
pub(super) const REGION: &str = "us-east-1";
pub(super) const ACCOUNT: &str = "000000000000";

/// The event, and the `messageId` of each of its records.
pub(in crate::handler) fn event(batch: &Batch) -> Result<(Vec<u8>, Vec<String>), Answer> {
    let mut out = br#"{"Records":["#.to_vec();
    let mut ids = Vec::with_capacity(batch.units.len());
    let now = Timestamp::now();
    encode::all_fit(batch, |index, unit| {
        let body = str::from_utf8(&unit.body)
            .map_err(|_| "the body is not UTF-8, and a record of a Lambda event holds only text")?;
        // A made-up id is random, so that a function that deduplicates never skips the unit.
        let id = unit
            .id
            .as_ref()
            .map(ToString::to_string)
            .filter(|id| !id.is_empty());
        let id = id.unwrap_or_else(|| format!("{:032x}", fastrand::u128(..)));
        let digest = u128::from_be_bytes(Md5::digest(body).into());
        let record = json!({
            "messageId": id,
            "receiptHandle": format!("{}:{index}", batch.number),
            "body": body,
            "attributes": attributes(unit, now),
            "messageAttributes": message_attributes(unit),
            "md5OfBody": format!("{digest:032x}"),
            "eventSource": "aws:sqs",
            "eventSourceARN": format!("arn:aws:sqs:{REGION}:{ACCOUNT}:{}", batch.pipeline),
            "awsRegion": REGION,
        });
        object::put(&mut out, if index == 0 { "" } else { "," }, &record);
        ids.push(id);
        Ok::<_, &str>(())
    })?;
    out.extend_from_slice(b"]}");
    Ok((out, ids))
}

fn attributes(unit: &Unit, now: Timestamp) -> BTreeMap<&'static str, String> {
    // Functions count on it to grow with each try, and a retry need not be a new delivery.
    let received = unit.attempt.max(unit.deliveries.unwrap_or(0));
    let mut attributes = BTreeMap::from([
        ("ApproximateReceiveCount", received.to_string()),
        (
            "SentTimestamp",
            unit.timestamp.unwrap_or(now).as_millisecond().to_string(),
        ),
        ("SenderId", ACCOUNT.into()),
        (
            "ApproximateFirstReceiveTimestamp",
            now.as_millisecond().to_string(),
        ),
    ]);
    attributes.extend(
        unit.key
            .as_ref()
            .map(|key| ("MessageGroupId", key.to_string())),
    );
    attributes.extend(
        unit.offset
            .map(|offset| ("SequenceNumber", offset.to_string())),
    );
    for (attribute, header) in [
        ("AWSTraceHeader", TRACE_HEADER),
        ("MessageDeduplicationId", DEDUPLICATION_HEADER),
    ] {
        attributes.extend(
            unit.headers
                .text(header)
                .map(|text| (attribute, text.into())),
        );
    }
    attributes
}

fn message_attributes(unit: &Unit) -> BTreeMap<&str, Value> {
    let mut attributes = BTreeMap::new();
    for (name, value) in unit.headers.iter() {
        let (kind, field, text) = match value {
            HeaderValue::Bytes(bytes) => (
                "Binary",
                "binaryValue",
                BASE64_STANDARD.encode(bytes).into(),
            ),
            HeaderValue::Int(_) | HeaderValue::Float(_) | HeaderValue::Decimal { .. } => {
                ("Number", "stringValue", value.to_text())
            }
            _ => ("String", "stringValue", value.to_text()),
        };
        attributes.entry(name).or_insert_with(|| {
            json!({ field: text, "stringListValues": [], "binaryListValues": [], "dataType": kind })
        });
    }
    attributes
}

#[derive(serde::Deserialize)]
#[serde(
    rename_all = "camelCase",
    expecting = "an object with `itemIdentifier`"
)]
struct ItemFailure {
    item_identifier: String,
}

/// The type and the message of an error that a runtime reports. `kind` is the type that its header names.
pub(super) fn error_words(report: &[u8], kind: Option<&str>) -> String {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(report).unwrap_or_default();
    let field = |name: &str| {
        let json = fields.get(name)?.get();
        // Python can raise with half of a surrogate pair, which is then shown escaped.
        serde_json::from_str::<Option<String>>(json).unwrap_or(Some(json.into()))
    };
    let kind = field("errorType").or(kind.map(String::from));
    let mut words = kind.unwrap_or_else(|| "an error".into());
    let message = field("errorMessage").unwrap_or_default();
    // Powertools puts whole tracebacks in its message, and their last line is the cause.
    let mut lines = message.lines().map(str::trim).filter(|it| !it.is_empty());
    for (joint, line) in [(": ", lines.next()), (" … ", lines.next_back())] {
        words.extend(line.map(|line| format!("{joint}{line}")));
    }
    text::reason(&words)
}

/// The answer that a function's response gives. As on Lambda, an empty or null response
/// or list is a success, and invalid JSON or an identifier that names no record fails the batch.
pub(in crate::handler) fn answer(response: &[u8], ids: &[String]) -> Answer {
    read(reply::trim(response), ids).unwrap_or_else(|fault| {
        Answer::Failed(format!("the function's response is not valid: {fault}"))
    })
}

fn read(response: &[u8], ids: &[String]) -> Result<Answer, String> {
    let fault = |error| text::json_fault(&error);
    match response.first() {
        None => return Ok(Answer::Done),
        Some(b'{') => {}
        Some(b'[') => return Err("it is a list, not an object with `batchItemFailures`".into()),
        Some(_) => {
            return serde_json::from_slice::<&RawValue>(response)
                .map(|_| Answer::Done)
                .map_err(fault);
        }
    }
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(response).map_err(fault)?;
    let Some(failures) = fields.get("batchItemFailures") else {
        let is_misspelt = |key: &String| {
            key.replace('_', "")
                .to_lowercase()
                .starts_with("batchitemfailure")
        };
        if fields.keys().any(is_misspelt) {
            return Err("`batchItemFailures` is misspelt".into());
        }
        // This is how Lambda's runtimes report an exception, with status 200.
        let thrown = fields
            .get("errorType")
            .or_else(|| fields.get("errorMessage"));
        return Ok(thrown.map_or(Answer::Done, |error| {
            Answer::Failed(format!(
                "the function failed with {}",
                text::reason(error.get())
            ))
        }));
    };
    let failures: Option<Vec<ItemFailure>> = serde_json::from_str(failures.get()).map_err(fault)?;
    let failed: HashSet<_> = failures
        .iter()
        .flatten()
        .map(|item| &item.item_identifier)
        .collect();
    if !failed.is_subset(&ids.iter().collect()) {
        return Err("an `itemIdentifier` is not the `messageId` of any record".into());
    }
    let verdict = |id| match failed.contains(id) {
        true => Verdict::retry("the function named it in `batchItemFailures`"),
        false => Verdict::Done,
    };
    Ok(ids.iter().map(verdict).collect())
}
