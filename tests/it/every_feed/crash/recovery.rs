//! One mishap at a time, where more is promised than that nothing is lost.

use std::time::{Duration, Instant};

use feedmill::feed::Durable;

use super::crew::{Crew, Handler};
use crate::support::{Kind, Site, eventually};

pub async fn a_clean_stop_under_load_repeats_nothing_and_leaves_nothing_hidden(kind: Kind) {
    let site = Site::new(kind).await;
    let mut crew = Crew::new(&site, 1);
    // A unit that was left hidden would outlast the test.
    crew.lease("1h");
    crew.keys += "\nconcurrency = 3";
    crew.handler = Handler::Script(0.1);
    let (mut producer, feed) = (crew.producer(), site.feed());
    for _ in 0..4 {
        producer.publish(50).await;
        let before = crew.ledger().shares[0];
        crew.start(0);
        let stop = async {
            crew.until("a batch", |crew| crew.ledger().shares[0] > before)
                .await;
            crew.stop(0).await;
        };
        producer.trickle_during(stop).await;
        // JetStream counts what was given back as in flight, so there only the job's end can tell.
        if matches!(kind, Kind::JetStream | Kind::CurrentJetStream) {
            continue;
        }
        eventually("no unit to be hidden", async || {
            let depth = feed.depth(&Durable::new("work")).await.unwrap();
            (depth.in_flight + depth.delayed == 0).then_some(())
        })
        .await;
    }
    crew.seal(&producer).await;
    crew.start(0);
    crew.finish().await;
    assert_eq!(crew.ledger().repeated(), 0);
}

pub async fn a_silent_connection_is_given_up_within_45_seconds(kind: Kind) {
    let site = Site::new(kind).await;
    let mut crew = Crew::new(&site, 1);
    crew.lease("3s");
    let mut producer = crew.producer();
    producer.publish(1).await;
    crew.start(0);
    crew.until("the first unit", |crew| crew.ledger().owed().is_empty())
        .await;
    // An idle worker has no failing call to tell it.
    crew.watch(Duration::from_secs(2)).await;

    let complaints = crew.logged(0, "feed_unreachable");
    crew.proxy(0).strand();
    let since = Instant::now();
    producer.publish(1).await;
    crew.until("the worker to give up", |crew| {
        crew.logged(0, "feed_unreachable") > complaints
    })
    .await;
    let given_up = since.elapsed();
    crew.until("the second unit", |crew| crew.ledger().owed().is_empty())
        .await;
    let working = since.elapsed();
    println!("{kind:?}: gave up after {given_up:.1?}, and was working after {working:.1?}");
    assert!(given_up < Duration::from_secs(45));
    crew.seal(&producer).await;
    crew.finish().await;
}

/// For the feeds that notice a death. On the others, units wait for the end of their lease.
pub async fn a_killed_workers_units_do_not_wait_for_a_lease(kind: Kind) {
    let site = Site::new(kind).await;
    let mut crew = Crew::new(&site, 2);
    crew.lease("1h");
    let mut producer = crew.producer();
    producer.publish(10).await;
    crew.close_gate(0);
    crew.start(0);
    crew.until("a batch", |crew| crew.is_busy(0)).await;
    crew.handler = Handler::File;
    crew.start(1);
    crew.until("the standby", |crew| {
        crew.logged(1, "standby") + crew.logged(1, "subscribed") > 0
    })
    .await;

    crew.kill(0);
    crew.until("the takeover", |crew| crew.ledger().owed().is_empty())
        .await;
    crew.seal(&producer).await;
    crew.finish().await;
    assert_eq!(crew.ledger().shares, [0, 10]);
}
