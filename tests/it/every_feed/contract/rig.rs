//! A feed under test, and workers that drive its subscriptions by hand.

use std::sync::Arc;
use std::time::Duration;

use feedmill::feed::{Credit, Delivery, Durable, Limits, Reader, Settlement, Settler, Subscribe};
use feedmill::{Depth, Feed, Unit};

use crate::support::{Kind, Site, eventually, within};

pub const PLENTY: Credit = Credit {
    units: 200,
    bytes: 64 << 20,
};

/// Published last: a worker that gets it and nothing else shows that nothing else was due.
const SENTINEL: &str = "sentinel";

pub struct Rig {
    pub feed: Arc<dyn Feed>,
    /// Its lease outlasts any test, so a unit that goes astray stays missing.
    pub durable: Durable,
    pub site: Site,
}

impl Rig {
    pub async fn new(kind: Kind) -> Self {
        Self::on(Site::new(kind).await)
    }

    pub fn on(site: Site) -> Self {
        let site = site.strict();
        let mut durable = Durable::new("work");
        durable.lease = Duration::from_secs(600);
        let feed = site.feed();
        Self {
            feed,
            durable,
            site,
        }
    }

    pub async fn publish(&self, units: &[Unit]) {
        let publisher = self.feed.publisher().await.unwrap();
        assert_eq!(publisher.publish(units).await.unwrap(), []);
    }

    /// Publishes each body under a key of its own, so that none waits for another.
    pub async fn publish_bodies(&self, bodies: &[impl AsRef<str>]) {
        let unit = |body: &str| Unit::new(body.to_owned()).with_key(body);
        let units: Vec<_> = bodies.iter().map(|body| unit(body.as_ref())).collect();
        self.publish(&units).await;
    }

    pub async fn worker(&self) -> Worker {
        self.worker_for(&self.durable).await
    }

    /// A worker of this durable, once it is the active one.
    pub async fn worker_for(&self, durable: &Durable) -> Worker {
        let request = Subscribe::new(durable.clone());
        eventually("a subscription", async || self.subscribe(&request).await).await
    }

    pub async fn subscribe(&self, request: &Subscribe) -> Option<Worker> {
        let feed = self.site.feed();
        let subscription = feed.subscribe(request).await.unwrap()?;
        Some(Worker {
            reader: subscription.reader,
            settler: subscription.settler,
            limits: subscription.limits,
            feed,
        })
    }

    pub async fn depth(&self) -> Depth {
        self.feed.depth(&self.durable).await.unwrap()
    }

    /// Asserts this of the depth: at once where it is exact, else once it has caught up.
    pub async fn expect_depth(&self, what: &str, holds: impl Fn(&Depth) -> bool) {
        eventually(what, async || {
            let depth = self.depth().await;
            let lags = self.feed.terms().lag.is_some();
            assert!(lags || holds(&depth), "expected {what}, but read {depth:?}");
            holds(&depth).then_some(())
        })
        .await;
    }

    /// Asserts that `worker` has no unit coming.
    pub async fn expect_nothing_for(&self, worker: &mut Worker) {
        self.publish_bodies(&[SENTINEL]).await;
        let last = worker.expect(&[SENTINEL]).await;
        worker.ack(&last).await;
        let more = worker.reader.try_receive(PLENTY).await.unwrap();
        assert_eq!(sorted(&more.deliveries), [""; 0]);
    }
}

pub struct Worker {
    pub reader: Box<dyn Reader>,
    pub settler: Arc<dyn Settler>,
    pub limits: Limits,
    feed: Arc<dyn Feed>,
}

impl Worker {
    /// Receives until it has `count` units or more.
    pub async fn take(&mut self, count: usize) -> Vec<Delivery> {
        let mut taken = Vec::new();
        while taken.len() < count {
            let what = format!("{count} units, of which {} came", taken.len());
            let received = within(&what, self.reader.receive(PLENTY)).await.unwrap();
            assert_eq!(received.dropped, None);
            taken.extend(received.deliveries);
        }
        taken
    }

    /// Receives exactly these bodies, which are sorted, and returns their deliveries in that order.
    pub async fn expect(&mut self, bodies: &[impl AsRef<str>]) -> Vec<Delivery> {
        let mut taken = self.take(bodies.len()).await;
        taken.sort_by(|a, b| a.unit.body.cmp(&b.unit.body));
        assert_eq!(
            sorted(&taken),
            bodies.iter().map(AsRef::as_ref).collect::<Vec<_>>()
        );
        taken
    }

    pub async fn settle(&self, how: Settlement, deliveries: &[Delivery]) {
        let receipts: Vec<_> = deliveries.iter().map(|d| d.receipt.clone()).collect();
        assert_eq!(self.settler.settle(&how, &receipts).await.unwrap(), []);
    }

    pub async fn ack(&self, deliveries: &[Delivery]) {
        self.settle(Settlement::Ack, deliveries).await;
    }

    /// The depth as this worker's own process sees it.
    pub async fn depth(&self, durable: &Durable) -> Depth {
        self.feed.depth(durable).await.unwrap()
    }

    /// Stops reading, and asserts that no unit was on its way.
    pub async fn stop(&mut self) {
        let late = within("the reader to stop", self.reader.stop())
            .await
            .unwrap();
        assert_eq!(sorted(&late.deliveries), [""; 0]);
    }

    /// Stops as a pipeline does, giving back `held` and whatever was on its way.
    pub async fn leave(mut self, held: &[Delivery]) {
        let mut back = within("the reader to stop", self.reader.stop())
            .await
            .unwrap()
            .deliveries;
        back.extend_from_slice(held);
        self.settle(Settlement::GiveBack(Duration::ZERO), &back)
            .await;
        self.close().await;
    }

    pub async fn close(self) {
        self.settler.close().await.unwrap();
        drop((self.reader, self.settler));
        self.feed.close().await;
    }
}

pub fn text(unit: &Unit) -> String {
    String::from_utf8_lossy(&unit.body).into_owned()
}

pub fn in_order(deliveries: &[Delivery]) -> Vec<String> {
    deliveries
        .iter()
        .map(|delivery| text(&delivery.unit))
        .collect()
}

pub fn sorted(deliveries: &[Delivery]) -> Vec<String> {
    let mut bodies = in_order(deliveries);
    bodies.sort();
    bodies
}
