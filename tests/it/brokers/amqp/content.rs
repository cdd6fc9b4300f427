//! What publishing carries over, and what it does when the broker will not take a unit.

use feedmill::feed::Remedy;
use feedmill::{Feed, HeaderValue, Headers, Unit};
use futures_util::StreamExt;
use lapin::BasicProperties;
use lapin::types::AMQPValue;

use super::fixture::*;
use crate::support::{Broker, refusals, remedies, within};

on_both_versions!(
    any_content_comes_back_as_it_was_published,
    another_client_sees_plain_properties_and_typed_headers,
    a_foreign_message_keeps_its_route_id_and_time,
    a_producers_properties_reach_the_handler_and_survive_a_hop,
    a_publish_to_a_deleted_queue_fails,
    a_full_queue_refuses_only_the_units_beyond_it,
);

fn feed_of(scratch: &Scratch, kind: &str) -> Box<dyn Feed> {
    if kind == "stream" {
        Box::new(scratch.stream())
    } else {
        Box::new(scratch.queue())
    }
}

fn awkward_units() -> Vec<Unit> {
    let death = HeaderValue::Table(Headers::from_iter([
        ("count", HeaderValue::Int(2)),
        ("queue", "q".into()),
    ]));
    let deep = (0..25).fold(HeaderValue::Null, |inner, _| HeaderValue::List(vec![inner]));
    let values = [
        "".into(),
        "a\0b".into(),
        "línea\r\n\0".into(),
        "x".repeat(200_000).into(),
        HeaderValue::Bytes(vec![0xff, 0]),
        HeaderValue::Bytes(b"ascii".to_vec()),
        true.into(),
        i64::MIN.into(),
        HeaderValue::Float(0.1),
        HeaderValue::Float(f64::INFINITY),
        HeaderValue::Decimal {
            scale: 2,
            value: u32::MAX,
        },
        HeaderValue::Time(1_767_607_200),
        HeaderValue::Time(u64::MAX),
        HeaderValue::List(vec![death.clone()]),
        HeaderValue::Null,
        death,
        deep,
    ];
    let names = [
        "plain",
        "x-custom",
        "x-death",
        "",
        "ñ",
        "CC",
        "BCC",
        "content-type",
        "content-encoding",
        "correlation-id",
        "reply-to",
        "feedmill-key",
        "feedmill-packed",
        "x-stream-offset",
        "x-delivery-count",
        "x-acquired-count",
        "x-routing-key",
        "x-exchange",
        "x-stream-filter-value",
        "x-amqp-1.0-properties",
        "x-basic-type",
        "x-cc",
        "a\0b",
    ];
    let mut units = vec![
        Unit::new(""),
        Unit::new(vec![0xff; 300_000]),
        Unit::new("k").with_key(""),
    ];
    units.push(
        Unit::new("k")
            .with_key("k".repeat(300))
            .with_header("n".repeat(300), "long"),
    );
    units.push(Unit::new("reply").with_header("reply-to", "amq.rabbitmq.reply-to"));
    let mut repeated = Unit::new("twice").with_header("a", "1");
    repeated.headers.push("a", "2");
    units.push(repeated);
    for name in names {
        let with = |value: &HeaderValue| Unit::new("body").with_header(name, value.clone());
        let small = values
            .iter()
            .filter(|value| name == "plain" || value.as_str().is_none_or(|text| text.len() < 99));
        units.extend(small.chain([&"text".into()]).map(with));
    }
    units
}

async fn any_content_comes_back_as_it_was_published(broker: Broker) {
    let units = awkward_units();
    for kind in ["classic", "quorum", "stream"] {
        let scratch = Scratch::new(broker, kind).await;
        let feed = feed_of(&scratch, kind);
        assert_eq!(
            feed.publisher()
                .await
                .unwrap()
                .publish(&units)
                .await
                .unwrap(),
            [],
            "{kind}"
        );
        let taken = take(&mut subscribe(&*feed).await, units.len()).await;
        let altered: Vec<_> = (taken.iter().map(|delivery| &delivery.unit).zip(&units))
            .filter(|(back, sent)| {
                (&back.body, &back.headers, &back.key) != (&sent.body, &sent.headers, &sent.key)
            })
            .map(|(back, sent)| (&sent.headers, &back.headers, &back.key))
            .collect();
        assert!(altered.is_empty(), "{kind}: {altered:?}");
        assert!(
            taken
                .iter()
                .all(|delivery| delivery.unit.id.is_some() && delivery.unit.timestamp.is_some())
        );
    }
}

async fn another_client_sees_plain_properties_and_typed_headers(broker: Broker) {
    let scratch = Scratch::new(broker, "classic").await;
    let unit = Unit::new("{}")
        .with_key("eu")
        .with_header("content-type", "application/json")
        .with_header("raw", HeaderValue::Bytes(vec![0xff]))
        .with_header("tries", 3);
    assert_eq!(
        scratch
            .queue()
            .publisher()
            .await
            .unwrap()
            .publish(&[unit])
            .await
            .unwrap(),
        []
    );
    let got = scratch
        .channel
        .basic_get(scratch.name.as_str().into(), Default::default())
        .await;
    let message = got.unwrap().unwrap().delivery;
    assert_eq!(message.data, b"{}");
    assert_eq!(
        message.properties.content_type(),
        &Some("application/json".into())
    );
    assert_eq!(message.properties.delivery_mode(), &Some(2));
    let expected = table([
        ("feedmill-key", AMQPValue::LongString("eu".into())),
        ("raw", AMQPValue::ByteArray(vec![0xff].into())),
        ("tries", AMQPValue::LongLongInt(3)),
    ]);
    assert_eq!(message.properties.headers(), &Some(expected));
}

