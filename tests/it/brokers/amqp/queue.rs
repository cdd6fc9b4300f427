//! Reading a queue: settling, the prefetch window, and what an end check sees.

use std::time::Duration;

use feedmill::feed::{
    AmqpQueue, Credit, Delivery, Durable, Remedy, Settlement, Subscribe, Subscription,
};
use feedmill::{Feed, Unit};

use super::fixture::*;
use crate::support::{Broker, Proxy, eventually, within};

const GIVE_BACK: Settlement = Settlement::GiveBack(Duration::ZERO);

on_both_versions!(
    acks_in_any_order_settle_exactly_their_units,
    a_full_window_widens_up_to_the_hold,
    the_window_widens_on_a_queue_with_a_single_active_consumer,
    units_keep_their_order_while_the_window_widens_and_narrows,
    large_units_get_a_prefetch_that_fits_the_hold,
    a_job_is_subscribed_only_while_it_holds_a_unit,
    a_stopping_worker_stays_visible_and_takes_no_give_back,
    a_stopping_worker_gives_a_backlog_back_at_once,
    old_tags_are_never_sent_on_a_new_connection,
    a_count_of_zero_does_not_span_a_reconnect,
    the_audit_does_not_take_a_count_of_zero_on_trust,
    a_created_queue_outlasts_any_number_of_deliveries,
    the_eighteenth_arrival_is_refused_only_where_it_is_at_risk,
    peek_settles_nothing_and_purge_counts,
    a_deleted_queue_ends_the_subscription,
);

fn job() -> Subscribe {
    let mut request = Subscribe::new(durable());
    request.job = true;
    request
}

/// Runs `work` while the reader waits for units, as it does in a pipeline.
async fn while_receiving(subscription: &mut Subscription, work: impl Future<Output = ()>) {
    tokio::select! {
        received = subscription.reader.receive(credit(100)) => panic!("{received:?}"),
        () = work => {}
    }
}

async fn sorted_rest(scratch: &Scratch, count: usize) -> Vec<u64> {
    let feed = scratch.queue();
    await_depth(&feed, count as u64, 0).await;
    let mut rest = numbers(&take(&mut subscribe(&feed).await, count).await);
    rest.sort_unstable();
    rest
}

async fn acks_in_any_order_settle_exactly_their_units(broker: Broker) {
    for kind in ["classic", "quorum"] {
        let scratch = Scratch::new(broker, kind).await;
        scratch.fill(0..3000).await;
        let mut subscription = subscribe(&scratch.queue()).await;
        let taken = take(&mut subscription, 3000).await;
        assert_eq!(numbers(&taken), (0..3000).collect::<Vec<_>>(), "{kind}");
        ack(&subscription, &taken[50..100]).await;
        ack(&subscription, &taken[..100]).await;
        settle(
            &subscription,
            Settlement::Terminate("bad".into()),
            &taken[101..110],
        )
        .await;
        ack(&subscription, &taken[110..2999]).await;
        subscription.settler.close().await.unwrap();
        assert_eq!(sorted_rest(&scratch, 2).await, [100, 2999], "{kind}");
    }
}

async fn a_full_window_widens_up_to_the_hold(broker: Broker) {
    let scratch = Scratch::new(broker, "quorum").await;
    scratch.fill(0..500).await;
    let mut request = job();
    (request.prefetch, request.hold) = (4, credit(300));
    let feed = scratch.queue();
    let mut subscription = subscribe_with(&feed, &request).await;
    await_depth(&feed, 496, 1).await;
    assert_eq!(take(&mut subscription, 300).await.len(), 300);
    tokio::select! {
        () = await_depth(&feed, 200, 1) => {}
        _ = subscription.reader.receive(credit(0)) => panic!("it went beyond the hold"),
    }
}

async fn the_window_widens_on_a_queue_with_a_single_active_consumer(broker: Broker) {
    for kind in ["classic", "quorum"] {
        let scratch = Scratch::at(broker.url()).await;
        let single = table([("x-single-active-consumer", true.into())]);
        scratch.declare(kind, single).await;
        scratch.fill(0..150).await;
        let mut subscription = subscribe(&scratch.queue()).await;
        let all = numbers(&take(&mut subscription, 150).await);
        assert_eq!(all, (0..150).collect::<Vec<_>>(), "{kind}");
    }
}

async fn units_keep_their_order_while_the_window_widens_and_narrows(broker: Broker) {
    let scratch = Scratch::new(broker, "quorum").await;
    scratch.fill(0..1000).await;
    let mut request = Subscribe::new(durable());
    request.prefetch = 4;
    let mut subscription = subscribe_with(&scratch.queue(), &request).await;
    let mut all = Vec::new();
    for _ in 0..10 {
        let taken = take(&mut subscription, 100).await;
        for unit in taken.chunks(1) {
            ack(&subscription, unit).await;
            // The units that come in place of these find no credit, which narrows the window.
            let unwanted = subscription.reader.receive(credit(0));
            _ = tokio::time::timeout(Duration::from_millis(1), unwanted).await;
        }
        let unwanted = subscription.reader.receive(credit(0));
        _ = tokio::time::timeout(Duration::from_millis(100), unwanted).await;
        all.extend(numbers(&taken));
    }
    assert_eq!(all, (0..1000).collect::<Vec<_>>());
}

