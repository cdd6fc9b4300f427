//! A handler sees the same units over either protocol, and a durable moves freely between them.

use std::path::PathBuf;

use feedmill::feed::AmqpStream;
use feedmill::{Feed, Unit};
use lapin::BasicProperties;
use lapin::types::AMQPValue;

use super::super::producer::{Producer, plain, sized};
use super::{feed, holding};
use crate::brokers::amqp::fixture::*;
use crate::brokers::amqp::raw::{self, NOT_UTF8};
use crate::support::{Broker, eventually, within};

on_both_versions!(
    what_amqp_producers_wrote_gives_the_same_units,
    what_rstream_wrote_gives_the_same_units_and_its_batches_too,
    a_durable_goes_on_where_the_other_protocol_left_it,
);

/// `Unit` keeps its content out of its own debug output.
fn shown(units: &[Unit]) -> Vec<String> {
    let show = |it: &Unit| {
        let place = (&it.id, it.offset, it.timestamp, it.deliveries);
        format!("{:?}", (&it.body, &it.headers, &it.key, place))
    };
    units.iter().map(show).collect()
}

async fn first(feed: &AmqpStream, count: usize) -> Vec<Unit> {
    let mut subscription = subscribe(feed).await;
    let taken = take(&mut subscription, count).await;
    subscription.settler.close().await.unwrap();
    assert!(taken.iter().all(|delivery| delivery.refused.is_none()));
    taken.into_iter().map(|delivery| delivery.unit).collect()
}

fn assert_same(ours: &[Unit], theirs: &[Unit]) {
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in shown(ours).iter().zip(shown(theirs)) {
        assert_eq!(*ours, theirs);
    }
}

fn every_property() -> BasicProperties {
    let text = |text: &str| AMQPValue::LongString(text.into());
    let list = AMQPValue::FieldArray(vec![AMQPValue::LongInt(1), text("two")].into());
    let headers = table([
        ("text", text("é")),
        ("nul", text("a\0b")),
        ("odd", AMQPValue::LongString(NOT_UTF8.into())),
        ("bytes", AMQPValue::ByteArray(b"raw".as_slice().into())),
        ("i8", AMQPValue::ShortShortInt(-8)),
        ("u8", AMQPValue::ShortShortUInt(200)),
        ("i16", AMQPValue::ShortInt(-300)),
        ("u16", AMQPValue::ShortUInt(60_000)),
        ("i32", AMQPValue::LongInt(-70_000)),
        ("u32", AMQPValue::LongUInt(4_000_000_000)),
        ("i64", AMQPValue::LongLongInt(i64::MIN)),
        ("f32", AMQPValue::Float(0.1)),
        ("f64", AMQPValue::Double(-0.1)),
        ("yes", AMQPValue::Boolean(true)),
        ("time", AMQPValue::Timestamp(1_700_000_000)),
        ("void", AMQPValue::Void),
        ("list", list.clone()),
        ("x-list", list.clone()),
        ("x-table", AMQPValue::FieldTable(table([("in", list)]))),
        ("x-text", text("annotated")),
        ("x-stream-offset", AMQPValue::LongLongInt(0)),
        ("content-encoding", text("the header wins")),
        ("CC", AMQPValue::FieldArray(vec![text("nowhere")].into())),
    ]);
    BasicProperties::default()
        .with_headers(headers)
        .with_content_type("text/plain".into())
        .with_content_encoding("identity".into())
        .with_delivery_mode(2)
        .with_priority(3)
        .with_correlation_id("urn:uuid:01234567-89AB-cdef-0123-456789abcdef".into())
        .with_reply_to("replies/é 100%".into())
        .with_expiration("86400000".into())
        .with_message_id("urn:uuid:01234567-89ab-cdef-0123-456789abcdef".into())
        .with_timestamp(1_700_000_000)
        .with_type("order".into())
        .with_user_id("guest".into())
        .with_app_id("shop".into())
}

/// Sends a message to the stream by way of a queue in which it expires.
async fn dead_letter_into(broker: Broker, stream: &Scratch) -> Scratch {
    let queue = Scratch::at(broker.url()).await;
    let text = |text: &str| AMQPValue::LongString(text.into());
    let arguments = table([
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text(&stream.name)),
    ]);
    queue.declare("classic", arguments).await;
    let expiring = BasicProperties::default().with_expiration("1".into());
    queue.send("", &queue.name, b"expired", expiring).await;
    queue
}

