//! One bad unit or a partial outage, with no store.

use feedmill::Outcome;
use feedmill::pipeline::{OrderBy, Retry};

use super::*;

/// Runs the job until `condition` holds, and then stops it.
async fn run_until(job: Pipeline, condition: impl Fn() -> bool) -> Report {
    let stop = CancellationToken::new();
    let watch = async {
        until(condition).await;
        stop.cancel();
    };
    tokio::join!(job.run(stop.clone()), watch).0
}

fn unavailable_for(is_down: impl Fn(u64) -> bool) -> impl Fn(&Batch) -> Answer {
    move |batch| match batch.units.iter().map(number).any(&is_down) {
        true => Answer::unavailable("502"),
        false => Answer::Done,
    }
}

#[tokio::test(start_paused = true)]
async fn units_that_are_unavailable_by_themselves_delay_no_other() {
    for (size, concurrency, down) in [(1, 1, 2_001), (1, 8, 2_001), (100, 1, 2_001), (1, 1, 100)] {
        let bench = Bench::sealed(2_001);
        let is_down = move |n| n % down == 7;
        let good = (0..2_001).filter(|n| !is_down(*n)).count();
        let job = bench.job(millis(1), unavailable_for(is_down));
        let job = job.batch(batches_of(size)).concurrency(concurrency);
        let report = run_until(job, || bench.succeeded() == good).await;
        let ideal = 2.001 / (size * concurrency) as f64;
        assert!(report.seconds < ideal + 0.2, "{size}: {report:?}");
        assert_eq!((report.retried, report.dead_lettered), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_unit_that_stays_unavailable_backs_off_uncounted_and_fails_the_job_in_the_end() {
    let bench = Bench::sealed(50);
    let job = bench.job(millis(1), unavailable_for(|n| n == 7));
    let report = run(job.batch(batches_of(1))).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Failed, 49));
    assert!((600.0..661.0).contains(&report.seconds), "{report:?}");
    let tries = bench.tries(7);
    assert!(tries.len() < 25 && tries.iter().all(|(_, attempt)| *attempt == 1));
}

#[tokio::test(start_paused = true)]
async fn delays_that_the_broker_keeps_still_use_up_the_attempts() {
    let bench = Bench::sealed(1);
    let later = |_: &Unit| Verdict::Retry {
        reason: "later".into(),
        after: Some(seconds(120)),
    };
    let retry = Retry {
        attempts: 3,
        ..Retry::default()
    };
    let report = run(bench.job(millis(1), each(later)).retry(retry)).await;
    let attempts: Vec<_> = bench.tries(0).iter().map(|(_, attempt)| *attempt).collect();
    assert_eq!((report.dead_lettered, attempts), (1, vec![1, 2, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_success_earlier_in_the_batch_does_not_speak_against_the_rest() {
    let (bench, back_at) = (Bench::sealed(100), Instant::now() + seconds(25));
    let decide = move |unit: &Unit| match number(unit) > 0 && Instant::now() < back_at {
        true => Verdict::retry("the database is down"),
        false => Verdict::Done,
    };
    let report = run(bench.job(millis(1), each(decide))).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Completed, 100));
}

/// Four units in five fail until then, in a pattern with runs of any length.
fn mostly_failing(until: Instant) -> impl Fn(u64) -> bool + Copy {
    move |n| Instant::now() < until && fastrand::Rng::with_seed(n).u32(..5) > 0
}

#[tokio::test(start_paused = true)]
async fn most_units_failing_is_an_outage_even_while_some_succeed() {
    for (size, is_named) in [(100, true), (100, false), (1, false)] {
        let bench = Bench::sealed(5_000);
        let fails = mostly_failing(Instant::now() + seconds(60));
        let by_name = each(move |unit| match fails(number(unit)) {
            true => Verdict::retry("the database is down"),
            false => Verdict::Done,
        });
        let job = bench.job(millis(1), move |batch| match is_named {
            true => by_name(batch),
            false => crashes_on(fails)(batch),
        });
        let report = run(job.batch(batches_of(size))).await;
        assert_eq!(report.handled + report.dead_lettered, 5_000);
        assert!(report.dead_lettered < 100, "{size}: {report:?}");
        assert!(report.seconds < 150.0, "{size}: {report:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_feed_that_is_mostly_poison_stalls_with_every_good_unit_handled() {
    for size in [100, 1] {
        let bench = Bench::sealed(3_000);
        let fails = mostly_failing(Instant::now() + seconds(1_000_000));
        let decide = each(move |unit| match fails(number(unit)) {
            true => Verdict::retry("it is wrong"),
            false => Verdict::Done,
        });
        let hold = feedmill::feed::Credit {
            units: 1_000,
            bytes: 1 << 20,
        };
        let report = run(bench
            .job(millis(1), decide)
            .batch(batches_of(size))
            .hold(hold))
        .await;
        assert_eq!(report.outcome, Outcome::Stalled, "{size}: {report:?}");
        assert_eq!(
            bench.dead(),
            Vec::from_iter((0..3_000).filter(|n| fails(*n)))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn give_up_after_gets_an_ordered_feed_past_a_run_of_poison() {
    let job = |bench: &Bench| {
        let job = bench.job(millis(1), crashes_on(|n| (1..13).contains(&n)));
        job.order_by(OrderBy::Feed).batch(batches_of(1))
    };
    let stuck = Bench::sealed(50);
    assert_eq!(run(job(&stuck)).await.outcome, Outcome::Failed);

    let bench = Bench::sealed(50);
    let report = run(job(&bench).breaker_give_up_after(seconds(120))).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stalled, 38));
    assert_eq!(bench.dead(), Vec::from_iter(1..13));
}

#[tokio::test(start_paused = true)]
async fn a_schedule_gives_each_try_its_time() {
    let bench = Bench::sealed(1);
    let job = bench.job(Duration::ZERO, |_| Answer::failed("no"));
    let report = run(job.retry_schedule([5, 300, 7_200].map(seconds))).await;
    let tries = bench.tries(0);
    assert_eq!((report.dead_lettered, tries.len()), (1, 4));
    for (pair, full) in tries.windows(2).zip([5.0, 300.0, 7_200.0]) {
        let delay = (pair[1].0 - pair[0].0).as_secs_f64();
        assert!((full * 0.75..full + 0.2).contains(&delay), "{delay}");
    }
}

#[tokio::test(start_paused = true)]
async fn max_age_ends_any_wait() {
    let answers: [fn(&Batch) -> Answer; 2] =
        [|_| Answer::failed("no"), |_| Answer::unavailable("no")];
    for answer in answers {
        let bench = Bench::sealed(1);
        let job = bench
            .job(millis(1), answer)
            .retry_schedule([seconds(3_600)]);
        let report = run(job.retry_max_age(seconds(45))).await;
        assert!((45.0..46.0).contains(&report.seconds), "{report:?}");
        assert_eq!(
            bench.dead.entries()[0].headers.text("feedmill-reason"),
            Some("it waited for 45s, which is `retry.max_age`; before that: no")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn under_breaker_by_only_the_keys_that_are_down_wait() {
    for (down, after, is_closure) in [
        (1, Some(seconds(3_600)), false),
        (12, None, false),
        (1, None, true),
    ] {
        let bench = Bench::keyed(2_000, 20);
        let decide = move |unit: &Unit| match number(unit) % 20 < down {
            true => Verdict::Unavailable {
                reason: "429".into(),
                after,
            },
            false => Verdict::Done,
        };
        let done = Arc::new(Mutex::new(0));
        let count = Arc::clone(&done);
        let counted = move |unit: &Unit| {
            *count.lock().unwrap() += u64::from(decide(unit) == Verdict::Done);
            decide(unit)
        };
        let job = match is_closure {
            true => {
                let handler = feedmill::handler::each(async move |unit: Unit| counted(&unit));
                Pipeline::new(DURABLE, Arc::new(bench.feed.clone()), handler)
            }
            false => bench.job(millis(1), each(counted)),
        };
        let job = job.breaker_by(OrderBy::Key);
        let report = run_until(job, || *done.lock().unwrap() == (20 - down) * 100).await;
        assert!(report.seconds < 0.5, "{down}: {report:?}");
    }
}

/// Runs the job as a supervisor would, with a death whenever `kills` says so. Returns the number of starts.
async fn starts_until_a_verdict(
    bench: &Bench,
    kills: fn(u64) -> bool,
    concurrency: usize,
) -> usize {
    let folder = tempfile::tempdir().unwrap();
    for start in 1..100 {
        let death = CancellationToken::new();
        let die = death.clone();
        let job = bench.job(millis(5), move |batch| {
            (batch.units.iter().map(number).any(kills)).then(|| die.cancel());
            Answer::Done
        });
        let job = job.concurrency(concurrency).state_dir(folder.path());
        if death.run_until_cancelled(run(job)).await.is_some() {
            return start;
        }
        sleep(seconds(1)).await;
    }
    panic!("the worker never stops dying");
}

#[tokio::test(start_paused = true)]
async fn a_unit_that_kills_the_worker_is_dead_lettered_alone_within_15_starts() {
    for concurrency in [1, 4] {
        let bench = Bench::sealed(1_000);
        let starts = starts_until_a_verdict(&bench, |n| n == 150, concurrency).await;
        assert!(starts <= 15, "{starts}");
        let mut done = bench.done();
        done.dedup();
        assert_eq!((bench.dead(), done.len()), (vec![150], 999));
    }
    let bench = Bench::sealed(300);
    starts_until_a_verdict(&bench, |n| n == 150 || n == 151, 1).await;
    assert_eq!(bench.dead(), [150, 151]);
}

#[tokio::test(start_paused = true)]
async fn clean_stops_count_against_no_unit() {
    let (bench, folder) = (Bench::sealed(1), tempfile::tempdir().unwrap());
    let job = |takes| {
        bench
            .job(takes, |_| Answer::Done)
            .state_dir(folder.path())
            .grace(seconds(1))
    };
    // Three deaths put the unit on trial, so that every later one would count.
    for _ in 0..3 {
        assert!(timeout(seconds(40), run(job(seconds(200)))).await.is_err());
        sleep(seconds(1)).await;
    }
    for _ in 0..20 {
        let report = run_for(job(seconds(200)), seconds(40)).await;
        assert_eq!(
            (report.outcome, report.dead_lettered),
            (Outcome::Stopped, 0)
        );
    }
    assert_eq!(run(job(millis(1))).await.outcome, Outcome::Completed);
}
