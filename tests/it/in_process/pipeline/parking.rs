//! Pipelines with a store.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use feedmill::feed::{Credit, Durable};
use feedmill::pipeline::{OrderBy, Park, Retry};
use feedmill::store::{Removal, Scope, Store};
use feedmill::{Feed, Outcome};

use super::*;
use crate::support::ModelStore;

const HOLD: Credit = Credit {
    units: 400,
    bytes: 1 << 20,
};

/// Units of ten keys, of which key 0 is down until it is told otherwise.
struct Tenants {
    bench: Bench,
    store: Arc<ModelStore>,
    is_down: Arc<AtomicBool>,
    /// In the order in which they succeeded.
    done: Arc<Mutex<Vec<u64>>>,
}

impl Tenants {
    fn new(count: u64) -> Self {
        Self {
            bench: Bench::keyed(count, 10),
            store: Arc::default(),
            is_down: Arc::new(true.into()),
            done: Arc::default(),
        }
    }

    fn job(&self, symptom: Verdict) -> Pipeline {
        let (is_down, done) = (Arc::clone(&self.is_down), Arc::clone(&self.done));
        let decide = each(move |unit| {
            if number(unit).is_multiple_of(10) && is_down.load(Relaxed) {
                return symptom.clone();
            }
            done.lock().unwrap().push(number(unit));
            Verdict::Done
        });
        let job = self.bench.job(millis(1), decide);
        job.store(self.store.clone()).hold(HOLD)
    }

    fn done(&self) -> usize {
        self.done.lock().unwrap().len()
    }

    /// Lets key 0 recover once all others are done and `parked` of its units are parked.
    async fn recover(&self, job: Pipeline, (others, parked): (usize, u64)) -> (Duration, Report) {
        let began = Instant::now();
        let watch = async {
            until(|| self.done() == others).await;
            let took = began.elapsed();
            until(|| self.store.parked() == parked).await;
            self.is_down.store(false, Relaxed);
            took
        };
        tokio::join!(watch, run(job))
    }

    fn assert_each_key_is_in_order_and_whole(&self, count: u64) {
        let done = self.done.lock().unwrap();
        for key in 0..10 {
            let of_key = done.iter().copied().filter(|n| n % 10 == key);
            assert!(of_key.eq((key..count).step_by(10)), "key {key}");
        }
    }
}

