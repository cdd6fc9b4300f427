//! Subjects, headers that the server acts on, and messages that the client cannot parse.

use feedmill::feed::{JetStream, Remedy, Settlement};
use feedmill::{Feed, Unit};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::fixture::*;
use crate::support::{Project, refusals, remedies, within};

/// Publishes bytes that no well-behaved client would, and waits for the confirm.
pub async fn send_raw(stream: &Stream, suffix: &[u8], header: &[u8], body: &str) {
    send_block(stream, suffix, &[b"NATS/1.0\r\n", header].concat(), body).await;
}

/// Like [`send_raw`], with the first line of the header block too.
async fn send_block(stream: &Stream, suffix: &[u8], lines: &[u8], body: &str) {
    let block = [lines, b"\r\n\r\n"].concat();
    let inbox = stream.client.new_inbox();
    let hello = format!(
        "CONNECT {{\"headers\":true}}\r\nSUB {inbox} 1\r\nHPUB {}",
        stream.name()
    );
    let sizes = format!(" {inbox} {} {}\r\n", block.len(), block.len() + body.len());
    let bytes = [
        hello.as_bytes(),
        suffix,
        sizes.as_bytes(),
        &block,
        body.as_bytes(),
        b"\r\n",
    ];
    let address = stream.site.url.trim_start_matches("nats://");
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(&bytes.concat()).await.unwrap();
    let mut lines = BufReader::new(socket).lines();
    while !within("the confirm", lines.next_line())
        .await
        .unwrap()
        .unwrap()
        .contains("\"seq\"")
    {}
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn messages_that_the_client_cannot_parse_are_set_aside_and_the_rest_handled() {
    let stream = Stream::wide().await;
    stream.send(".a", "good-1").await;
    send_raw(&stream, b".\xff", b"a: 1", "odd-subject").await;
    stream.send(".a", "good-2").await;
    send_raw(&stream, b".a", b"a: \xff", "odd-value").await;
    send_raw(&stream, b".a", b"no colon", "odd-line").await;
    send_raw(&stream, b".a", b"a: lone\rreturn", "good-3").await;
    send_raw(&stream, ".\u{fffd}".as_bytes(), b"a: 1", "good-4").await;
    let project = Project::new(&format!(
        "{}[feeds.dead]\nkind = 'local'\n[pipelines.work]\nfeed = '{}'\ndead_letters = 'dead'\n\
         lease = '3s'\nhandler = {{ kind = 'file', path = 'out' }}",
        stream.site.toml(&stream.site.url),
        stream.name()
    ));
    project.run(&["run", "--until", "empty"]).await.exited(3);

    let mut handled = project.lines("out");
    handled.sort();
    handled.dedup();
    assert_eq!(handled, ["good-1", "good-2", "good-3", "good-4"]);
    let letters = project.run(&["peek", "dead"]).await.exited(0).stdout;
    let letters: Vec<Value> = letters.lines().map(|line| line.parse().unwrap()).collect();
    let bodies: Vec<_> = letters
        .iter()
        .map(|letter| letter["body"].clone())
        .collect();
    assert_eq!(bodies, ["odd-subject", "odd-value", "odd-line"]);
    assert_says(&letters[0]["headers"]["feedmill-reason"], "sequence 2");
    assert_eq!(letters[1]["headers"]["a"], json!({"base64": "/w=="}));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_message_has_its_subject_as_key_and_its_producers_id() {
    let stream = Stream::wide().await;
    send_raw(&stream, b".eu", b"Nats-Msg-Id: order-7", "first").await;
    stream.send(".us", "second").await;
    let taken = take(&mut work(&stream.feed()).await, 2).await;
    let name = stream.name();
    let expected = [("eu", "order-7".to_owned()), ("us", format!("{name}:2"))];
    for (delivery, (region, id)) in taken.iter().zip(expected) {
        let unit = &delivery.unit;
        assert_eq!(
            unit.key.as_deref(),
            Some(format!("{name}.{region}").as_str())
        );
        assert_eq!(unit.id.as_ref().unwrap().to_string(), id);
        let age = jiff::Timestamp::now().duration_since(unit.timestamp.unwrap());
        assert!(age.as_secs().abs() < 600);
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn headers_that_the_server_acts_on_are_only_content_when_published() {
    let stream = Stream::wide().await;
    let mut options = stream.options();
    options.subject = Some(format!("{}.in", stream.name()));
    let feed = JetStream::new("orders", options);
    let units: Vec<_> = [
        ("Nats-Msg-Id", "same"),
        ("Nats-Expected-Stream", "other"),
        ("Nats-Rollup", "all"),
        ("X-Nats-Msg-Id", "same"),
        ("note", "Nats-Msg-Id: same"),
        ("feedmill-nats-Msg-Id", "same"),
    ]
    .into_iter()
    .flat_map(|(name, value)| vec![Unit::new("body").with_header(name, value); 2])
    .collect();
    assert_eq!(
        feed.publisher().await.unwrap().publish(&units).await,
        Ok(vec![])
    );
    assert_eq!(stream.state().await["messages"], units.len());

    let taken = take(&mut work(&feed).await, units.len()).await;
    for (delivery, sent) in taken.iter().zip(&units) {
        assert_eq!(
            (&delivery.unit.headers, &delivery.unit.key),
            (&sent.headers, &None)
        );
    }
    let stored = stream.api("STREAM.MSG.GET", "", json!({"seq": 1})).await;
    assert_eq!(
        stored["message"]["data"], "Ym9keQ==",
        "others can read the body"
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn headers_count_toward_the_largest_message() {
    let stream = Stream::new().await;
    let body = vec![b'x'; stream.client.max_payload() - "NATS/1.0\r\na: 1\r\n\r\n".len()];
    let units = ["12", "1"].map(|value| Unit::new(body.clone()).with_header("a", value));
    let feed = stream.feed();
    let failures = refusals(&feed, &units).await;
    assert_eq!(remedies(&failures), [(0, Remedy::Skip)]);
    assert_eq!(take(&mut work(&feed).await, 1).await[0].unit.body, body);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_that_the_stream_refuses_fails_alone() {
    let limits = json!({"max_msg_size": 10, "max_msgs": 2, "discard": "new"});
    let stream = Stream::with(limits).await;
    let units = ["a", "over ten bytes", "b", "no room"].map(Unit::new);
    let publisher = stream.feed().publisher().await.unwrap();
    let failures = publisher.publish(&units).await.unwrap();
    assert_eq!(remedies(&failures), [(1, Remedy::Skip), (3, Remedy::Retry)]);

    stream.api("STREAM.DELETE", "", Value::Null).await;
    assert_fatal(publisher.publish(&units).await, "does not exist");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_publisher_needs_a_subject_that_its_stream_takes() {
    let stream = Stream::wide().await;
    assert_fatal(stream.feed().publisher().await, "set `subject`");
    for (subject, words) in [
        ("elsewhere", "and not the `subject`"),
        ("a b", "not a subject"),
    ] {
        let mut options = stream.options();
        options.subject = Some(subject.into());
        assert_fatal(JetStream::new("orders", options).publisher().await, words);
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn an_odd_message_costs_its_neighbours_no_wait_no_repeat_and_no_place() {
    let stream = Stream::wide().await;
    let blocks: [(&[u8], &[u8]); 9] = [
        (b".a", b"NATS/1.0 404 No Messages\r\na: 1"),
        (b".a", b"NATS/1.0 409 Consumer Deleted\r\na: 1"),
        (b".a", b"NATS/1.0 what\r\na: 1"),
        (b".a", b"NATS/1.0\r\nStatus: 408"),
        (b".a", b"no version"),
        (b".a", b"NATS/1.0\r\n\xff: 1"),
        (b".a", b"NATS/1.0\r\na b: 1"),
        (b".a\xc2\xa0b", b"NATS/1.0\r\na: 1"),
        (b".\xf5\x80", b"NATS/1.0\r\na: 1"),
    ];
    for (suffix, lines) in blocks {
        send_block(&stream, suffix, lines, "odd").await;
        stream.send(".a", "good").await;
    }
    let feed = stream.feed();
    let mut worker = work(&feed).await;
    // With more credit than messages, the pull is still open when its connection is dropped.
    let mut taken = Vec::new();
    while taken.len() < 18 {
        match within("the units", worker.reader.receive(PLENTY)).await {
            Ok(received) => taken.extend(received.deliveries),
            Err(error) => assert_eq!(error.remedy(), Remedy::Retry, "{error}"),
        }
    }
    assert_eq!(offsets(&taken), Vec::from_iter(1..=18));
    for pair in taken.chunks(2) {
        assert_eq!(pair[0].unit.body, "odd");
        assert_eq!(
            (&*pair[1].unit.body, &pair[1].refused),
            (&b"good"[..], &None)
        );
    }
    assert_eq!(taken[0].refused, None, "a status line is only content");
    settle(&worker, Settlement::Ack, &taken).await;
    assert!(feed.depth(&durable("work")).await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_producers_subject_and_headers_survive_a_hop() {
    let (first, second) = (Stream::wide().await, Stream::new().await);
    let headers = b"Nats-Msg-Id: order-7\r\nContent-Type: text/plain\r\ntag: a\r\ntag: b\r\nempty:";
    send_raw(&first, b".eu", headers, "body").await;
    let sent = take(&mut work(&first.feed()).await, 1).await.remove(0).unit;
    let pairs = |unit: &Unit| {
        let mut pairs: Vec<_> = unit.headers.iter().collect();
        pairs.sort_by_key(|(name, _)| *name);
        let pairs = pairs.iter();
        pairs
            .map(|(name, value)| format!("{name}={}", value.to_text()))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        pairs(&sent),
        [
            "Content-Type=text/plain",
            "Nats-Msg-Id=order-7",
            "empty=",
            "tag=a",
            "tag=b"
        ]
    );

    let feed = second.feed();
    assert_eq!(refusals(&feed, std::slice::from_ref(&sent)).await, []);
    let came = take(&mut work(&feed).await, 1).await.remove(0).unit;
    assert_eq!((&came.body, pairs(&came)), (&sent.body, pairs(&sent)));
    assert_eq!(came.key.as_deref(), Some(&*format!("{}.eu", first.name())));
}
