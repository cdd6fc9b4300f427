//! Packs a unit that a broker cannot carry as it is into ASCII JSON, and restores it.
//!
//! A publisher packs what does not fit its broker, and any unit that
//! [`looks_packed`]. A reader calls [`unpack`] once on every unit.

use std::fmt::Write;
use std::sync::Once;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::unit::headers::{DEDUPLICATION_HEADER, TRACE_HEADER};
use crate::unit::{HeaderValue, Headers, Unit};

/// Marks a packed unit. Its value is the format's version.
pub(crate) const PACKED_HEADER: &str = "feedmill-packed";
/// Carries the key on a broker that has no place for one.
pub(crate) const KEY_HEADER: &str = "feedmill-key";

/// Headers that stand for one broker's own properties. They are not worth packing for,
/// since that would hide the body from consumers that are not feedmill.
const OPTIONAL_HEADERS: [&str; 7] = [
    "amqp-type",
    "amqp-app-id",
    "amqp-user-id",
    "amqp-expiration",
    "amqp-priority",
    TRACE_HEADER,
    DEDUPLICATION_HEADER,
];

const VERSION: &str = "1";
/// Lists and tables within a header. At three JSON levels each, this stays
/// inside the parser's own limit of 128, which guards the stack.
const MAX_NESTING: usize = 32;
/// Past this many bytes, fitting the broker matters more than being readable.
const READABLE_BODY: usize = 32 << 10;

pub(crate) fn is_optional(header: &str) -> bool {
    OPTIONAL_HEADERS.contains(&header)
}

/// Converts a unit to a broker's own form, leaving out any optional header that
/// makes `convert` fail. `None` means that the unit must be packed.
pub(crate) fn fit<T>(unit: &Unit, mut convert: impl FnMut(&Unit) -> Option<T>) -> Option<T> {
    let whole = convert(unit);
    if whole.is_some() || !unit.headers.iter().any(|(name, _)| is_optional(name)) {
        return whole;
    }
    let mut reduced = unit.clone();
    for name in OPTIONAL_HEADERS {
        reduced.headers.remove(name);
    }
    let mut converted = convert(&reduced)?;
    for (name, value) in unit.headers.iter().filter(|(name, _)| is_optional(name)) {
        let mut larger = reduced.clone();
        larger.headers.push(name, value.clone());
        match convert(&larger) {
            Some(with_header) => (reduced, converted) = (larger, with_header),
            None => warn_of_omission(name),
        }
    }
    Some(converted)
}

fn warn_of_omission(header: &str) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            event = "header_left_out",
            "a unit was published without its header `{header}`, which the broker could not \
             carry unless the unit were packed"
        );
    });
}

/// A unit that any broker can carry: an ASCII body, one header and no key.
pub(crate) fn pack(unit: &Unit) -> Unit {
    let text = str::from_utf8(&unit.body)
        .ok()
        .filter(|text| suits_json(text));
    let form = PackedForm {
        key: unit.key.as_deref().map(str::to_owned),
        headers: pairs(&unit.headers),
        body: text.map(str::to_owned),
        body_base64: text.is_none().then(|| BASE64_STANDARD.encode(&unit.body)),
    };
    let json =
        serde_json::to_string(&form).expect("the form holds only strings, integers and lists");
    Unit::new(to_ascii(json)).with_header(PACKED_HEADER, VERSION)
}

/// Whether a reader might take this unit for a packed one. Only packing it
/// makes sure that it comes back as it is.
pub(crate) fn looks_packed(unit: &Unit) -> bool {
    unit.headers.get(PACKED_HEADER).is_some()
}

/// Undoes one [`pack`], and keeps the fields that describe the delivery.
/// Any other unit stays as it is, so no content is ever lost here.
pub(crate) fn unpack(unit: &mut Unit) {
    let Some(version) = unit.headers.text(PACKED_HEADER) else {
        return;
    };
    if version != VERSION {
        if let Ok(version) = version.parse::<u32>() {
            warn_of_version(version);
        }
    } else if let Some(content) = open(&unit.body) {
        (unit.body, unit.headers, unit.key) = (content.body, content.headers, content.key);
    }
}

