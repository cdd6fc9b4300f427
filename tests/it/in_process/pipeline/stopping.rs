//! A stop finishes what has started, and gives back the rest.

use feedmill::feed::Durable;
use feedmill::pipeline::End;
use feedmill::{Feed, Outcome};

use super::*;

async fn stopped_when(job: Pipeline, condition: impl Fn() -> bool) -> Report {
    let stop = CancellationToken::new();
    let running = tokio::spawn(job.run(stop.clone()));
    until(condition).await;
    stop.cancel();
    running.await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_the_running_batch_and_hides_and_repeats_nothing() {
    let bench = Bench::sealed(1_000);
    let report = stopped_when(bench.job(seconds(5), |_| Answer::Done), || {
        bench.busy() == 1
    })
    .await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stopped, 100));
    let depth = bench.feed.depth(&Durable::new(DURABLE)).await.unwrap();
    assert_eq!((depth.visible, depth.total()), (900, 900));
    let rest = run(bench.job(millis(1), |_| Answer::Done)).await;
    assert_eq!(rest.outcome, Outcome::Completed);
    assert_eq!(bench.done(), (0..1_000).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_stop_runs_the_open_batch() {
    let (bench, start) = (Bench::open(), Instant::now());
    bench.publish(0..3);
    let batch = BatchLimits {
        wait: seconds(3600),
        ..BatchLimits::default()
    };
    let job = bench.job(millis(1), |_| Answer::Done).batch(batch);
    assert_eq!(
        stopped_when(job, || start.elapsed() > seconds(1))
            .await
            .handled,
        3
    );
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_grace_gives_a_running_batch_back() {
    let bench = Bench::sealed(5);
    let job = bench.job(seconds(200), |_| Answer::Done).grace(seconds(10));
    let report = stopped_when(job, || bench.busy() == 1).await;
    assert_eq!(
        (report.outcome, report.handled, report.retried),
        (Outcome::Stopped, 0, 0)
    );
    assert!((10.0..11.0).contains(&report.seconds), "{report:?}");
    assert_eq!(
        bench
            .feed
            .depth(&Durable::new(DURABLE))
            .await
            .unwrap()
            .visible,
        5
    );
}

#[tokio::test(start_paused = true)]
async fn a_stop_gives_back_a_unit_that_waits_for_its_retry() {
    let bench = Bench::sealed(1);
    let job = bench.job(millis(1), |_| Answer::failed("locked"));
    let report = stopped_when(job, || bench.calls().len() == 2).await;
    assert_eq!((report.outcome, bench.dead()), (Outcome::Stopped, vec![]));
    assert_eq!(
        bench
            .feed
            .depth(&Durable::new(DURABLE))
            .await
            .unwrap()
            .visible,
        1
    );
}

/// Never answers, and says when it was told to give up.
struct Hung(CancellationToken);

#[async_trait]
impl Handler for Hung {
    async fn handle(&self, _: &Batch) -> Answer {
        std::future::pending().await
    }

    async fn interrupted(&self, _: &Batch) -> Option<String> {
        self.0.cancel();
        None
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_ends_itself_with_no_grace_still_interrupts_its_handler() {
    let (bench, told) = (Bench::sealed(5), CancellationToken::new());
    let mut end = End::from(Until::Sealed);
    end.stall_after = Some(seconds(30));
    let job = Pipeline::new(DURABLE, Arc::new(bench.feed), Hung(told.clone()));
    let report = run(job.until(end).grace(Duration::ZERO)).await;
    assert_eq!(report.outcome, Outcome::Stalled);
    assert!(told.is_cancelled());
}