async fn a_foreign_message_keeps_its_route_id_and_time(broker: Broker) {
    for kind in ["classic", "stream"] {
        let scratch = Scratch::new(broker, kind).await;
        let (name, route) = (scratch.name.as_str(), format!("eu.{}", scratch.name));
        let bind = scratch.channel.queue_bind(
            name.into(),
            "amq.direct".into(),
            route.as_str().into(),
            Default::default(),
            table([]),
        );
        bind.await.unwrap();
        let properties = BasicProperties::default()
            .with_message_id("m1".into())
            .with_timestamp(1_767_607_200)
            .with_headers(table([("small", AMQPValue::ShortInt(-2))]));
        scratch
            .send("amq.direct", &route, b"routed", properties)
            .await;
        scratch.send("", name, b"direct", Default::default()).await;

        let taken = take(&mut subscribe(&*feed_of(&scratch, kind)).await, 2).await;
        let (routed, direct) = (&taken[0].unit, &taken[1].unit);
        assert_eq!(
            (routed.key.as_deref(), direct.key.as_deref()),
            (Some(route.as_str()), None),
            "{kind}"
        );
        assert_eq!(routed.id.as_ref().unwrap().to_string(), "m1");
        assert_eq!(
            routed.timestamp.unwrap().to_string(),
            "2026-01-05T10:00:00Z"
        );
        assert_eq!(
            routed.headers,
            Headers::from_iter([("small", -2)]),
            "{kind}"
        );
        assert_eq!(direct.id.is_some(), kind == "stream");
    }
}

async fn a_producers_properties_reach_the_handler_and_survive_a_hop(broker: Broker) {
    let source = Scratch::new(broker, "classic").await;
    let properties = BasicProperties::default()
        .with_type("order.created".into())
        .with_app_id("shop".into())
        .with_user_id("guest".into())
        .with_expiration("600000".into())
        .with_priority(3)
        .with_headers(table([("x-acquired-count", AMQPValue::LongLongInt(2))]));
    source.send("", &source.name, b"1", properties).await;
    let units = peek(&source.queue(), None).await;
    let expected = Headers::from_iter([
        ("amqp-type", HeaderValue::from("order.created")),
        ("amqp-app-id", "shop".into()),
        ("amqp-user-id", "guest".into()),
        ("amqp-expiration", "600000".into()),
        ("amqp-priority", "3".into()),
    ]);
    assert_eq!(units[0].headers, expected);

    for kind in ["classic", "stream"] {
        let target = Scratch::new(broker, kind).await;
        assert_eq!(refusals(&*feed_of(&target, kind), &units).await, []);
        let name = target.name.as_str().into();
        target
            .channel
            .basic_qos(1, Default::default())
            .await
            .unwrap();
        let from = table([("x-stream-offset", AMQPValue::LongLongInt(0))]);
        let from = if kind == "stream" { from } else { table([]) };
        let consume = target
            .channel
            .basic_consume(name, "".into(), Default::default(), from);
        let mut consumer = consume.await.unwrap();
        let copy = within("the copy", consumer.next())
            .await
            .unwrap()
            .unwrap()
            .properties;
        assert_eq!(copy.kind(), &Some("order.created".into()), "{kind}");
        assert_eq!(copy.app_id(), &Some("shop".into()), "{kind}");
        assert_eq!(copy.expiration(), &None, "the copy would expire");
        assert_eq!(copy.priority().unwrap_or(0), 0, "the copy would overtake");
    }
}

async fn a_publish_to_a_deleted_queue_fails(broker: Broker) {
    let scratch = Scratch::new(broker, "classic").await;
    let feed = scratch.queue();
    let publisher = feed.publisher().await.unwrap();
    scratch.delete().await;
    let error = publisher
        .publish(&[Unit::new("a"), Unit::new("b")])
        .await
        .unwrap_err();
    assert_eq!(error.remedy(), Remedy::Reopen, "{error}");
    assert!(feed.publisher().await.is_err_and(|error| error.is_fatal()));
}

async fn a_full_queue_refuses_only_the_units_beyond_it(broker: Broker) {
    let scratch = Scratch::at(broker.url()).await;
    let limit = table([
        ("x-max-length", AMQPValue::LongInt(2)),
        ("x-overflow", AMQPValue::LongString("reject-publish".into())),
    ]);
    scratch.declare("classic", limit).await;
    let publisher = scratch.queue().publisher().await.unwrap();
    let failures = publisher.publish(&vec![Unit::new("x"); 3]).await.unwrap();
    assert!(
        matches!(&failures[..], [(2, error)] if error.remedy() == Remedy::Retry),
        "{failures:?}"
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn rabbitmq4_skips_a_unit_that_is_too_large_and_takes_the_others_once() {
    let scratch = Scratch::new(Broker::RabbitMq4, "classic").await;
    let feed = scratch.queue();
    let units = [Unit::new("0"), Unit::new(vec![0; 17 << 20]), Unit::new("2")];
    let failures = refusals(&feed, &units).await;
    assert_eq!(remedies(&failures), [(1, Remedy::Skip)]);
    assert_eq!(
        peek(&feed, None)
            .await
            .iter()
            .map(number)
            .collect::<Vec<_>>(),
        [0, 2]
    );
}