fn unavailable(after: Option<Duration>) -> Verdict {
    let reason = "503".into();
    Verdict::Unavailable { reason, after }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_down_is_parked_and_drains_in_order_and_in_full_batches() {
    for (symptom, by) in [
        (unavailable(None), Some(OrderBy::Key)),
        (unavailable(Some(seconds(3_600))), Some(OrderBy::Key)),
        (Verdict::retry("500"), None),
    ] {
        let tenants = Tenants::new(10_000);
        let mut job = tenants
            .job(symptom)
            .order_by(OrderBy::Key)
            .retry_schedule([seconds(600)]);
        job = by.into_iter().fold(job, Pipeline::breaker_by);
        let (took, report) = tenants.recover(job, (9_000, 1_000)).await;
        assert!(took < seconds(1), "the others took {took:?}");
        assert_eq!(
            (report.outcome, tenants.store.parked()),
            (Outcome::Completed, 0)
        );
        tenants.assert_each_key_is_in_order_and_whole(10_000);
        let calls = tenants.bench.calls().into_iter();
        let drained = calls.filter(|call| {
            call.answer == Answer::Done && number(&call.units[0]).is_multiple_of(10)
        });
        assert!(drained.count() <= 12);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_order_a_paused_key_and_single_retries_are_parked_too() {
    for (symptom, by) in [
        (unavailable(None), Some(OrderBy::Key)),
        (Verdict::retry("500"), None),
    ] {
        let tenants = Tenants::new(10_000);
        let mut job = tenants.job(symptom).retry_schedule([seconds(600)]);
        job = by.into_iter().fold(job, Pipeline::breaker_by);
        let (took, report) = tenants.recover(job, (9_000, 1_000)).await;
        assert!(took < seconds(1), "the others took {took:?}");
        assert_eq!(
            (report.outcome, tenants.done()),
            (Outcome::Completed, 10_000)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_key_with_many_lanes_wakes_them_all_when_it_recovers() {
    let tenants = Tenants::new(5_000);
    let job = tenants.job(unavailable(None)).order_by(OrderBy::Id);
    let (_, report) = tenants
        .recover(job.breaker_by(OrderBy::Key), (4_500, 500))
        .await;
    assert_eq!(
        (report.outcome, tenants.done()),
        (Outcome::Completed, 5_000)
    );
    assert!(report.seconds < 60.0, "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn a_slow_key_overflows_so_that_idle_handlers_reach_the_others() {
    let (bench, store) = (Bench::open(), Arc::new(ModelStore::default()));
    for n in 0..3_000 {
        let key = if n < 2_000 {
            "slow".to_owned()
        } else {
            n.to_string()
        };
        bench
            .feed
            .publish_unit(Unit::new(n.to_string()).with_key(key));
    }
    bench.feed.seal("run");
    let done = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&done);
    let handler = feedmill::handler::each(async move |unit: Unit| {
        sleep(millis(if number(&unit) < 2_000 { 1_000 } else { 0 })).await;
        record.lock().unwrap().push(number(&unit));
    });
    let job = Pipeline::new(DURABLE, Arc::new(bench.feed.clone()), handler).until(Until::Sealed);
    let job = job
        .order_by(OrderBy::Key)
        .concurrency(4)
        .hold(HOLD)
        .store(store);
    assert_eq!(run(job).await.outcome, Outcome::Completed);

    let done = done.lock().unwrap();
    let last_other = done.iter().rposition(|n| *n >= 2_000).unwrap();
    assert!(
        last_other < 1_005,
        "the others waited for the slow key's first batch"
    );
    assert!(done.iter().copied().filter(|n| *n < 2_000).eq(0..2_000));
}

#[tokio::test(start_paused = true)]
async fn attempts_and_due_times_outlive_restarts() {
    for order in [None, Some(OrderBy::Key)] {
        let tenants = Tenants::new(1);
        let retry = Retry {
            attempts: 3,
            backoff: seconds(4),
            ..Retry::default()
        };
        let job = tenants.job(Verdict::retry("500")).retry(retry);
        let job = order.into_iter().fold(job, Pipeline::order_by);
        while tenants.bench.dead().is_empty() {
            let report = run_for(job.clone(), seconds(3)).await;
            assert_ne!(report.outcome, Outcome::Completed);
        }
        let [(first, 1), (second, 2), (third, 3)] = tenants.bench.tries(0)[..] else {
            panic!("{:?}", tenants.bench.tries(0));
        };
        assert!((seconds(3)..millis(4_300)).contains(&(second - first)));
        assert!((seconds(6)..millis(8_300)).contains(&(third - second)));
    }
}

#[tokio::test(start_paused = true)]
async fn two_units_that_keep_coming_back_from_the_store_are_no_outage() {
    let tenants = Tenants::new(11);
    let job = tenants.job(Verdict::retry("500"));
    let report = run_for(job.retry_schedule([seconds(60); 12]), seconds(600)).await;
    assert_eq!((report.handled, report.dead_lettered), (9, 0));
    for unit in [0, 10] {
        let attempts = Vec::from_iter(tenants.bench.tries(unit).iter().map(|it| it.1));
        assert!(attempts.len() > 8, "{attempts:?}");
        assert!(attempts.is_sorted_by(|a, b| a < b), "{attempts:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_whole_handler_parks_nothing() {
    let answers: [fn() -> Answer; 3] = [
        || Answer::failed("down"),
        || Answer::unavailable("down"),
        || Answer::Unreachable("down".into()),
    ];
    for (index, by) in [
        (0, None),
        (1, None),
        (1, Some(OrderBy::Key)),
        (2, Some(OrderBy::Key)),
    ] {
        let (bench, store) = (Bench::keyed(2_000, 20), Arc::new(ModelStore::default()));
        let back_at = Instant::now() + seconds(30);
        let job = bench.job(millis(1), move |_| match Instant::now() < back_at {
            true => answers[index](),
            false => Answer::Done,
        });
        let job = job.order_by(OrderBy::Key).hold(HOLD).store(store.clone());
        let watch = async {
            while Instant::now() < back_at {
                assert_eq!(store.parked(), 0, "answer {index}");
                sleep(millis(100)).await;
            }
        };
        let (report, ()) = tokio::join!(run(by.into_iter().fold(job, Pipeline::breaker_by)), watch);
        assert_eq!(
            (report.outcome, report.handled),
            (Outcome::Completed, 2_000)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_units_wait_in_the_feed() {
    let (tenants, mut park) = (Tenants::new(10_000), Park::default());
    park.units = 150;
    let job = tenants.job(unavailable(None)).order_by(OrderBy::Key);
    let watch = async {
        sleep(seconds(60)).await;
        assert_eq!(tenants.store.parked(), 150);
        assert!(tenants.done() < 5_000);
        tenants.is_down.store(false, Relaxed);
    };
    let (report, ()) = tokio::join!(run(job.breaker_by(OrderBy::Key).park(park)), watch);
    assert_eq!(report.outcome, Outcome::Completed);
    tenants.assert_each_key_is_in_order_and_whole(10_000);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_full_still_drains_and_else_fails_the_job_with_its_error() {
    for recovers in [true, false] {
        let tenants = Tenants::new(10_000);
        let job = tenants.job(unavailable(None)).order_by(OrderBy::Key);
        let watch = async {
            until(|| tenants.store.parked() > 0).await;
            tenants.store.set_full_at(1);
            sleep(seconds(60)).await;
            tenants.is_down.store(!recovers, Relaxed);
        };
        let (report, ()) = tokio::join!(run(job.breaker_by(OrderBy::Key)), watch);
        match report.error {
            None => tenants.assert_each_key_is_in_order_and_whole(10_000),
            Some(error) => assert_eq!(error, "the store: the disk is full; gave up after 2m"),
        }
        assert_eq!(report.outcome == Outcome::Completed, recovers);
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_forgets_a_pause_once_the_keys_lane_is_gone() {
    let tenants = Tenants::new(10);
    let job = tenants.job(unavailable(Some(seconds(3_600))));
    let job = (job.order_by(OrderBy::Key).breaker_by(OrderBy::Key)).until(Until::Never);
    let operator = async {
        until(|| tenants.store.parked() == 1).await;
        let scope = Scope::new("orders", tenants.bench.feed.terms(), &Durable::new(DURABLE));
        assert_eq!(tenants.store.remove(&scope, Removal::All).await, Ok(1));
        tenants.is_down.store(false, Relaxed);
        tenants.bench.publish_keyed(10..20, 10);
    };
    let (report, ()) = tokio::join!(run_for(job, seconds(5)), operator);
    assert_eq!(report.handled, 19);
}

#[tokio::test(start_paused = true)]
async fn with_parking_off_what_is_parked_already_is_still_handled_first() {
    let tenants = Tenants::new(1_000);
    let job = || (tenants.job(unavailable(None)).order_by(OrderBy::Key)).breaker_by(OrderBy::Key);
    assert_eq!(run(job()).await.outcome, Outcome::Failed);
    assert_eq!(tenants.store.parked(), 100);

    tenants.bench.publish_keyed(1_000..2_000, 10);
    tenants.is_down.store(false, Relaxed);
    assert_eq!(run(job().park(Park::OFF)).await.outcome, Outcome::Completed);
    tenants.assert_each_key_is_in_order_and_whole(2_000);
}

#[tokio::test(start_paused = true)]
async fn max_age_reaches_parked_units_before_their_retry_after() {
    let tenants = Tenants::new(5_000);
    let job = tenants
        .job(unavailable(Some(seconds(86_400))))
        .order_by(OrderBy::Key);
    let report = run(job.breaker_by(OrderBy::Key).retry_max_age(seconds(3_600))).await;
    assert_eq!(report.outcome, Outcome::Stalled);
    assert!((3_600.0..3_610.0).contains(&report.seconds), "{report:?}");
    assert_eq!(tenants.bench.dead(), Vec::from_iter((0..5_000).step_by(10)));
    assert_eq!(tenants.bench.tries(0).len(), 1);
}