async fn large_units_get_a_prefetch_that_fits_the_hold(broker: Broker) {
    let scratch = Scratch::new(broker, "classic").await;
    let feed = scratch.queue();
    let units = vec![Unit::new(vec![0; 10_000]); 300];
    assert_eq!(
        feed.publisher()
            .await
            .unwrap()
            .publish(&units)
            .await
            .unwrap(),
        []
    );
    let mut request = job();
    request.hold.bytes = 500_000;
    let mut subscription = subscribe_with(&feed, &request).await;
    let mut held = 0;
    while held < 50 {
        let room = Credit {
            units: 200,
            bytes: (50 - held) * 10_000,
        };
        held += within("units", subscription.reader.receive(room))
            .await
            .unwrap()
            .deliveries
            .len();
    }
    assert_eq!(held, 50);
    await_depth(&feed, 250, 1).await;
}

async fn a_job_is_subscribed_only_while_it_holds_a_unit(broker: Broker) {
    let scratch = Scratch::new(broker, "quorum").await;
    let feed = scratch.queue();
    let mut subscription = subscribe_with(&feed, &job()).await;
    while_receiving(&mut subscription, await_depth(&feed, 0, 0)).await;

    scratch.fill(0..1).await;
    let taken = take(&mut subscription, 1).await;
    for _ in 0..5 {
        assert!(
            subscription
                .reader
                .try_receive(credit(1))
                .await
                .unwrap()
                .deliveries
                .is_empty()
        );
        let depth = feed.depth(&durable()).await.unwrap();
        assert!(depth.in_flight == 1 && depth.note.is_some(), "{depth:?}");
    }
    ack(&subscription, &taken).await;
    while_receiving(&mut subscription, await_depth(&feed, 0, 0)).await;
}

async fn take_and_stop(scratch: &Scratch, count: usize) -> (Subscription, Vec<Delivery>) {
    let mut subscription = subscribe_with(&scratch.queue(), &job()).await;
    let mut taken = take(&mut subscription, count).await;
    taken.extend(subscription.reader.stop().await.unwrap().deliveries);
    (subscription, taken)
}

async fn a_stopping_worker_stays_visible_and_takes_no_give_back(broker: Broker) {
    let scratch = Scratch::new(broker, "quorum").await;
    scratch.fill(0..5).await;
    let (subscription, taken) = take_and_stop(&scratch, 5).await;
    settle(&subscription, GIVE_BACK, &taken[..4]).await;
    assert_eq!(
        scratch.queue().depth(&durable()).await.unwrap().in_flight,
        1
    );
    ack(&subscription, &taken[4..]).await;
    await_depth(&scratch.queue(), 4, 0).await;
    for _ in 0..4 {
        let got = scratch
            .channel
            .basic_get(scratch.name.as_str().into(), Default::default())
            .await;
        let headers = got
            .unwrap()
            .unwrap()
            .delivery
            .properties
            .headers()
            .clone()
            .unwrap();
        assert_eq!(
            headers.inner()["x-delivery-count"].as_long_long_int(),
            Some(1)
        );
    }
    subscription.settler.close().await.unwrap();
}

async fn a_stopping_worker_gives_a_backlog_back_at_once(broker: Broker) {
    let scratch = Scratch::new(broker, "quorum").await;
    scratch.fill(0..1000).await;
    let (subscription, taken) = take_and_stop(&scratch, 10).await;
    // One unit is running, and the consumer that keeps the worker visible holds another.
    eventually("the give-backs", async || {
        settle(&subscription, GIVE_BACK, &taken[1..]).await;
        let depth = scratch.queue().depth(&durable()).await.unwrap();
        ((depth.visible, depth.in_flight) == (998, 1)).then_some(())
    })
    .await;
    ack(&subscription, &taken[..1]).await;
    assert_eq!(
        sorted_rest(&scratch, 999).await,
        (1..1000).collect::<Vec<_>>()
    );
}

async fn old_tags_are_never_sent_on_a_new_connection(broker: Broker) {
    let scratch = Scratch::new(broker, "classic").await;
    scratch.fill(0..5).await;
    let proxy = Proxy::to(&scratch.url);
    let feed = AmqpQueue::new("orders", scratch.options(&proxy.url()));
    let mut old = subscribe(&feed).await;
    let taken = take(&mut old, 5).await;
    proxy.cut();
    assert_eq!(failure(&mut old, credit(0)).await.remedy(), Remedy::Reopen);
    let mut new = subscribe(&feed).await;
    take(&mut new, 5).await;
    let late = old
        .settler
        .settle(&Settlement::Ack, &[taken[4].receipt.clone()])
        .await;
    assert_eq!(late.unwrap_err().remedy(), Remedy::Reopen);
    drop(new);
    assert_eq!(sorted_rest(&scratch, 5).await, [0, 1, 2, 3, 4]);
}

