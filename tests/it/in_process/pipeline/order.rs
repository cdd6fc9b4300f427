//! Units of one key take effect in feed order.

use std::collections::HashMap;

use feedmill::pipeline::{OrderBy, Retry};
use feedmill::{Outcome, Verdict};

use super::*;

fn keyed(count: u64, key: impl Fn(u64) -> u64) -> Bench {
    let bench = Bench::open();
    for number in 0..count {
        let key = key(number).to_string();
        let unit = Unit::new(number.to_string())
            .with_key(&*key)
            .with_header("tenant", key);
        bench.feed.publish_unit(unit);
    }
    bench.feed.seal("run");
    bench
}

/// By key, the units in the order in which they took effect. One behind a failure of its key takes none.
fn effects(bench: &Bench) -> HashMap<Arc<str>, Vec<u64>> {
    let mut effects = HashMap::<_, Vec<_>>::new();
    for call in bench.calls() {
        let failed: Vec<_> = match &call.answer {
            Answer::Done => Vec::new(),
            Answer::Each(verdicts) => verdicts.iter().map(|(index, _)| *index).collect(),
            _ => continue,
        };
        for (index, unit) in call.units.iter().enumerate() {
            if !failed
                .iter()
                .any(|at| *at <= index && call.units[*at].key == unit.key)
            {
                effects
                    .entry(unit.key.clone().unwrap())
                    .or_default()
                    .push(number(unit));
            }
        }
    }
    effects
}

#[tokio::test(start_paused = true)]
async fn keys_stay_in_order_across_retries_and_splits_while_others_run() {
    for order in [OrderBy::Key, OrderBy::Header("tenant".into())] {
        let bench = keyed(5_000, |n| n * 37 % 100);
        let rng = Mutex::new(fastrand::Rng::with_seed(7));
        let job = bench.job(millis(5), move |batch| {
            let mut rng = rng.lock().unwrap();
            if rng.u8(..10) == 0 {
                return Answer::failed("deadlock");
            }
            let verdict = |_| {
                if rng.u8(..20) == 0 {
                    Verdict::retry("locked")
                } else {
                    Verdict::Done
                }
            };
            batch.units.iter().map(verdict).collect()
        });
        let retry = Retry {
            attempts: 30,
            ..Retry::default()
        };
        let report = run(job.order_by(order).concurrency(8).retry(retry)).await;
        assert_eq!(
            (report.outcome, report.handled),
            (Outcome::Completed, 5_000)
        );
        for numbers in effects(&bench).values() {
            assert!(numbers.len() == 50 && numbers.is_sorted(), "{numbers:?}");
        }
        assert_eq!(bench.record.lock().unwrap().most_busy, 8);
    }
}

#[tokio::test(start_paused = true)]
async fn the_units_behind_a_failure_wait_for_it_with_no_attempt_counted_and_another_key_goes_on() {
    let bench = keyed(8, |n| n / 5);
    let job = bench.job(millis(1), |batch| match batch.number {
        1 => Answer::Each(vec![(1, Verdict::retry("locked"))]),
        _ => Answer::Done,
    });
    assert_eq!(run(job.order_by(OrderBy::Key)).await.handled, 8);
    let again: Vec<_> = bench.calls()[1]
        .units
        .iter()
        .map(|unit| (number(unit), unit.attempt))
        .collect();
    assert_eq!(again, [(1, 2), (2, 1), (3, 1), (4, 1)]);
    assert_eq!(bench.calls().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn feed_order_runs_one_batch_at_a_time_and_passes_poison_only_once_it_is_dead() {
    let bench = keyed(1_000, |_| 0);
    let (dead, crash) = (bench.dead.clone(), crashes_on(|n| n == 333));
    let job = bench.job(millis(1), move |batch| {
        assert!(number(&batch.units[0]) <= 333 || !dead.entries().is_empty());
        crash(batch)
    });
    let report = run(job.order_by(OrderBy::Feed).concurrency(4)).await;
    assert_eq!((report.handled, bench.dead()), (999, vec![333]));
    assert!(effects(&bench)["0"].is_sorted());
    assert_eq!(bench.record.lock().unwrap().most_busy, 1);
}

#[tokio::test(start_paused = true)]
async fn a_json_field_is_a_key() {
    let bench = Bench::open();
    for customer in [1, 2, 1, 2, 1, 2] {
        bench
            .feed
            .publish(format!(r#"{{"customer":{{"id":{customer}}}}}"#));
    }
    let job = bench
        .job(millis(10), |_| Answer::Done)
        .batch(batches_of(1))
        .concurrency(6);
    let report = run(job
        .order_by(OrderBy::Json("/customer/id".into()))
        .until(Until::Empty))
    .await;
    assert_eq!(
        (report.handled, bench.record.lock().unwrap().most_busy),
        (6, 2)
    );
}
