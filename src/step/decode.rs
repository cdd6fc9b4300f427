//! Takes a body out of its encoding or its envelope.

use std::collections::BTreeMap;
use std::io::{self, Read};

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::Deserialize;

use super::failure::StepFailure;
use super::meter::MAX_BYTES;
use crate::unit::{HeaderValue, Headers, Unit};

const CONTENT_ENCODING: &str = "content-encoding";
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// One layer around a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decoding {
    /// The standard or the URL-safe alphabet, with or without padding and line breaks.
    Base64,
    /// One gzip member, or several in a row.
    Gzip,
    /// One Zstandard frame, or several in a row.
    Zstd,
    /// An SNS notification. Its `Message` becomes the body, and its attributes become headers.
    /// Any other body passes.
    Sns,
}

impl Decoding {
    /// `None` if the unit stays as it is.
    pub(super) fn apply(self, unit: &Unit) -> Result<Option<Unit>, StepFailure> {
        let encoded = &unit.body[..];
        let (name, body) = match self {
            Self::Sns => return Ok(open_envelope(unit)),
            Self::Base64 => ("base64", from_base64(encoded).map_err(io::Error::other)),
            Self::Gzip => (
                "gzip",
                unpack(flate2::bufread::MultiGzDecoder::new(encoded)),
            ),
            Self::Zstd => ("zstd", zstd::Decoder::with_buffer(encoded).and_then(unpack)),
        };
        let invalid = |error| StepFailure::with_detail(format!("the body is not {name}"), error);
        let mut body = body.map_err(invalid)?;
        if body.len() > MAX_BYTES {
            let most = MAX_BYTES >> 20;
            let reason = format!("the body is over {most} MiB once its {name} is undone");
            return Err(StepFailure::new(reason));
        }
        // `hold` counts a body's length, so it must not keep more.
        body.shrink_to_fit();
        let mut decoded = unit.clone();
        decoded.body = body.into();
        let is_undone =
            |encoding: &str| self != Self::Base64 || encoding.eq_ignore_ascii_case(name);
        forget_encoding(&mut decoded.headers, is_undone);
        Ok(Some(decoded))
    }
}

/// A handler that saw the header would try to undo the encoding again.
pub(super) fn forget_encoding(headers: &mut Headers, is_undone: impl Fn(&str) -> bool) {
    let is_stale = |(name, value): &(&str, &HeaderValue)| {
        name.eq_ignore_ascii_case(CONTENT_ENCODING) && is_undone(&value.to_text())
    };
    if headers.iter().any(|header| is_stale(&header)) {
        let kept = headers.iter().filter(|header| !is_stale(header));
        *headers = kept.map(|(name, value)| (name, value.clone())).collect();
    }
}

/// It stops one byte past the limit.
fn unpack(decoder: impl Read) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    decoder.take(MAX_BYTES as u64 + 1).read_to_end(&mut body)?;
    Ok(body)
}

fn from_base64(text: &[u8]) -> Result<Vec<u8>, base64::DecodeError> {
    let standard = |byte: &u8| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        _ => (!byte.is_ascii_whitespace()).then_some(*byte),
    };
    (BASE64.decode(text))
        .or_else(|_| BASE64.decode(Vec::from_iter(text.iter().filter_map(standard))))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    r#type: String,
    topic_arn: String,
    message: String,
    message_attributes: Option<BTreeMap<String, Attribute>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Attribute {
    r#type: String,
    value: String,
}

fn open_envelope(unit: &Unit) -> Option<Unit> {
    // serde would also fill a struct from an array.
    let object = unit.body.trim_ascii_start();
    let envelope: Envelope =
        (object.starts_with(b"{")).then(|| serde_json::from_slice(object).ok())??;
    if envelope.r#type != "Notification" || envelope.topic_arn.is_empty() {
        return None;
    }
    let mut attributes = envelope.message_attributes.unwrap_or_default();
    // These steer dead letters and redrives, so a body must not set them.
    attributes.retain(|name, _| !name.starts_with("feedmill-"));
    let kept = (unit.headers.iter()).filter(|(name, _)| !attributes.contains_key(*name));
    let kept = Vec::from_iter(kept.map(|(name, value)| (name.to_owned(), value.clone())));
    let added = attributes
        .into_iter()
        .map(|(name, Attribute { r#type, value })| {
            let bytes = r#type
                .starts_with("Binary")
                .then(|| BASE64.decode(&value).ok());
            (
                name,
                bytes.flatten().map_or(value.into(), HeaderValue::Bytes),
            )
        });
    Some(Unit {
        body: envelope.message.into(),
        headers: kept.into_iter().chain(added).collect(),
        ..unit.clone()
    })
}
