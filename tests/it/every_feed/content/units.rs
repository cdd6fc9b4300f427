//! Units that brokers and encoders find hard: chosen ones, and generated ones.

use feedmill::{HeaderValue, Headers, Unit};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

/// Headers on which some broker would act, or choke, if they were passed on as they are.
const HOSTILE: [(&str, &str); 21] = [
    ("note", "a\r\nInjected: yes"),
    ("note", "a\r\n\r\nPUB injected 0\r\n"),
    ("note", "lone\rreturn"),
    ("note", "nul\0\u{2028}\u{ffff}"),
    ("a\r\nInjected", "yes"),
    ("a: b", " padded "),
    ("", ""),
    // Two units with one id, of which JetStream would drop the second.
    ("Nats-Msg-Id", "same"),
    ("Nats-Msg-Id", "same"),
    ("Nats-Expected-Stream", "another"),
    ("Nats-Expected-Last-Sequence", "999999"),
    ("Nats-Expected-Last-Subject-Sequence", "999999"),
    ("Nats-Rollup", "all"),
    ("AWS.trace", "reserved"),
    ("CC", "not a list"),
    ("x-stream-offset", "first"),
    ("x-delivery-count", "99"),
    ("reply-to", "amq.rabbitmq.reply-to"),
    ("feedmill-nats-Msg-Id", "escaped already"),
    ("feedmill-packed", "1"),
    ("feedmill-key", "not the key"),
];

pub fn hostile() -> Vec<Unit> {
    let unit = |(name, value)| Unit::new("hostile").with_header(name, value);
    // In the order of their names, since an AMQP table keeps no other.
    let death = Headers::from_iter([
        ("count", HeaderValue::Int(2)),
        ("routing-keys", HeaderValue::List(vec!["eu".into()])),
        ("time", HeaderValue::Time(1_700_000_000)),
    ]);
    let deaths = HeaderValue::List(vec![HeaderValue::Table(death)]);
    let mut units = Vec::from(HOSTILE.map(unit));
    units.push(Unit::new("").with_header("x-death", deaths));
    units
}

pub fn generated(seed: u64, count: usize) -> Vec<Unit> {
    let mut runner = TestRunner::new(ProptestConfig {
        rng_seed: RngSeed::Fixed(seed),
        ..ProptestConfig::default()
    });
    vec(unit(), count).new_tree(&mut runner).unwrap().current()
}

/// Mostly plain, since one odd part has the whole unit packed, which hides the others.
fn text() -> impl Strategy<Value = String> + Clone {
    prop_oneof![6 => "[a-zA-Z][a-z0-9.-]{0,6}", 1 => "[ -~]{0,6}", 1 => "(?s).{0,6}"]
}

fn unit() -> impl Strategy<Value = Unit> {
    let leaf = prop_oneof![
        text().prop_map(HeaderValue::Text),
        vec(any::<u8>(), 0..6).prop_map(HeaderValue::Bytes),
        any::<bool>().prop_map(HeaderValue::Bool),
        any::<i64>().prop_map(HeaderValue::Int),
        any::<f64>().prop_map(HeaderValue::Float),
        any::<u32>().prop_map(|seconds| HeaderValue::Time(seconds.into())),
        any::<(u8, u32)>().prop_map(|(scale, value)| HeaderValue::Decimal { scale, value }),
        Just(HeaderValue::Null),
    ];
    let typed = leaf.prop_recursive(2, 4, 2, |inner| {
        let entry = (text(), inner.clone());
        prop_oneof![
            vec(inner, 0..3).prop_map(HeaderValue::List),
            entry.prop_map(|entry| HeaderValue::Table(Headers::from_iter([entry]))),
        ]
    });
    let value = prop_oneof![text().prop_map(HeaderValue::Text), typed];
    let body = prop_oneof![
        "(?s).{0,20}".prop_map(String::into_bytes),
        vec(any::<u8>(), 0..40)
    ];
    let parts = (body, vec((text(), value), 0..3), prop::option::of(text()));
    parts.prop_map(|(body, headers, key)| {
        let mut unit = Unit::new(body);
        unit.headers = Headers::from_iter(headers);
        unit.key = key.map(Into::into);
        unit
    })
}