fn warn_of_version(version: u32) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            event = "unknown_packed_version",
            "a unit is packed in format {version}, and this feedmill reads only format {VERSION}; \
             such units stay packed until feedmill is upgraded"
        );
    });
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PackedForm {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    headers: Vec<(String, Value)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

/// Text is a bare string. Every other type is an object that names it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Value {
    Base64(String),
    Bool(bool),
    Int(i64),
    /// A string, since a JSON number has no infinity and parsers round it.
    Float(String),
    Decimal {
        scale: u8,
        value: u32,
    },
    Time(u64),
    List(Vec<Value>),
    Table(Vec<(String, Value)>),
    Null(()),
    #[serde(untagged)]
    Text(String),
}

fn pairs(headers: &Headers) -> Vec<(String, Value)> {
    headers
        .iter()
        .map(|(name, value)| (name.to_owned(), encode(value)))
        .collect()
}

fn encode(value: &HeaderValue) -> Value {
    match *value {
        HeaderValue::Text(ref text) => Value::Text(text.clone()),
        HeaderValue::Bytes(ref bytes) => Value::Base64(BASE64_STANDARD.encode(bytes)),
        HeaderValue::Bool(value) => Value::Bool(value),
        HeaderValue::Int(value) => Value::Int(value),
        HeaderValue::Float(nan) if nan.is_nan() => Value::Float(format!("{:#x}", nan.to_bits())),
        HeaderValue::Float(value) => Value::Float(format!("{value:?}")),
        HeaderValue::Decimal { scale, value } => Value::Decimal { scale, value },
        HeaderValue::Time(seconds) => Value::Time(seconds),
        HeaderValue::List(ref values) => Value::List(values.iter().map(encode).collect()),
        HeaderValue::Table(ref table) => Value::Table(pairs(table)),
        HeaderValue::Null => Value::Null(()),
    }
}

fn open(json: &[u8]) -> Option<Unit> {
    let form: PackedForm = serde_json::from_slice(json).ok()?;
    let body = match (form.body, form.body_base64) {
        (Some(text), None) => Bytes::from(text),
        (None, Some(base64)) => BASE64_STANDARD.decode(base64).ok()?.into(),
        _ => return None,
    };
    let mut unit = Unit::new(body);
    unit.headers = decode_table(form.headers, MAX_NESTING)?;
    unit.key = form.key.map(Into::into);
    Some(unit)
}

fn decode_table(pairs: Vec<(String, Value)>, levels: usize) -> Option<Headers> {
    pairs
        .into_iter()
        .map(|(name, value)| Some((name, decode(value, levels)?)))
        .collect()
}

fn decode(value: Value, levels: usize) -> Option<HeaderValue> {
    Some(match value {
        Value::Text(text) => HeaderValue::Text(text),
        Value::Base64(text) => HeaderValue::Bytes(BASE64_STANDARD.decode(text).ok()?),
        Value::Bool(value) => HeaderValue::Bool(value),
        Value::Int(value) => HeaderValue::Int(value),
        Value::Float(text) => HeaderValue::Float(match text.strip_prefix("0x") {
            Some(bits) => f64::from_bits(u64::from_str_radix(bits, 16).ok()?),
            None => text.parse().ok()?,
        }),
        Value::Decimal { scale, value } => HeaderValue::Decimal { scale, value },
        Value::Time(seconds) => HeaderValue::Time(seconds),
        Value::List(values) => {
            let levels = levels.checked_sub(1)?;
            let values = values.into_iter().map(|value| decode(value, levels));
            HeaderValue::List(values.collect::<Option<_>>()?)
        }
        Value::Table(pairs) => HeaderValue::Table(decode_table(pairs, levels.checked_sub(1)?)?),
        Value::Null(()) => HeaderValue::Null,
    })
}

