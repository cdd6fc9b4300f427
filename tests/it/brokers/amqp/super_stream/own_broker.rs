//! RabbitMQ's own tools, a login with few permissions, and an alarm.

use feedmill::feed::{Marker, Start};
use feedmill::{Feed, Unit};
use lapin::BasicProperties;

use super::site::{LONG_LEASE, SuperSite, Worker, publish, request};
use crate::brokers::amqp::fixture::*;
use crate::support::{PrivateBroker, eventually};

pub async fn on_own_broker(server: &PrivateBroker) {
    the_tool_deletes_what_feedmill_made(server).await;
    let site = SuperSite::at(server.url(), 2);
    let add = ["add_super_stream", &site.name, "--partitions", "2"];
    server.streams(&add).await;
    the_documented_permissions_are_enough(&site).await;
    an_alarm_stops_no_reader_and_lets_nobody_join(server, &site).await;
}

/// The tool finds the partitions by the exchange's arguments and bindings.
async fn the_tool_deletes_what_feedmill_made(server: &PrivateBroker) {
    let site = SuperSite::at(server.url(), 3);
    let feed = site.feed();
    drop(feed.publisher().await.unwrap());
    let bare = Scratch::at(server.url()).await;
    bare.send(&site.name, "2", b"7", BasicProperties::default())
        .await;
    let third = feed.partition(2).unwrap();
    eventually("the unit", async || peek(&*third, None).await.pop()).await;

    server.streams(&["delete_super_stream", &site.name]).await;
    for partition in 0..3 {
        let error = site.feed_of(3).partition(partition).unwrap().check().await;
        assert!(error.unwrap_err().to_string().contains("does not exist"));
    }
}

async fn the_documented_permissions_are_enough(site: &SuperSite) {
    let url = site.url.replace("guest", "sharer");
    let feed = site.feed_at(&url);
    publish(&*feed, &[Unit::new("0"), Unit::new("0")]).await;
    feed.set_marker(Some(&Marker::new("r1"))).await.unwrap();
    feed.seek(&durable(), Start::First).await.unwrap();
    let worker = Worker::join(&*feed, "a", LONG_LEASE).await;
    let mut held = worker.take(0).await;
    assert_eq!(numbers(&take(&mut held, 1).await), [0]);
    let other = site.feed_at(&url);
    let depth = other.depth(&durable()).await.unwrap();
    assert_eq!(
        (depth.total(), depth.partitions[0].owner.as_deref()),
        (2, Some("a"))
    );
    held.settler.close().await.unwrap();
    worker.member.leave().await.unwrap();
}

async fn an_alarm_stops_no_reader_and_lets_nobody_join(server: &PrivateBroker, site: &SuperSite) {
    site.fill(1..50).await;
    let feed = site.feed();
    let a = Worker::join(&*feed, "a", LONG_LEASE).await;
    let mut held = a.take(0).await;
    server
        .ctl(&["set_vm_memory_high_watermark", "absolute", "1"])
        .await;
    eventually("the alarm", async || {
        match feed.join(&request("b", LONG_LEASE)).await {
            Ok(early) => early.leave().await.ok().and(None),
            Err(error) => error.to_string().contains("alarm").then_some(()),
        }
    })
    .await;

    let units = take(&mut held, 50).await;
    ack(&held, &units).await;
    let depth = feed.depth(&durable()).await.unwrap();
    assert!(depth.note.is_some_and(|note| note.contains("alarm")));
    server.ctl(&["set_vm_memory_high_watermark", "0.6"]).await;
    let other = site.feed();
    eventually("the checkpoint", async || {
        let depth = other.depth(&durable()).await.ok()?;
        depth.partitions[0].is_empty().then_some(())
    })
    .await;
    let _b = Worker::join(&*other, "b", LONG_LEASE).await;
    a.sees(2, 0).await;
}