async fn what_amqp_producers_wrote_gives_the_same_units(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    let name = scratch.name.as_str();
    scratch.send("", name, b"", Default::default()).await;
    scratch.send("", name, b"all", every_property()).await;
    let (stream, exchange, pattern) = (name.into(), "amq.topic".into(), format!("{name}.#"));
    let (options, arguments) = Default::default();
    let bound = (scratch.channel).queue_bind(stream, exchange, pattern.into(), options, arguments);
    bound.await.unwrap();
    for key in [&b".a"[..], b".a", b".b"] {
        let key = [name.as_bytes(), key].concat();
        raw::route(&scratch.url, "amq.topic", &key, &[0, 0], b"routed").await;
    }
    for properties in [
        raw::binary_correlation_id(),
        raw::property(8, NOT_UTF8),
        raw::header(NOT_UTF8, b"t\x01"),
    ] {
        raw::publish(&scratch, &properties, b"odd").await;
    }
    let ours = [
        Unit::new("keyed").with_key("k").with_header("n", 1),
        Unit::new("packed").with_header("CC", "not for the broker"),
    ];
    let publisher = scratch.stream().publisher().await.unwrap();
    assert_eq!(publisher.publish(&ours).await.unwrap(), []);
    // RabbitMQ 3.10 does not dead-letter into a stream.
    let (_queue, count) = match broker {
        Broker::RabbitMq4 => (Some(dead_letter_into(broker, &scratch).await), 11),
        _ => (None, 10),
    };

    let theirs = first(&scratch.stream(), count).await;
    assert_same(&first(&feed(&scratch, broker), count).await, &theirs);
    assert_same(&peek(&feed(&scratch, broker), None).await, &theirs);
    assert_eq!(theirs[1].headers.text("amqp-app-id"), Some("shop"));
}

async fn what_rstream_wrote_gives_the_same_units_and_its_batches_too(broker: Broker) {
    // RabbitMQ 3.10 cannot give an AMQP 0-9-1 reader a header section, or a value as a body.
    let header = [0x00, 0x53, 0x70, 0xc0, 6, 3, 0x41, 0x50, 9, 0x52, 200];
    let value = [0x00, 0x53, 0x77, 0xa1, 2, b'h', b'i'];
    let two_bodies = [&plain(1)[4..], &plain(2)[4..]].concat();
    let others = [sized(&[&header[..], &value].concat()), sized(&two_bodies)];
    let scratch = holding(broker, &others).await;
    let ours = first(&feed(&scratch, broker), 2).await;
    assert_eq!((&*ours[0].body, &*ours[1].body), (&value[..], &b"12"[..]));
    if broker == Broker::RabbitMq4 {
        assert_same(&ours, &first(&scratch.stream(), 2).await);
    }

    let all = Scratch::new(broker, "stream").await;
    let singles = Scratch::new(broker, "stream").await;
    let home = || PathBuf::from(std::env::var_os("HOME").unwrap()).join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let mut python = tokio::process::Command::new(cache.join("feedmill/venv/bin/python"));
    python.args(["-c", include_str!("publish.py")]);
    python.args([&broker.stream_port().to_string(), &all.name, &singles.name]);
    let ran = within("rstream", python.kill_on_drop(true).output()).await;
    let ran = ran.expect("rstream is missing: run tests/brokers install rstream");
    let errors = String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.success(), "{errors}");

    let ours = first(&feed(&all, broker), 25).await;
    assert!(ours.iter().map(number).eq(0..25));
    assert_eq!(ours[24].headers.get("number"), Some(&(-24).into()));
    assert_same(&ours[..5], &first(&singles.stream(), 5).await);
}

async fn a_durable_goes_on_where_the_other_protocol_left_it(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..50).await;
    let mut producer = Producer::to(broker, &scratch.name).await;
    producer.store_offset(&scratch.name, 7).await;
    producer.publish(&[plain(50)]).await;
    scratch.fill(51..100).await;
    let mut incarnations = Vec::new();
    for turn in 0..4 {
        let feed = match turn % 2 {
            0 => feed(&scratch, broker),
            _ => scratch.stream(),
        };
        let mut subscription = subscribe(&feed).await;
        // Each turn leaves the first unit unsettled.
        let taken = take(&mut subscription, 21).await;
        let expected = [0].into_iter().chain(20 * turn + 1..=20 * turn + 20);
        assert_eq!(numbers(&taken), expected.collect::<Vec<_>>());
        ack(&subscription, &taken[1..]).await;
        subscription.settler.close().await.unwrap();
        incarnations.push(subscription.limits.incarnation);
    }
    incarnations.dedup();
    assert_eq!(incarnations.len(), 1);
    for feed in [feed(&scratch, broker), scratch.stream()] {
        let depth = eventually("a depth", async || feed.depth(&durable()).await.ok()).await;
        assert_eq!((depth.visible, depth.position), (20, Some(0)));
    }
}
