//! Whatever is published comes back as it was, however little the broker can carry.

use feedmill::feed::Remedy;
use feedmill::{HeaderValue, Headers, Unit};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::rig::Rig;
use crate::support::Kind;

pub async fn any_body_comes_back_exactly(kind: Kind) {
    let bodies: [Vec<u8>; 9] = [
        "plain".into(),
        "plain".into(),
        "".into(),
        " \r\n\ttwo\rlines\n".into(),
        "é ☃ 𝄞 \u{feff}\u{ffff}".into(),
        r#"<a b="c">&amp;</a>"#.into(),
        vec![0],
        (0..=255).collect(),
        vec![b'x'; 200_000],
    ];
    round_trip(kind, bodies.map(Unit::new)).await;
}

pub async fn any_header_comes_back_exactly(kind: Kind) {
    let long = "n".repeat(300);
    let names = [
        "tenant",
        "Mixed-Case",
        "content-type",
        "",
        "two words",
        "a:b",
        "a\r\nb",
        "é",
        "a..b",
        &long,
        "AWS.trace",
        "Nats-Msg-Id",
        "Nats-Msg-Id",
        "Nats-Expected-Stream",
        "CC",
        "x-stream-offset",
        "x-delivery-count",
        "feedmill-key",
        "feedmill-packed",
    ];
    let values = [
        "".into(),
        " padded ".into(),
        "a\r\nInjected: yes".into(),
        "é\0".into(),
        HeaderValue::Bytes(vec![0, 159, 255]),
        HeaderValue::Bytes("text".into()),
        HeaderValue::Bool(true),
        HeaderValue::Int(7),
        HeaderValue::Int(i64::MIN),
        HeaderValue::Float(0.1),
        HeaderValue::Float(f64::INFINITY),
        HeaderValue::Decimal {
            scale: 2,
            value: 1999,
        },
        HeaderValue::Time(1_700_000_000),
        HeaderValue::List(vec![1.into(), "two".into()]),
        HeaderValue::Table([("count", 3)].into_iter().collect()),
        HeaderValue::Null,
    ];
    let mut sets: Vec<Headers> = vec![
        [("twice", "b"), ("twice", "a")].into_iter().collect(),
        (0..30).map(|n| (format!("h{n}"), "v")).collect(),
        [("large", "v".repeat(150_000))].into_iter().collect(),
    ];
    sets.extend(names.map(|name| [(name, "1")].into_iter().collect()));
    sets.extend(values.map(|value| [("value", value)].into_iter().collect()));
    let units = sets.into_iter().map(|headers| {
        let mut unit = Unit::new("body");
        unit.headers = headers;
        unit
    });
    round_trip(kind, units).await;
}

pub async fn any_key_comes_back_exactly(kind: Kind) {
    let long = "k".repeat(300);
    let keys = ["eu.orders", "", "two words", "*.>", "a\r\nb", "é", &long];
    round_trip(kind, keys.map(|key| Unit::new("body").with_key(key))).await;
}

pub async fn generated_units_come_back_exactly(kind: Kind) {
    let units = vec(any_unit(), 60).new_tree(&mut TestRunner::deterministic());
    round_trip(kind, units.unwrap().current()).await;
}

pub async fn a_large_unit_is_stored_or_refused_alone(kind: Kind) {
    let rig = Rig::new(kind).await;
    let mut units = vec![
        Unit::new("before"),
        Unit::new(vec![b'x'; 2 << 20]),
        Unit::new("after"),
    ];
    let publisher = rig.feed.publisher().await.unwrap();
    for (index, error) in publisher.publish(&units).await.unwrap() {
        assert_eq!((index, error.remedy()), (1, Remedy::Skip), "{error}");
        units.remove(index);
    }
    expect_content(&rig, &units).await;
}

async fn round_trip(kind: Kind, units: impl IntoIterator<Item = Unit>) {
    let rig = Rig::new(kind).await;
    let units: Vec<_> = units.into_iter().collect();
    rig.publish(&units).await;
    expect_content(&rig, &units).await;
}

async fn expect_content(rig: &Rig, units: &[Unit]) {
    let mut missing: Vec<_> = units.iter().map(content).collect();
    let mut changed = Vec::new();
    let mut worker = rig.worker().await;
    while missing.len() > changed.len() {
        let taken = worker.take(1).await;
        for delivery in &taken {
            assert_eq!(delivery.refused, None);
            let content = content(&delivery.unit);
            match missing.iter().position(|sent| *sent == content) {
                Some(index) => drop(missing.remove(index)),
                None => changed.push(content),
            }
        }
        worker.ack(&taken).await;
    }
    let show = |all: &[String]| {
        all.iter()
            .map(|one| format!("{one:.400}\n"))
            .collect::<String>()
    };
    assert!(
        changed.is_empty(),
        "sent:\n{}but got:\n{}",
        show(&missing),
        show(&changed)
    );
}

/// Everything that publishing carries over. Headers keep their order only within a name.
fn content(unit: &Unit) -> String {
    let mut headers: Vec<_> = unit.headers.iter().collect();
    headers.sort_by_key(|(name, _)| *name);
    format!(
        "key {:?}, headers {headers:?}, body {:?}",
        unit.key, unit.body
    )
}

fn any_text() -> impl Strategy<Value = String> + Clone {
    prop_oneof![3 => "[a-z][a-z0-9-]{0,8}", 1 => "(?s).{0,12}"]
}

fn any_value() -> impl Strategy<Value = HeaderValue> {
    let scalar = prop_oneof![
        6 => any_text().prop_map(HeaderValue::Text),
        1 => vec(any::<u8>(), 0..8).prop_map(HeaderValue::Bytes),
        1 => any::<bool>().prop_map(HeaderValue::Bool),
        1 => any::<i64>().prop_map(HeaderValue::Int),
        1 => any::<f64>().prop_map(HeaderValue::Float),
        1 => any::<u64>().prop_map(HeaderValue::Time),
    ];
    let nested = scalar.clone().prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(HeaderValue::List),
            vec((any_text(), inner), 0..2)
                .prop_map(|pairs| HeaderValue::Table(pairs.into_iter().collect())),
        ]
    });
    prop_oneof![4 => scalar, 1 => nested]
}

fn any_unit() -> impl Strategy<Value = Unit> {
    let body = prop_oneof![
        any_text().prop_map(String::into_bytes),
        vec(any::<u8>(), 0..64)
    ];
    let headers = vec((any_text(), any_value()), 0..4);
    (body, headers, proptest::option::of(any_text())).prop_map(|(body, headers, key)| {
        let mut unit = Unit::new(body);
        unit.headers = headers.into_iter().collect();
        unit.key = key.map(Into::into);
        unit
    })
}
