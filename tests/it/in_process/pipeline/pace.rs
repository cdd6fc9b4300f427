//! Batch timing, rate, concurrency, leases and how much is held.

use feedmill::feed::{Credit, Durable};
use feedmill::pipeline::Concurrency;
use feedmill::{Feed, Outcome};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_batch_closes_when_its_oldest_unit_has_waited() {
    let (bench, start) = (Bench::open(), Instant::now());
    tokio::spawn(run(bench.job(Duration::ZERO, |_| Answer::Done)));
    bench.publish(0..1);
    sleep(millis(60)).await;
    bench.publish(1..2);
    until(|| !bench.calls().is_empty()).await;
    let call = &bench.calls()[0];
    assert_eq!(numbers(&call.units), [0, 1]);
    assert!((millis(100)..millis(105)).contains(&(call.began - start)));
}

#[tokio::test(start_paused = true)]
async fn the_last_batch_of_a_sealed_feed_does_not_wait() {
    let bench = Bench::sealed(150);
    let batch = BatchLimits {
        wait: seconds(3600),
        ..BatchLimits::default()
    };
    let report = run(bench.job(millis(1), |_| Answer::Done).batch(batch)).await;
    assert!(report.handled == 150 && report.seconds < 1.0, "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn no_second_sees_more_than_the_rate() {
    for rate in [7, 50, 2_000] {
        let bench = Bench::sealed(rate * 10);
        let report = run(bench
            .job(millis(1), |_| Answer::Done)
            .rate(rate as f64)
            .concurrency(4))
        .await;
        assert!((8.9..11.0).contains(&report.seconds), "{report:?}");
        let calls = bench.calls();
        for call in &calls {
            let second = call.began..call.began + millis(990);
            let within = calls.iter().filter(|other| second.contains(&other.began));
            assert!(within.map(|call| call.units.len() as u64).sum::<u64>() <= rate);
        }
    }
}

/// An endpoint that takes 8 requests at once, and turns others away at once.
struct Narrow(tokio::sync::Semaphore);

#[async_trait]
impl Handler for Narrow {
    async fn handle(&self, batch: &Batch) -> Answer {
        let Ok(_permit) = self.0.try_acquire() else {
            sleep(millis(1)).await;
            return Answer::unavailable("429");
        };
        sleep(millis(fastrand::Rng::with_seed(batch.number).u64(15..25))).await;
        Answer::Done
    }
}

#[tokio::test(start_paused = true)]
async fn adaptive_concurrency_nears_the_best_fixed_setting_on_an_endpoint_that_sheds_load() {
    let seconds_with = async |concurrency: Concurrency| {
        let feed = Arc::new(Bench::sealed(5_000).feed);
        let job = Pipeline::new(DURABLE, feed, Narrow(tokio::sync::Semaphore::new(8)));
        let report = run(job
            .batch(batches_of(1))
            .concurrency(concurrency)
            .until(Until::Sealed))
        .await;
        assert_eq!(report.outcome, Outcome::Completed);
        report.seconds
    };
    let mut best = f64::MAX;
    for fixed in [4, 8, 9, 16] {
        best = best.min(seconds_with(fixed.into()).await);
    }
    let share = best / seconds_with(Concurrency { min: 1, max: 32 }).await;
    println!("adaptive concurrency reached {share:.2} of the best fixed setting");
    assert!(share >= 0.8, "{share}");
}

#[tokio::test(start_paused = true)]
async fn two_workers_share_a_backlog_and_a_slow_handler_sees_nothing_twice() {
    let bench = Bench::sealed(200);
    let worker = || {
        run(bench
            .job(seconds(90), |_| Answer::Done)
            .batch(batches_of(10)))
    };
    let (one, two) = tokio::join!(worker(), worker());
    assert_eq!(
        (one.outcome, two.outcome),
        (Outcome::Completed, Outcome::Completed)
    );
    assert_eq!(bench.done(), (0..200).collect::<Vec<_>>());
    assert!(one.handled.abs_diff(two.handled) <= 20, "{one:?} {two:?}");
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_never_holds_more_than_hold() {
    for (units, bytes, most) in [(150, usize::MAX, 150), (10_000, 400, 101)] {
        let bench = Bench::open();
        bench.publish(1_000..9_000);
        let job = bench
            .job(millis(1), |_| Answer::unavailable("down"))
            .hold(Credit { units, bytes });
        tokio::spawn(run(job));
        sleep(seconds(500)).await;
        let held = bench
            .feed
            .depth(&Durable::new(DURABLE))
            .await
            .unwrap()
            .in_flight;
        assert!((100..=most).contains(&held), "{held}");
    }
}
