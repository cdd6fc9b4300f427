//! What a pipeline asks of a feed, and what it does when that feed misbehaves.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use feedmill::feed::{
    Credit, Durable, Failures, Marker, Publisher, Reader, Receipt, Received, Settlement, Settler,
    Subscribe, Subscription, Terms,
};
use feedmill::{Depth, Feed, FeedError, Outcome, Verdict, handler};

use super::*;

/// A memory stream whose subscriptions are changed on their way out.
struct Altered<F>(MemoryStream, F);

#[async_trait]
impl<F: Fn(&mut Subscription) + Send + Sync + 'static> Feed for Altered<F> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn terms(&self) -> Terms {
        self.0.terms()
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        let mut subscription = self.0.subscribe(request).await?;
        subscription.iter_mut().for_each(&self.1);
        Ok(subscription)
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        self.0.depth(durable).await
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        Feed::marker(&self.0).await
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        self.0.set_marker(marker).await
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.0.publisher().await
    }
}

struct Refusing;

#[async_trait]
impl Reader for Refusing {
    async fn receive(&mut self, _: Credit) -> Result<Received, FeedError> {
        self.stop().await
    }

    async fn try_receive(&mut self, _: Credit) -> Result<Received, FeedError> {
        self.stop().await
    }

    async fn stop(&mut self) -> Result<Received, FeedError> {
        Err(FeedError::reopen("orders", "the read was refused"))
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_opens_and_then_fails_ends_a_job_at_unreachable_after() {
    let opened = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&opened);
    let feed = Altered(Bench::sealed(5).feed, move |it: &mut Subscription| {
        count.fetch_add(1, Relaxed);
        it.reader = Box::new(Refusing);
    });
    let job = Pipeline::new(DURABLE, Arc::new(feed), handler::each(async |_| ()));
    let report = run(job.until(Until::Sealed)).await;
    assert!((120.0..121.0).contains(&report.seconds), "{report:?}");
    let expected = "feed `orders`: the read was refused; gave up after 2m";
    assert_eq!(report.error.unwrap(), expected);
    assert!(opened.load(Relaxed) < 40);
}

/// A settler that knows nothing of `terminate`.
struct Counting(Arc<dyn Settler>, Arc<AtomicUsize>);

#[async_trait]
impl Settler for Counting {
    async fn settle(&self, how: &Settlement, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        self.1.fetch_add(1, Relaxed);
        self.0.settle(how, receipts).await
    }
}

#[tokio::test(start_paused = true)]
async fn discarding_units_for_different_reasons_costs_a_call_for_each_batch() {
    let calls = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&calls);
    let feed = Altered(Bench::sealed(2_000).feed, move |it: &mut Subscription| {
        it.settler = Arc::new(Counting(Arc::clone(&it.settler), Arc::clone(&count)));
    });
    let reject = handler::each(async |unit: Unit| Verdict::reject(number(&unit)));
    let job = Pipeline::new(DURABLE, Arc::new(feed), reject).discard_dead_letters();
    assert_eq!(run(job.until(Until::Sealed)).await.dead_lettered, 2_000);
    assert!(calls.load(Relaxed) <= 20);
}

#[tokio::test(start_paused = true)]
async fn the_largest_concurrency_works() {
    let job = Bench::sealed(500).job(millis(1), |_| Answer::Done);
    let report = run(job.concurrency(usize::MAX)).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Completed, 500));
}

#[tokio::test(start_paused = true)]
async fn a_redriven_unit_has_its_own_id_and_timestamp() {
    let bench = Bench::sealed(1);
    let report = run(bench.job(seconds(1), |_| Answer::Rejected("bad".into()))).await;
    assert_eq!(report.dead_lettered, 1);
    let handler = Scripted {
        takes: millis(1),
        decide: |_: &Batch| Answer::Done,
        record: Arc::clone(&bench.record),
    };
    let redrive = Pipeline::new(DURABLE, Arc::new(bench.dead.clone()), handler);
    assert_eq!(run(redrive.simulate_redrive(None)).await.handled, 1);
    let calls = bench.calls();
    assert!(calls[0].units[0].timestamp.is_some());
    assert!(calls[0].units == calls[1].units);
}
