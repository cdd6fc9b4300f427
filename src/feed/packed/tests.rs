//! Any unit comes back from its packed form, and anything else is left alone.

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