/// Escapes can make text six times as long, where base64 adds a third.
fn suits_json(text: &str) -> bool {
    let escaped = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        ' '..='~' => 1,
        _ => 6 * c.len_utf16(),
    };
    text.chars().map(escaped).sum::<usize>() <= READABLE_BODY.max(text.len() / 3 * 4)
}

/// In JSON, such characters occur only inside strings, where an escape means the same.
fn to_ascii(json: String) -> String {
    if json.bytes().all(|byte| byte <= b'~') {
        return json;
    }
    let mut ascii = String::with_capacity(json.len() * 2);
    for c in json.chars() {
        if c <= '~' {
            ascii.push(c);
        } else {
            for half in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(ascii, "\\u{half:04x}");
            }
        }
    }
    ascii
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::unit::UnitId;

    const VERSION_1: &str = concat!(
        r#"{"key":"eu","headers":[["a","caf\u00e9"],["a",{"base64":"AP8="}],["b",{"bool":true}],"#,
        r#"["c",{"list":[{"int":-7},{"float":"0.1"},{"null":null}]}],"#,
        r#"["d",{"table":[["e",{"decimal":{"scale":2,"value":1999}}],["f",{"time":60}]]}]],"#,
        r#""body":"{\"total\":12}"}"#
    );

    fn marked(body: impl Into<Bytes>) -> Unit {
        Unit::new(body).with_header(PACKED_HEADER, "1")
    }

    fn unpacked(mut unit: Unit) -> Unit {
        unpack(&mut unit);
        unit
    }

    fn text() -> impl Strategy<Value = String> {
        vec(any::<char>(), 0..8).prop_map(String::from_iter)
    }

    fn table(value: impl Strategy<Value = HeaderValue>) -> impl Strategy<Value = Headers> {
        let name = prop_oneof![text(), Just("a".to_owned()), Just(PACKED_HEADER.to_owned())];
        vec((name, value), 0..5).prop_map(Headers::from_iter)
    }

    fn units() -> impl Strategy<Value = Unit> {
        let leaf = prop_oneof![
            text().prop_map(HeaderValue::Text),
            any::<Vec<u8>>().prop_map(HeaderValue::Bytes),
            any::<bool>().prop_map(HeaderValue::Bool),
            any::<i64>().prop_map(HeaderValue::Int),
            any::<f64>().prop_map(HeaderValue::Float),
            any::<(u8, u32)>().prop_map(|(scale, value)| HeaderValue::Decimal { scale, value }),
            any::<u64>().prop_map(HeaderValue::Time),
            Just(HeaderValue::Null),
        ];
        let value = leaf.prop_recursive(3, 12, 4, |inner| {
            let list = vec(inner.clone(), 0..4).prop_map(HeaderValue::List);
            prop_oneof![list, table(inner).prop_map(HeaderValue::Table)]
        });
        let body = prop_oneof![any::<Vec<u8>>(), text().prop_map(String::into_bytes)];
        (body, table(value), proptest::option::of(text())).prop_map(|(body, headers, key)| Unit {
            headers,
            key: key.map(Into::into),
            ..Unit::new(body)
        })
    }

    proptest! {
        #[test]
        fn any_unit_packs_to_ascii_and_comes_back_exactly(unit in units()) {
            let packed = pack(&unit);
            prop_assert!(packed.body.iter().all(|byte| (b' '..=b'~').contains(byte)));
            prop_assert_eq!(&packed, &marked(packed.body.clone()));
            prop_assert_eq!(&unpacked(pack(&packed)), &packed);
            prop_assert_eq!(unpacked(packed), unit);
        }

        #[test]
        fn a_damaged_form_is_left_alone_or_opens_to_a_whole_unit(
            unit in units(),
            edits in vec(any::<(prop::sample::Index, Option<u8>, bool)>(), 1..4),
        ) {
            let mut json = pack(&unit).body.to_vec();
            for (place, byte, insert) in edits {
                let at = place.index(json.len());
                json.splice(at..at + usize::from(!insert), byte);
            }
            let damaged = marked(json);
            let opened = unpacked(damaged.clone());
            if opened != damaged {
                prop_assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&damaged.body).is_ok());
                prop_assert_eq!(pack(&unpacked(pack(&opened))), pack(&opened));
            }
        }
    }

    #[test]
    fn version_1_is_read_and_written_as_it_always_was() {
        use HeaderValue::*;
        let inner = [
            (
                "e",
                Decimal {
                    scale: 2,
                    value: 1999,
                },
            ),
            ("f", Time(60)),
        ];
        let mut unit = Unit::new(r#"{"total":12}"#).with_key("eu");
        unit.headers = Headers::from_iter([
            ("a", Text("café".into())),
            ("a", Bytes(vec![0, 255])),
            ("b", Bool(true)),
            ("c", List(vec![Int(-7), Float(0.1), Null])),
            ("d", Table(Headers::from_iter(inner))),
        ]);
        assert_eq!(unpacked(marked(VERSION_1)), unit);
        assert_eq!(pack(&unit).body, VERSION_1);
    }

    #[test]
    fn unpacking_keeps_the_delivery_and_drops_what_the_broker_added() {
        let delivered = |mut unit: Unit| {
            unit.id = Some(UnitId::new("m1"));
            unit.offset = Some(4);
            unit.timestamp = Some(jiff::Timestamp::UNIX_EPOCH);
            unit
        };
        let carried = pack(&Unit::new(""))
            .with_key("route")
            .with_header("x-count", 2);
        assert_eq!(unpacked(delivered(carried)), delivered(Unit::new("")));
    }

    #[test]
    fn every_float_keeps_its_bits() {
        for float in [
            f64::NAN,
            -f64::NAN,
            f64::NEG_INFINITY,
            -0.0,
            f64::MAX,
            5e-324,
        ] {
            let back = unpacked(pack(
                &Unit::new("").with_header("f", HeaderValue::Float(float)),
            ));
            let back = back.headers.get("f");
            assert!(matches!(back, Some(HeaderValue::Float(f)) if f.to_bits() == float.to_bits()));
        }
    }

    #[test]
    fn a_unit_that_only_looks_packed_is_untouched() {
        for unit in [
            marked("plain text"),
            marked(r#"{"headers":[]}"#),
            marked(r#"{"headers":[],"body":"a","total":12}"#),
            marked(r#"{"headers":[],"body":"a","body_base64":"YQ=="}"#),
            marked(VERSION_1).with_header(PACKED_HEADER, "2"),
            Unit::new(VERSION_1),
        ] {
            assert_eq!(unpacked(unit.clone()), unit);
        }
    }

    #[test]
    fn nesting_past_the_limit_stays_packed() {
        let nested = |levels| {
            let wrap = |inner, _| HeaderValue::Table(Headers::from_iter([("t", inner)]));
            Unit::new("x").with_header("t", (0..levels).fold(HeaderValue::Null, wrap))
        };
        assert_eq!(unpacked(pack(&nested(MAX_NESTING))), nested(MAX_NESTING));
        let bottomless = format!(r#"{{"headers":[["a",{}"#, r#"{"list":["#.repeat(100_000));
        for unit in [pack(&nested(MAX_NESTING + 1)), marked(bottomless)] {
            assert_eq!(unpacked(unit.clone()), unit);
        }
    }

    #[test]
    fn a_large_body_grows_by_a_third_at_most() {
        let unit = Unit::new("\0я".repeat(100_000));
        let packed = pack(&unit);
        assert!(packed.body.len() < 400_100);
        assert_eq!(unpacked(packed), unit);
    }
}
