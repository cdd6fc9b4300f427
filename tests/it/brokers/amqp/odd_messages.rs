//! Messages that RabbitMQ passes on and lapin cannot parse.

use feedmill::feed::AmqpStream;
use feedmill::{Feed, HeaderValue, Unit};
use lapin::types::AMQPValue;

use super::fixture::*;
use super::jobs::{RUN, quick_job};
use super::raw::{self, NOT_UTF8, long};
use crate::support::{Broker, eventually};

on_both_versions!(
    text_that_is_not_utf8_is_read_with_its_neighbours,
    headers_that_outgrow_a_frame_are_read_whole,
    a_job_dead_letters_odd_messages_whole_and_handles_the_rest,
);

const ESCAPED: &str = "%F5%80\u{1}%FE";
const PADDING: usize = 130_950;

fn feed_of(scratch: &Scratch, kind: &str) -> Box<dyn Feed> {
    match kind {
        "stream" => Box::new(scratch.stream()),
        _ => Box::new(scratch.queue()),
    }
}

/// Peeks at the units and then consumes them, which must give the same.
async fn read(feed: &dyn Feed, count: usize) -> Vec<Unit> {
    let peeked = eventually("every unit", async || {
        Some(peek(feed, None).await).filter(|units| units.len() == count)
    })
    .await;
    let taken = take(&mut subscribe(feed).await, count).await;
    let mut units: Vec<_> = taken.into_iter().map(|delivery| delivery.unit).collect();
    units.sort_by_key(number);
    for unit in peeked {
        assert_eq!(unit.headers, units[number(&unit) as usize].headers);
    }
    assert!(units.iter().map(number).eq(0..count as u64));
    units
}

fn nested(levels: usize) -> Vec<u8> {
    (0..levels).fold(b"V".to_vec(), |inner, _| {
        [&b"A"[..], &long(&inner)].concat()
    })
}

fn padded() -> Vec<u8> {
    raw::header(b"padding", &[&b"S"[..], &long(&[b'p'; PADDING])].concat())
}

/// Sends a message that nearly fills a frame through a queue that adds `x-death` to it.
async fn send_outgrown(target: &Scratch, body: &[u8]) -> Scratch {
    let expiring = Scratch::at(target.url.clone()).await;
    let text = |text: &str| AMQPValue::LongString(text.into());
    let arguments = table([
        ("x-message-ttl", 0.into()),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text(&target.name)),
    ]);
    expiring.declare("classic", arguments).await;
    raw::publish(&expiring, &padded(), body).await;
    expiring
}

async fn text_that_is_not_utf8_is_read_with_its_neighbours(broker: Broker) {
    for kind in ["classic", "quorum", "stream"] {
        let scratch = Scratch::new(broker, kind).await;
        let (name, everything) = (scratch.name.as_str(), table([]));
        let route = format!("{name}.#");
        let bind = scratch.channel.queue_bind(
            name.into(),
            "amq.topic".into(),
            route.into(),
            Default::default(),
            everything,
        );
        bind.await.unwrap();
        scratch.fill(0..1).await;
        raw::publish(&scratch, &raw::binary_correlation_id(), b"1").await;
        raw::publish(&scratch, &raw::property(8, NOT_UTF8), b"2").await;
        raw::publish(&scratch, &raw::property(10, NOT_UTF8), b"3").await;
        raw::publish(&scratch, &raw::header(NOT_UTF8, b"t\x01"), b"4").await;
        raw::publish(&scratch, &raw::header(b"x-deep", &nested(100)), b"5").await;
        let key = [name.as_bytes(), b".", NOT_UTF8].concat();
        raw::route(&scratch.url, "amq.topic", &key, &[0, 0], b"6").await;
        scratch.fill(7..8).await;

        let units = read(&*feed_of(&scratch, kind), 8).await;
        assert_eq!(
            units[6].key.as_deref(),
            Some(&*format!("{name}.{ESCAPED}")),
            "{kind}"
        );
        // A stream converts a message to store it, and itself drops some of these.
        if kind != "stream" {
            let bytes = HeaderValue::Bytes(NOT_UTF8.into());
            assert_eq!(units[1].headers.get("correlation-id"), Some(&bytes));
            assert_eq!(units[2].id.as_ref().unwrap().to_string(), ESCAPED);
            assert_eq!(units[3].headers.get("amqp-type"), Some(&bytes));
            assert_eq!(units[4].headers.get(ESCAPED), Some(&true.into()));
            let deep = (0..32).fold(HeaderValue::Bytes(nested(68)), |inner, _| {
                HeaderValue::List(vec![inner])
            });
            assert_eq!(units[5].headers.get("x-deep"), Some(&deep));
        }
    }
}

async fn headers_that_outgrow_a_frame_are_read_whole(broker: Broker) {
    let queue = Scratch::new(broker, "quorum").await;
    let _expiring = send_outgrown(&queue, b"0").await;
    queue.fill(1..11).await;
    let units = read(&queue.queue(), 11).await;
    assert_eq!(units[0].headers.text("padding").unwrap().len(), PADDING);
    assert!(units[0].headers.get("x-death").is_some());

    // RabbitMQ 3 cannot dead-letter to a stream, so here the reader's frames are the smaller.
    let stream = Scratch::new(broker, "stream").await;
    raw::publish(&stream, &padded(), b"0").await;
    stream.fill(1..11).await;
    let options = stream.options(&format!("{}?frame_max=8192", stream.url));
    let units = read(&AmqpStream::new("orders", options), 11).await;
    assert_eq!(units[0].headers.text("padding").unwrap().len(), PADDING);
    assert_eq!(units[0].offset, Some(0));
}

async fn a_job_dead_letters_odd_messages_whole_and_handles_the_rest(broker: Broker) {
    let source = Scratch::new(broker, "quorum").await;
    let dead = Scratch::new(broker, "classic").await;
    source.fill(3..6).await;
    raw::publish(&source, &raw::binary_correlation_id(), b"0").await;
    raw::publish(&source, &raw::header(b"deep", &nested(100)), b"1").await;
    let _expiring = send_outgrown(&source, b"2").await;
    source.fill(6..9).await;
    await_depth(&source.queue(), 9, 0).await;

    let script = "read n; [ $n -ge 3 ] || exit 65; echo $n >>handled";
    let project = quick_job(&source, &dead, script, "batch.size = 1");
    project.run(&RUN).await.exited(3);
    assert_eq!(project.lines("handled"), ["3", "4", "5", "6", "7", "8"]);
    let letters = read(&dead.queue(), 3).await;
    assert_eq!(
        letters[0].headers.get("correlation-id"),
        Some(&HeaderValue::Bytes(NOT_UTF8.into()))
    );
    assert!(letters[1].headers.get("deep").is_some());
    assert_eq!(letters[2].headers.text("padding").unwrap().len(), PADDING);
}