async fn a_count_of_zero_does_not_span_a_reconnect(broker: Broker) {
    let scratch = Scratch::new(broker, "classic").await;
    let proxy = Proxy::to(&scratch.url);
    let feed = AmqpQueue::new("orders", scratch.options(&proxy.url()));
    assert!(feed.depth(&durable()).await.unwrap().is_empty());
    proxy.cut();
    eventually("a new connection", async || {
        feed.check().await.ok().filter(|()| proxy.connections() > 1)
    })
    .await;
    assert_eq!(
        feed.depth(&durable()).await.unwrap_err().remedy(),
        Remedy::Retry
    );
    assert!(feed.depth(&durable()).await.unwrap().is_empty());
}

async fn the_audit_does_not_take_a_count_of_zero_on_trust(broker: Broker) {
    for kind in ["classic", "quorum"] {
        let scratch = Scratch::new(broker, kind).await;
        let (feed, durable) = (scratch.queue(), durable());
        let audit = async || feed.audit(&durable, None).await.map_err(|e| e.remedy());
        await_depth(&feed, 0, 0).await;
        assert_eq!(audit().await, Ok(None), "{kind}");

        scratch.fill(0..1).await;
        assert_eq!(audit().await, Err(Remedy::Retry), "{kind}: a unit waits");
        let mut other = subscribe(&scratch.queue()).await;
        let taken = take(&mut other, 1).await;
        assert_eq!(audit().await, Err(Remedy::Retry), "{kind}: a unit is held");
        ack(&other, &taken).await;
        other.settler.close().await.unwrap();
        assert_eq!(
            eventually("a pass", async || audit().await.ok()).await,
            None
        );
    }
}

/// Has the one message delivered and given back `count` times, and says which arrivals were refused.
async fn refused_arrivals(feed: &AmqpQueue, durable: Durable, count: u32) -> Vec<u32> {
    let mut subscription = subscribe_with(feed, &Subscribe::new(durable)).await;
    let mut refused = Vec::new();
    for arrival in 1..=count {
        let taken = take(&mut subscription, 1).await;
        assert!(taken[0].unit.headers.is_empty());
        refused.extend(taken[0].refused.is_some().then_some(arrival));
        settle(&subscription, GIVE_BACK, &taken).await;
    }
    refused
}

async fn a_created_queue_outlasts_any_number_of_deliveries(broker: Broker) {
    let scratch = Scratch::at(broker.url()).await;
    let mut options = scratch.options(&scratch.url);
    options.create = true;
    let feed = AmqpQueue::new("dead", options);
    feed.check().await.unwrap();
    assert!(feed.depth(&durable()).await.unwrap().is_empty());
    assert!(
        scratch.queue().check().await.unwrap_err().is_fatal(),
        "looking created it"
    );
    assert_eq!(
        feed.publisher()
            .await
            .unwrap()
            .publish(&[Unit::new("1")])
            .await
            .unwrap(),
        []
    );
    assert_eq!(
        refused_arrivals(&feed, Durable::new(Durable::REDRIVE), 25).await,
        [0; 0]
    );
}

async fn the_eighteenth_arrival_is_refused_only_where_it_is_at_risk(broker: Broker) {
    let scratch = Scratch::new(broker, "quorum").await;
    scratch.fill(0..1).await;
    let expected: &[u32] = if broker == Broker::RabbitMq4 {
        &[18, 19]
    } else {
        &[]
    };
    assert_eq!(
        refused_arrivals(&scratch.queue(), durable(), 19).await,
        expected
    );
}

async fn peek_settles_nothing_and_purge_counts(broker: Broker) {
    let scratch = Scratch::new(broker, "quorum").await;
    scratch.fill(0..5).await;
    let feed = scratch.queue();
    assert_eq!(
        peek(&feed, None)
            .await
            .iter()
            .map(number)
            .collect::<Vec<_>>(),
        [0, 1, 2, 3, 4]
    );
    await_depth(&feed, 5, 0).await;
    assert_eq!(feed.purge(&[]).await.unwrap(), Some(5));
    await_depth(&feed, 0, 0).await;
}

async fn a_deleted_queue_ends_the_subscription(broker: Broker) {
    let scratch = Scratch::new(broker, "quorum").await;
    let feed = scratch.queue();
    let mut subscription = subscribe(&feed).await;
    scratch.delete().await;
    assert_eq!(
        failure(&mut subscription, credit(0)).await.remedy(),
        Remedy::Reopen
    );
    assert!(refusal(&feed, durable()).await.contains("does not exist"));
}
