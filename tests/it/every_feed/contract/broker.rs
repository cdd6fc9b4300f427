//! For feeds on a broker, where a mistyped name must not become an empty queue.

use std::slice;

use feedmill::Unit;
use feedmill::feed::Subscribe;

use super::rig::Rig;
use crate::support::{Kind, Site};

pub async fn a_missing_feed_is_fatal_and_stays_missing(kind: Kind) {
    let Rig {
        feed,
        durable,
        site,
    } = Rig::on(Site::missing(kind));
    let publish = async { feed.publisher().await?.publish(&[Unit::new("lost")]).await };
    let results = [
        ("publish", publish.await.err()),
        (
            "subscribe",
            feed.subscribe(&Subscribe::new(durable.clone())).await.err(),
        ),
        ("depth", feed.depth(&durable).await.err()),
        ("peek", feed.peek(None, &mut |_| true).await.err()),
        ("purge", feed.purge(slice::from_ref(&durable)).await.err()),
        ("set_marker", feed.set_marker(None).await.err()),
        ("marker", feed.marker().await.err()),
        ("check", feed.check().await.err()),
    ];
    for (call, error) in results {
        let error = error.unwrap_or_else(|| panic!("`{call}` succeeded"));
        assert!(error.is_fatal(), "`{call}` gave {error:?}");
        assert!(error.to_string().contains(&site.name), "{error}");
    }
}

pub async fn create_makes_a_missing_feed_but_a_check_does_not(kind: Kind) {
    let mut rig = Rig::on(Site::missing(kind));
    let strict = std::mem::replace(&mut rig.feed, rig.site.creating_feed());
    assert_eq!(rig.feed.check().await, Ok(()));
    assert!(strict.check().await.is_err());

    rig.publish_bodies(&["first"]).await;
    assert_eq!(strict.check().await, Ok(()));
    rig.worker().await.expect(&["first"]).await;
}
