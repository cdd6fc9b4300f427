//! Content is bytes: the built binary carries any unit between any two feeds, or keeps it.

mod oversize;
mod pairs;
mod properties;
mod units;

use feedmill::Unit;

use crate::support::{Site, on_feeds, within};

on_feeds! {
    [local_beside_brokers, each_client, rabbitmq4_stream, rabbitmq3_native, rabbitmq4_quorum] pairs:
        any_unit_survives_forwarding_a_handler_and_dead_lettering;
    [local_beside_brokers, each_client] oversize:
        a_unit_too_large_for_the_dead_letters_stays_in_its_source_loudly;
}

async fn publish(site: &Site, units: &[Unit]) {
    let feed = site.feed();
    let publisher = feed.publisher().await.unwrap();
    assert_eq!(publisher.publish(units).await.unwrap(), []);
    feed.close().await;
}

async fn read(site: &Site) -> Vec<Unit> {
    let (feed, mut units) = (site.feed(), Vec::new());
    let mut keep = |unit| {
        units.push(unit);
        true
    };
    within("a peek", feed.peek(None, &mut keep)).await.unwrap();
    feed.close().await;
    units
}
