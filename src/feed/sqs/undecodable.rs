//! Reads an answer to a receive that the SDK could not decode.
//!
//! The SDK fails the whole answer for one bad message, such as one with half a surrogate
//! pair. Its neighbours would then use up their receives, and never be handled.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::{Message, MessageAttributeValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::message::{self, Arrival};

const REASON: &str =
    "SQS delivered a message that cannot be decoded; the letter's body is its JSON";

type Fields<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Attribute {
    data_type: String,
    string_value: Option<String>,
    binary_value: Option<String>,
}

/// Decodes each message by itself, and marks those that fail as refused.
/// `None` if this is not an answer to a receive.
pub(super) fn decode_singly(answer: &[u8], fifo: bool) -> Option<Vec<Arrival>> {
    let text = escape_invalid_bytes(answer);
    let answer: Fields<'_> = serde_json::from_str(&text).ok()?;
    let messages: Vec<Fields<'_>> = serde_json::from_str(answer.get("Messages")?.get()).ok()?;
    Some(
        messages
            .into_iter()
            .filter_map(|fields| decode(fields, fifo))
            .collect(),
    )
}

fn decode(mut fields: Fields<'_>, fifo: bool) -> Option<Arrival> {
    let system: HashMap<String, String> = field(&fields, "Attributes").unwrap_or_default();
    let system = system
        .into_iter()
        .map(|(name, value)| (name.as_str().into(), value));
    let builder = Message::builder()
        .set_message_id(field(&fields, "MessageId"))
        .set_receipt_handle(field(&fields, "ReceiptHandle"))
        .set_attributes(Some(system.collect()));
    if let (Some(body), Some(attributes)) = (field::<String>(&fields, "Body"), attributes(&fields))
    {
        let builder = builder.body(body).set_message_attributes(Some(attributes));
        return message::decode(builder.build(), fifo);
    }
    fields.remove("ReceiptHandle");
    let builder = builder.body(serde_json::to_string(&fields).ok()?);
    let mut arrival = message::decode(builder.build(), fifo)?;
    arrival.refused = Some(REASON);
    Some(arrival)
}

fn attributes(fields: &Fields<'_>) -> Option<HashMap<String, MessageAttributeValue>> {
    let json = fields
        .get("MessageAttributes")
        .map_or("null", |raw| raw.get());
    let attributes: Option<HashMap<String, Attribute>> = serde_json::from_str(json).ok()?;
    let convert = |(name, attribute): (String, Attribute)| {
        let binary = attribute
            .binary_value
            .map(|text| BASE64_STANDARD.decode(text));
        let value = MessageAttributeValue::builder()
            .data_type(attribute.data_type)
            .set_string_value(attribute.string_value)
            .set_binary_value(binary.transpose().ok()?.map(Blob::new));
        Some((name, value.build().ok()?))
    };
    attributes.into_iter().flatten().map(convert).collect()
}

fn field<T: DeserializeOwned>(fields: &Fields<'_>, name: &str) -> Option<T> {
    serde_json::from_str(fields.get(name)?.get()).ok()
}

/// Writes each byte that is not UTF-8 as `\udcXX`. That keeps its value, and
/// makes only the string that holds it fail to decode.
fn escape_invalid_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\udc{byte:02x}");
        }
    }
    text
}
