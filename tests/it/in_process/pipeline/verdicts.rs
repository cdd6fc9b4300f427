//! When a job ends, and with what.

use feedmill::Outcome;
use feedmill::pipeline::End;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_sealed_and_empty_feed_completes_at_once() {
    let report = run(Bench::sealed(0).job(millis(1), |_| Answer::Done)).await;
    assert!(
        report.outcome == Outcome::Completed && report.seconds < 0.1,
        "{report:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_waits_for_its_marker_and_ends_within_two_seconds_of_it() {
    let bench = Bench::open();
    bench.publish(0..10);
    let job = tokio::spawn(run(bench.job(millis(1), |_| Answer::Done)));
    sleep(seconds(100)).await;
    bench.publish(10..20);
    bench.feed.seal("run");
    let report = job.await.unwrap();
    assert_eq!((report.outcome, report.handled), (Outcome::Completed, 20));
    assert!(report.seconds < 102.0);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_names_its_run_ignores_an_earlier_marker() {
    let bench = Bench::sealed(1);
    let mut end = End::from(Until::Sealed);
    end.run = Some("tuesday".into());
    let job = tokio::spawn(run(bench.job(millis(1), |_| Answer::Done).until(end)));
    sleep(seconds(100)).await;
    assert!(!job.is_finished());
    bench.feed.seal("tuesday");
    assert_eq!(job.await.unwrap().outcome, Outcome::Completed);
}

#[tokio::test(start_paused = true)]
async fn neither_a_job_nor_a_wait_ends_while_another_worker_holds_a_unit() {
    let bench = Bench::sealed(2);
    let mut other = bench.feed.cursor(DURABLE, seconds(1_000));
    other.next().await.unwrap();
    let job = bench.job(millis(1), |_| Answer::Done);
    let ends = [
        tokio::spawn(job.clone().wait(CancellationToken::new())),
        tokio::spawn(run(job)),
    ];
    sleep(seconds(500)).await;
    assert!(!ends.iter().any(|end| end.is_finished()));
    other.ack().await.unwrap();
    for end in ends {
        assert_eq!(end.await.unwrap().outcome, Outcome::Completed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_from_an_earlier_run_stalls_the_job() {
    let bench = Bench::sealed(5);
    bench.dead.publish("0");
    let report = run(bench.job(millis(1), |_| Answer::Done)).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stalled, 5));
    assert_eq!(
        report.reason.unwrap(),
        "dead letters in feed `dead`: 1 waiting"
    );
}

#[tokio::test(start_paused = true)]
async fn with_no_dead_letter_feed_a_rejected_unit_stays_in_its_own() {
    let bench = Bench::sealed(5);
    let handler = Scripted {
        takes: millis(1),
        decide: crashes_on(|n| n == 2),
        record: Arc::default(),
    };
    let job = Pipeline::new(DURABLE, Arc::new(bench.feed.clone()), handler);
    let report = run(job.until(Until::Sealed)).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stalled, 4));
    let rest = run(bench.job(millis(1), |_| Answer::Done)).await;
    assert_eq!(rest.outcome, Outcome::Completed);
    assert_eq!(bench.done(), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_settles_nothing_for_stall_after_is_stalled() {
    let bench = Bench::open();
    bench.publish(0..1);
    let mut end = End::from(Until::Sealed);
    end.stall_after = Some(seconds(30));
    let report = run(bench.job(seconds(20), |_| Answer::Done).until(end)).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stalled, 1));
    assert!((50.0..51.0).contains(&report.seconds), "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn a_feed_that_is_gone_fails_the_job_and_is_named() {
    let bench = Bench::open();
    let job = tokio::spawn(run(bench.job(millis(1), |_| Answer::Done)));
    sleep(seconds(1)).await;
    bench.feed.close();
    let report = job.await.unwrap();
    assert_eq!(report.outcome, Outcome::Failed);
    assert!(report.error.unwrap().contains("`orders`"));
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_cannot_work_fails_the_pipeline_and_is_named() {
    let report = run(Bench::sealed(1)
        .job(millis(1), |_| Answer::Done)
        .concurrency(0))
    .await;
    assert_eq!(report.error.unwrap(), "`concurrency` must be above zero");
}
