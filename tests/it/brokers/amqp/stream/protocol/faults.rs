//! What may lie between the reader and the stream port: proxies, TLS, damage and refusals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use feedmill::feed::{AmqpStream, Connection, Credit, Remedy, Subscribe};
use feedmill::{Feed, Tls};

use super::super::producer::plain;
use super::relay::{relay, with_tls};
use super::{feed_at, holding, options, project};
use crate::brokers::amqp::fixture::*;
use crate::support::{Broker, Proxy, closed_port, eventually, within};

on_both_versions!(
    a_damaged_chunk_is_read_again_and_never_handed_over,
    a_chunk_over_the_limit_is_refused_from_its_header,
    a_cut_or_a_silence_repeats_only_what_was_not_settled,
    a_stalled_subscription_does_not_hold_up_its_connection,
    a_balancer_is_tried_until_it_gives_a_node_with_a_replica,
    tls_is_used_and_checked,
    a_port_that_will_not_do_is_named,
);

const DELIVER: u16 = 0x08;
const SASL_AUTHENTICATE: u16 = 0x13;
const SUBSCRIBE_RESPONSE: u16 = 0x8007;

fn proxy(broker: Broker) -> Proxy {
    Proxy::to(&format!("tcp://127.0.0.1:{}", broker.stream_port()))
}

async fn a_damaged_chunk_is_read_again_and_never_handed_over(broker: Broker) {
    let scratch = holding(broker, &[plain(1), plain(2)]).await;
    let is_damaging = Arc::new(AtomicBool::new(true));
    let damages = Arc::clone(&is_damaging);
    let port = relay(broker.stream_port(), move |_, key, frame| {
        if key == DELIVER && frame.ends_with(b"2") && damages.load(Ordering::SeqCst) {
            *frame.last_mut().unwrap() = b'3';
        }
    });
    let feed = feed_at(&scratch, port.await);
    for remedy in [Remedy::Reopen, Remedy::Reopen, Remedy::GiveUp] {
        let mut subscription = subscribe(&feed).await;
        let error = loop {
            match within("a fault", subscription.reader.receive(credit(9))).await {
                Ok(received) => {
                    assert_eq!(numbers(&received.deliveries), [1]);
                    ack(&subscription, &received.deliveries).await;
                }
                Err(error) => break error,
            }
        };
        assert_eq!(error.remedy(), remedy, "{error}");
        let words = "offsets 1 to 1 fails its CRC check";
        assert!(error.to_string().contains(words), "{error}");
    }
    is_damaging.store(false, Ordering::SeqCst);
    assert_eq!(numbers(&take(&mut subscribe(&feed).await, 1).await), [2]);
}

async fn a_chunk_over_the_limit_is_refused_from_its_header(broker: Broker) {
    let scratch = holding(broker, &[plain(1)]).await;
    let port = relay(broker.stream_port(), |_, key, frame| {
        if key == DELIVER {
            // The high bytes of the frame's size, and of the size of the chunk's data.
            (frame[0], frame[45]) = (0x20, 0x20);
        }
    });
    let feed = feed_at(&scratch, port.await);
    let error = failure(&mut subscribe(&feed).await, credit(1)).await;
    let is_named = error.to_string().contains("over the limit of 256 MiB");
    assert!(error.is_fatal() && is_named, "{error}");
}

async fn a_cut_or_a_silence_repeats_only_what_was_not_settled(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..100).await;
    let proxy = proxy(broker);
    let mut options = options(&scratch, proxy.port());
    options.connection = Connection::new(format!("{}?heartbeat=4", scratch.url));
    let feed = AmqpStream::new("orders", options);
    for (turn, fault) in (0..).zip([Proxy::cut, Proxy::strand, Proxy::cut]) {
        let mut subscription = subscribe(&feed).await;
        let taken = take(&mut subscription, 30).await;
        let first = 20 * turn;
        assert_eq!(numbers(&taken), (first..first + 30).collect::<Vec<_>>());
        ack(&subscription, &taken[..20]).await;
        fault(&proxy);
        let error = failure(&mut subscription, credit(0)).await;
        assert_eq!(error.remedy(), Remedy::Reopen, "{error}");
    }
}

