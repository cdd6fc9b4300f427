//! Keys stay in order while handlers run in parallel. The handler is Rust, so that it sees overlaps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use feedmill::pipeline::{End, OrderBy, Retry, Until};
use feedmill::{
    Answer, Batch, BatchLimits, CancellationToken, Handler, Outcome, Pipeline, Unit, Verdict,
    async_trait,
};

use super::job::scaled;
use crate::support::{Kind, Site, within};

const KEYS: usize = 100;
const HANDLERS: usize = 8;

#[derive(Default)]
struct Record {
    busy_keys: BTreeSet<usize>,
    busy: usize,
    most_busy: usize,
    overlaps: usize,
    /// For each key, its units as they were first offered and as they took effect.
    offered: BTreeMap<usize, Vec<usize>>,
    done: BTreeMap<usize, Vec<usize>>,
}

#[derive(Clone, Default)]
struct Fickle(Arc<Mutex<Record>>);

fn number(unit: &Unit) -> usize {
    str::from_utf8(&unit.body).unwrap().parse().unwrap()
}

/// Neighbours often share a key, so that a batch holds several units of one.
fn key(number: usize) -> usize {
    number / 2 % KEYS
}

impl Fickle {
    fn begin(&self, batch: &Batch, keys: &BTreeSet<usize>) {
        let record = &mut *self.0.lock().unwrap();
        record.overlaps += record.busy_keys.intersection(keys).count();
        record.busy_keys.extend(keys);
        record.busy += 1;
        record.most_busy = record.most_busy.max(record.busy);
        for n in batch.units.iter().map(number) {
            let offered = record.offered.entry(key(n)).or_default();
            if !offered.contains(&n) {
                offered.push(n);
            }
        }
    }
}

#[async_trait]
impl Handler for Fickle {
    async fn handle(&self, batch: &Batch) -> Answer {
        let keys = batch.units.iter().map(|unit| key(number(unit))).collect();
        self.begin(batch, &keys);
        tokio::time::sleep(Duration::from_millis(fastrand::u64(20..100))).await;

        let record = &mut *self.0.lock().unwrap();
        record.busy -= 1;
        record.busy_keys.retain(|key| !keys.contains(key));
        if batch.units.len() > 1 && fastrand::u8(..20) == 0 {
            return Answer::failed("deadlock");
        }
        let mut failed_keys = BTreeSet::new();
        let judge = |unit: &Unit| {
            let n = number(unit);
            if failed_keys.contains(&key(n)) {
                return Verdict::Done;
            }
            if unit.attempt < 4 && fastrand::u8(..8) == 0 {
                failed_keys.insert(key(n));
                return Verdict::retry("row locked");
            }
            record.done.entry(key(n)).or_default().push(n);
            Verdict::Done
        };
        batch.units.iter().map(judge).collect()
    }
}

pub async fn eight_handlers_keep_a_hundred_keys_in_order_through_random_retries(kind: Kind) {
    let site = Site::new(kind).await.strict();
    let count = scaled(kind, 2_000, 2 * KEYS);
    let unit = |n: usize| Unit::new(n.to_string()).with_key(format!("key-{}", key(n)));
    let units: Vec<_> = (0..count).map(unit).collect();
    let publisher = site.feed().publisher().await.unwrap();
    assert_eq!(publisher.publish(&units).await.unwrap(), []);

    let mut end = End::from(Until::Empty);
    (end.window, end.interval) = (Some(Duration::from_secs(1)), Some(Duration::from_secs(1)));
    let handler = Fickle::default();
    let job = Pipeline::new("work", site.feed(), handler.clone())
        .concurrency(HANDLERS)
        .order_by(OrderBy::Key)
        .batch(BatchLimits {
            size: scaled(kind, 10, 4),
            ..BatchLimits::default()
        })
        .retry(Retry {
            backoff: Duration::from_millis(20),
            ..Retry::default()
        })
        .until(end);
    let report = within("the job", job.run(CancellationToken::new())).await;
    assert_eq!(report.outcome, Outcome::Completed, "{report:?}");
    assert_eq!(report.handled, count as u64);
    assert!(report.retried > 0);

    let record = handler.0.lock().unwrap();
    assert_eq!(record.overlaps, 0, "a key was in two handlers at once");
    assert!((2..=HANDLERS).contains(&record.most_busy));
    assert_eq!(record.done, record.offered);
    // A standard SQS queue has no order but the one in which it delivers.
    assert!(kind == Kind::Sqs || record.done.values().all(|units| units.is_sorted()));
}
