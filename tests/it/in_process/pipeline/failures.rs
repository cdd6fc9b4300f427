//! Retries, splitting and the breaker.

use feedmill::Outcome;
use feedmill::pipeline::{Breaker, Retry};

use super::*;

const HASTY: Retry = Retry {
    attempts: 2,
    backoff: Duration::from_millis(100),
    max_backoff: Duration::from_secs(60),
};

#[tokio::test(start_paused = true)]
async fn only_the_units_that_crash_the_handler_are_dead_lettered() {
    let (bench, poison) = (Bench::sealed(10_000), [0, 4_321, 9_999]);
    let report = run(bench.job(millis(1), crashes_on(move |n| poison.contains(&n)))).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stalled, 9_997));
    assert_eq!((bench.dead(), bench.done().len()), (poison.to_vec(), 9_997));
    let innocent = bench
        .calls()
        .into_iter()
        .filter(|call| call.answer == Answer::Done);
    assert!(
        innocent
            .flat_map(|call| call.units)
            .all(|unit| unit.attempt == 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_run_of_poison_is_not_taken_for_an_outage() {
    for (size, concurrency, first) in [
        (100, 1, 0),
        (100, 1, 1_050),
        (100, 4, 2_000),
        (1, 1, 777),
        (7, 8, 4_500),
    ] {
        let (bench, poison) = (Bench::sealed(5_000), first..first + 200);
        let expected: Vec<_> = poison.clone().collect();
        let job = bench.job(millis(1), crashes_on(move |n| poison.contains(&n)));
        let report = run(job.batch(batches_of(size)).concurrency(concurrency)).await;
        assert_eq!(
            (report.outcome, report.handled),
            (Outcome::Stalled, 4_800),
            "{size}"
        );
        assert_eq!(bench.dead(), expected);
        assert!(
            report.seconds < 120.0,
            "batches of {size} took {} s",
            report.seconds
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_dead_letters_nothing_however_the_handler_shows_it() {
    let shows: [fn(&Batch) -> Answer; 3] = [
        |_| Answer::failed("down"),
        |_| Answer::unavailable("down"),
        |batch| batch.units.iter().map(|_| Verdict::retry("down")).collect(),
    ];
    for (show, size) in shows.into_iter().flat_map(|show| [(show, 1), (show, 100)]) {
        let bench = Bench::sealed(3_000);
        let from = Instant::now() + millis(25);
        let outage = from..from + seconds(20);
        let job = bench.job(millis(10), move |batch| {
            match outage.contains(&Instant::now()) {
                true => show(batch),
                false => Answer::Done,
            }
        });
        let report = run(job.batch(batches_of(size)).concurrency(4).retry(HASTY)).await;
        assert_eq!(report.outcome, Outcome::Completed);
        assert_eq!(bench.done(), (0..3_000).collect::<Vec<_>>());
        let failed = bench
            .calls()
            .iter()
            .filter(|call| call.answer != Answer::Done)
            .count();
        assert!(
            failed < 80,
            "the pipeline did not pause: {failed} failed calls"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_never_works_fails_the_job_within_a_minute_and_takes_no_unit() {
    let bench = Bench::sealed(1_000);
    let report = run(bench
        .job(millis(1), |_| Answer::failed("no such table"))
        .retry(HASTY))
    .await;
    assert_eq!(report.outcome, Outcome::Failed);
    assert!(report.error.unwrap().contains("no such table"));
    assert!((60.0..62.0).contains(&report.seconds), "{}", report.seconds);
    assert!(bench.dead().is_empty());
    assert_eq!(
        run(bench.job(millis(1), |_| Answer::Done)).await.handled,
        1_000
    );
}

#[tokio::test(start_paused = true)]
async fn an_unavailable_handler_gets_the_whole_of_fail_after() {
    let bench = Bench::sealed(3);
    let report = run(bench.job(millis(1), |_| Answer::unavailable("down"))).await;
    assert_eq!((report.outcome, report.dead_lettered), (Outcome::Failed, 0));
    assert!(
        (600.0..602.0).contains(&report.seconds),
        "{}",
        report.seconds
    );
    assert!(
        bench
            .calls()
            .iter()
            .flat_map(|call| &call.units)
            .all(|unit| unit.attempt == 1)
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_runs_before_the_handlers_retry_after() {
    let bench = Bench::sealed(500);
    let job = bench.job(millis(1), |batch| match batch.number {
        1 => Answer::Unavailable {
            reason: "busy".into(),
            after: Some(seconds(45)),
        },
        _ => Answer::Done,
    });
    assert_eq!(run(job).await.outcome, Outcome::Completed);
    let calls = bench.calls();
    assert!(calls[1].began - calls[0].began >= seconds(45));
}

#[tokio::test(start_paused = true)]
async fn a_lone_failing_unit_gets_its_attempts_at_doubling_delays_and_then_its_letter() {
    let bench = Bench::open();
    bench
        .feed
        .publish_unit(Unit::new("7").with_key("eu").with_header("tenant", "a"));
    bench.feed.seal("run");
    let report = run(bench.job(Duration::ZERO, |_| Answer::failed("row locked"))).await;
    assert_eq!(
        (report.outcome, report.retried, report.dead_lettered),
        (Outcome::Stalled, 4, 1)
    );

    let calls = bench.calls();
    assert_eq!(
        calls
            .iter()
            .map(|call| call.units[0].attempt)
            .collect::<Vec<_>>(),
        [1, 2, 3, 4, 5]
    );
    for (pair, full) in calls.windows(2).zip([1.0, 2.0, 4.0, 8.0]) {
        let delay = (pair[1].began - pair[0].began).as_secs_f64();
        assert!((full * 0.75..full + 0.01).contains(&delay), "{delay}");
    }
    let letter = &bench.dead.entries()[0];
    let id = calls[0].units[0].id.as_ref().unwrap().to_string();
    assert_eq!(letter.key.as_deref(), Some("eu"));
    for (name, value) in [
        ("tenant", "a"),
        ("feedmill-reason", "row locked"),
        ("feedmill-attempts", "5"),
        ("feedmill-pipeline", DURABLE),
        ("feedmill-feed", "orders"),
        ("feedmill-id", &id),
    ] {
        assert_eq!(letter.headers.text(name), Some(value));
    }
    letter
        .headers
        .text("feedmill-failed-at")
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn many_named_failures_beside_successes_are_poison() {
    let bench = Bench::sealed(100);
    let decide = each(|unit| {
        if number(unit) < 30 {
            Verdict::retry("no")
        } else {
            Verdict::Done
        }
    });
    let report = run(bench.job(millis(1), decide)).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stalled, 70));
    assert_eq!(bench.dead(), (0..30).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_rejects_everything_stalls_the_job_and_loses_nothing() {
    let bench = Bench::sealed(700);
    let report = run(bench.job(millis(1), |_| Answer::Rejected("bad".into()))).await;
    assert_eq!(report.outcome, Outcome::Stalled);
    assert_eq!(bench.dead(), (0..700).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn with_the_breaker_off_failures_are_dead_lettered_without_evidence() {
    let bench = Bench::sealed(50);
    let job = bench
        .job(millis(1), |_| Answer::failed("no"))
        .retry(HASTY)
        .breaker(Breaker::Off);
    assert_eq!(run(job).await.dead_lettered, 50);
}

#[tokio::test(start_paused = true)]
async fn a_panic_a_hang_and_a_wild_index_are_failed_batches() {
    let bench = Bench::sealed(20);
    let job = bench.job(millis(1), |batch| {
        match batch.units.iter().map(number).find(|n| n % 10 == 3) {
            Some(3) => panic!("three"),
            Some(_) => Answer::Each(vec![(batch.units.len(), Verdict::reject("who?"))]),
            None => Answer::Done,
        }
    });
    assert_eq!(run(job.retry(HASTY)).await.handled, 18);
    assert_eq!(bench.dead(), [3, 13]);

    let bench = Bench::sealed(1);
    let slow = bench.job(seconds(3600), |_| Answer::Done);
    assert_eq!(run(slow.timeout(seconds(5)).retry(HASTY)).await.handled, 0);
    let letter = &bench.dead.entries()[0];
    assert_eq!(
        letter.headers.text("feedmill-reason"),
        Some("the handler timed out after 5s")
    );
}

#[tokio::test(start_paused = true)]
async fn unfit_units_are_dead_lettered_and_the_rest_run_with_no_attempt_counted() {
    let bench = Bench::sealed(10);
    let job = bench.job(millis(1), |batch| {
        match batch.units.iter().position(|unit| number(unit) == 4) {
            Some(index) => Answer::Unfit(vec![(index, "not JSON".into())]),
            None => Answer::Done,
        }
    });
    let report = run(job).await;
    assert_eq!(
        (report.handled, report.retried, bench.dead()),
        (9, 0, vec![4])
    );
}

#[tokio::test(start_paused = true)]
async fn a_delay_above_max_backoff_is_left_to_the_broker() {
    let bench = Bench::sealed(1);
    let job = bench.job(millis(1), |batch| match batch.number {
        1 => Answer::Each(vec![(
            0,
            Verdict::Retry {
                reason: "later".into(),
                after: Some(seconds(900)),
            },
        )]),
        _ => Answer::Done,
    });
    assert_eq!(run(job).await.outcome, Outcome::Completed);
    let calls = bench.calls();
    assert!(calls[1].began - calls[0].began >= seconds(900));
    assert_eq!(calls[1].units[0].attempt, 2, "its attempts are remembered");
}

#[tokio::test(start_paused = true)]
async fn a_discarded_unit_is_terminated_with_its_reason_and_stalls_the_job() {
    let bench = Bench::sealed(3);
    let decide = each(|unit| {
        if number(unit) == 1 {
            Verdict::reject("bad")
        } else {
            Verdict::Done
        }
    });
    let report = run(bench.job(millis(1), decide).discard_dead_letters()).await;
    assert_eq!(
        (report.outcome, report.dead_lettered),
        (Outcome::Stalled, 1)
    );
    assert_eq!(
        bench.feed.terminations(DURABLE)[0].reason.as_deref(),
        Some("bad")
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_in_mid_batch_repeats_no_unit_that_was_done() {
    let bench = Bench::sealed(10);
    let (back_at, done) = (
        Instant::now() + seconds(20),
        Arc::new(Mutex::new(Vec::new())),
    );
    let record = Arc::clone(&done);
    let handler = feedmill::handler::each(async move |unit: Unit| {
        if number(&unit) >= 4 && Instant::now() < back_at {
            return Answer::unavailable("the database is down");
        }
        record.lock().unwrap().push(number(&unit));
        Answer::Done
    });
    let job = Pipeline::new(DURABLE, Arc::new(bench.feed.clone()), handler);
    let report = run(job.until(Until::Sealed)).await;

    assert_eq!((report.outcome, report.retried), (Outcome::Completed, 0));
    let done = sorted(done.lock().unwrap().clone());
    assert_eq!(done, Vec::from_iter(0..10));
}
