//! Queue arguments under which RabbitMQ drops messages.

use std::time::Duration;

use feedmill::Feed;
use feedmill::feed::{Marker, Settlement, Shortfall};
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};

use super::fixture::*;
use super::jobs::{RUN, quick_job};
use crate::support::Broker;

on_both_versions!(
    a_queue_that_a_stop_would_empty_is_refused_by_name,
    arguments_that_drop_messages_are_named_in_warnings,
    a_run_that_may_have_lost_units_does_not_complete,
    a_low_delivery_limit_has_a_unit_refused_before_it_is_dropped,
    reading_the_arguments_creates_no_queue,
);

async fn queue(broker: Broker, kind: &str, arguments: FieldTable) -> Scratch {
    let scratch = Scratch::at(broker.url()).await;
    scratch.declare(kind, arguments).await;
    scratch
}

fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

async fn a_queue_that_a_stop_would_empty_is_refused_by_name(broker: Broker) {
    let auto = Scratch::at(broker.url()).await;
    let options = QueueDeclareOptions {
        durable: true,
        auto_delete: true,
        ..Default::default()
    };
    auto.channel
        .queue_declare(auto.name.as_str().into(), options, table([]))
        .await
        .unwrap();
    let limit = if broker == Broker::RabbitMq3 { -1 } else { 0 };
    let once = queue(
        broker,
        "quorum",
        table([("x-delivery-limit", limit.into())]),
    )
    .await;
    let dead = Scratch::new(broker, "classic").await;
    for (source, setting) in [(&auto, "`auto_delete`"), (&once, "`x-delivery-limit`")] {
        source.fill(0..3).await;
        let project = quick_job(source, &dead, "true", "");
        for command in [&["check", "--connect"][..], &RUN] {
            let run = project.run(command).await.exited(1);
            let output = run.stdout + &run.stderr;
            assert!(output.contains(setting), "{output}");
        }
        await_depth(&source.queue(), 3, 0).await;
    }
}

async fn arguments_that_drop_messages_are_named_in_warnings(broker: Broker) {
    let limits = || {
        let names = [
            "x-expires",
            "x-message-ttl",
            "x-max-length",
            "x-max-length-bytes",
        ];
        table(names.map(|name| (name, 600_000.into())))
    };
    let source = queue(broker, "quorum", limits()).await;
    let mut refusing = limits();
    refusing.insert("x-overflow".into(), text("reject-publish"));
    refusing.insert("x-dead-letter-exchange".into(), text("amq.direct"));
    let dead = queue(broker, "classic", refusing).await;
    source.fill(0..1).await;

    let run = quick_job(&source, &dead, "exit 65", "")
        .run(&RUN)
        .await
        .exited(3);
    let warned = |feed: &str| -> Vec<_> {
        let lines = run.events("queue_may_drop").into_iter();
        lines
            .filter(|line| line["feed"] == feed)
            .map(|line| line["setting"].clone())
            .collect()
    };
    assert_eq!(
        warned("source"),
        [
            "x-expires",
            "x-message-ttl",
            "x-max-length",
            "x-max-length-bytes"
        ]
    );
    assert_eq!(warned("dead"), ["x-expires"]);
}

async fn a_run_that_may_have_lost_units_does_not_complete(broker: Broker) {
    let arguments = table([
        ("x-max-length", 5.into()),
        ("x-message-ttl", 3_600_000.into()),
    ]);
    let scratch = queue(broker, "classic", arguments).await;
    let audit = async |units, minutes_ago: u64| {
        let feed = scratch.queue();
        scratch.fill(0..units).await;
        await_depth(&feed, units.min(5), 0).await;
        feed.purge(&[]).await.unwrap();
        let mut marker = Marker::new("r1");
        marker.started = Some(jiff::Timestamp::now() - Duration::from_secs(60 * minutes_ago));
        feed.audit(&durable(), Some(&marker)).await.unwrap()
    };
    assert_eq!(audit(4, 30).await, None);
    for (shortfall, setting) in [
        (audit(9, 30).await, "`x-max-length`"),
        (audit(4, 61).await, "`x-message-ttl`"),
    ] {
        assert!(
            matches!(&shortfall, Some(Shortfall::SetAside(why)) if why.contains(setting)),
            "{shortfall:?}"
        );
    }
}

async fn a_low_delivery_limit_has_a_unit_refused_before_it_is_dropped(broker: Broker) {
    let scratch = queue(broker, "quorum", table([("x-delivery-limit", 3.into())])).await;
    scratch.fill(0..1).await;
    let mut subscription = subscribe(&scratch.queue()).await;
    for is_refused in [false, false, true, true] {
        let taken = take(&mut subscription, 1).await;
        assert_eq!(taken[0].refused.is_some(), is_refused);
        settle(&subscription, Settlement::GiveBack(Duration::ZERO), &taken).await;
    }
}

async fn reading_the_arguments_creates_no_queue(broker: Broker) {
    let feed = Scratch::at(broker.url()).await.queue();
    let audit = feed.audit(&durable(), Some(&Marker::new("r1"))).await;
    assert_eq!(audit, Ok(None));
    let missing = feed.check().await.unwrap_err();
    assert!(missing.to_string().contains("does not exist"), "{missing}");
}