async fn a_stalled_subscription_does_not_hold_up_its_connection(broker: Broker) {
    let small: Vec<_> = (0..20).map(plain).collect();
    let (stalled, busy) = (holding(broker, &small).await, holding(broker, &[]).await);
    let proxy = proxy(broker);
    let feeds = [&stalled, &busy].map(|scratch| feed_at(scratch, proxy.port()));
    let mut request = Subscribe::new(durable());
    request.hold = Credit {
        units: 100,
        bytes: 64 << 10,
    };
    let mut first = subscribe_with(&feeds[0], &request).await;
    // The small chunks earn credit, which large ones then use while nobody reads.
    take(&mut first, 20).await;
    for number in 20..30 {
        let body = format!("{number:0>50000}");
        (stalled.send("", &stalled.name, body.as_bytes(), Default::default())).await;
    }
    let mut second = subscribe(&feeds[1]).await;
    busy.fill(0..100).await;
    let all = |range: std::ops::Range<u64>| range.collect::<Vec<_>>();
    assert_eq!(numbers(&take(&mut second, 100).await), all(0..100));
    assert_eq!(proxy.connections(), 1);
    assert_eq!(numbers(&take(&mut first, 10).await), all(20..30));
}

async fn a_balancer_is_tried_until_it_gives_a_node_with_a_replica(broker: Broker) {
    let scratch = holding(broker, &[plain(1)]).await;
    let balancer = |without: usize| {
        relay(broker.stream_port(), move |connection, key, frame| {
            if key == SUBSCRIBE_RESPONSE && connection < without {
                // The code for a stream that is not available on this node.
                frame[13] = 6;
            }
        })
    };
    let feed = feed_at(&scratch, balancer(3).await);
    feed.check().await.unwrap();
    assert_eq!(numbers(&take(&mut subscribe(&feed).await, 1).await), [1]);
    let feed = feed_at(&scratch, balancer(usize::MAX).await);
    let error = feed.check().await.unwrap_err();
    let is_named = error.to_string().contains("has a running replica");
    assert!(is_named && !error.is_fatal(), "{error}");
}

async fn tls_is_used_and_checked(broker: Broker) {
    let scratch = holding(broker, &[plain(1)]).await;
    let folder = tempfile::tempdir().unwrap();
    let (ca, other_ca) = (folder.path().join("ca"), folder.path().join("other"));
    let mut url = url::Url::parse(&scratch.url).unwrap();
    let amqp_port = with_tls(url.port().unwrap(), &ca).await;
    url.set_port(Some(amqp_port)).unwrap();
    let feed = |port| {
        let (mut options, mut tls) = (options(&scratch, port), Tls::default());
        tls.ca = Some(ca.clone());
        options.connection = Connection::new(url.as_str().replace("amqp:", "amqps:"));
        options.connection.tls = Some(tls);
        AmqpStream::new("orders", options)
    };
    let untrusted = feed(with_tls(broker.stream_port(), &other_ca).await);
    let error = refusal(&untrusted, durable()).await;
    let is_named = error.contains("`stream_port`") && error.contains("certificate");
    assert!(is_named, "{error}");
    let trusted = feed(with_tls(broker.stream_port(), &ca).await);
    assert_eq!(numbers(&take(&mut subscribe(&trusted).await, 1).await), [1]);
}

async fn a_port_that_will_not_do_is_named(broker: Broker) {
    let scratch = holding(broker, &[plain(1)]).await;
    let keys = "handler = { kind = 'exec', command = ['true'] }";
    let project = project(&scratch, closed_port(), keys);
    let checked = project.run(&["check", "--connect"]).await;
    let said = checked.stdout + &checked.stderr;
    assert_ne!(checked.code, Some(0), "{said}");
    assert!(said.contains("the plugin `rabbitmq_stream`"), "{said}");

    let wrong_password = relay(broker.stream_port(), |_, key, frame| {
        if key == SASL_AUTHENTICATE {
            *frame.last_mut().unwrap() ^= 1;
        }
    });
    let amqp_port = url::Url::parse(&scratch.url).unwrap().port().unwrap();
    for (port, words) in [
        (wrong_password.await, "refused the login"),
        (amqp_port, "speaks AMQP"),
    ] {
        let feed = feed_at(&scratch, port);
        let fatal = async || Some(feed.check().await.unwrap_err()).filter(|it| it.is_fatal());
        let error = eventually("a refusal", fatal).await;
        assert!(error.to_string().contains(words), "{error}");
    }
}
