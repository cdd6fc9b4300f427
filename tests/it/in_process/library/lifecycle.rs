//! The order of a `Handler`'s calls, and cancellation.

use std::time::Duration;

use feedmill::handler::HandlerError;
use feedmill::{Answer, Batch, CancellationToken, Handler, Outcome, Report, async_trait, handler};
use tokio::time::sleep;

use super::{Calls, Feeds, finish};

const SECOND: Duration = Duration::from_secs(1);

/// Notes its calls. `start` and `completed` are unavailable at first.
#[derive(Clone, Default)]
struct Noting {
    calls: Calls,
    takes: Duration,
    cannot_complete: bool,
}

impl Noting {
    fn at_the_second_try(&self, call: &str) -> Result<(), HandlerError> {
        match self.calls.note(call) {
            1 => Err(HandlerError::Unavailable("not yet".into())),
            _ => Ok(()),
        }
    }

    fn story(&self) -> String {
        self.calls.all().join(" ")
    }
}

#[async_trait]
impl Handler for Noting {
    async fn start(&self, _job: bool) -> Result<(), HandlerError> {
        self.at_the_second_try("start")
    }

    async fn handle(&self, _: &Batch) -> Answer {
        self.calls.note("handle");
        sleep(self.takes).await;
        Answer::Done
    }

    async fn interrupted(&self, _: &Batch) -> Option<String> {
        self.calls.note("interrupted");
        None
    }

    async fn completed(&self) -> Result<(), HandlerError> {
        if self.cannot_complete {
            return Err(HandlerError::Fatal("the commit failed".into()));
        }
        self.at_the_second_try("completed")
    }

    async fn stop(&self) {
        self.calls.note("stop");
    }
}

/// Cancels a job while its handler, which takes this long, is in its batch.
async fn cancelled(feeds: &Feeds, takes: Duration) -> (Report, String) {
    let handler = Noting {
        takes,
        ..Noting::default()
    };
    let stop = CancellationToken::new();
    let job = feeds.job(handler.clone()).grace(10 * SECOND);
    let run = tokio::spawn(job.run(stop.clone()));
    while !handler.story().ends_with("handle") {
        sleep(SECOND).await;
    }
    stop.cancel();
    (run.await.unwrap(), handler.story())
}

async fn handled_by_the_next_worker(feeds: &Feeds) -> u64 {
    let report = finish(feeds.job(handler::each(async |_| ()))).await;
    assert_eq!(report.outcome, Outcome::Completed);
    report.handled
}

#[tokio::test(start_paused = true)]
async fn start_and_completed_are_tried_until_they_work_and_stop_comes_last() {
    let handler = Noting::default();
    let report = finish(Feeds::with(&["a"]).job(handler.clone())).await;
    assert_eq!(report.outcome, Outcome::Completed);
    assert_eq!(
        handler.story(),
        "start start handle completed completed stop"
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_handler_cannot_complete_has_failed() {
    let handler = Noting {
        cannot_complete: true,
        ..Noting::default()
    };
    let report = finish(Feeds::with(&["a"]).job(handler)).await;
    assert_eq!(report.outcome, Outcome::Failed);
    assert!(report.error.unwrap().contains("the commit failed"));
}

#[tokio::test(start_paused = true)]
async fn cancelling_lets_the_running_batch_finish_and_repeats_nothing() {
    let feeds = Feeds::with(&["a", "b"]);
    let (report, story) = cancelled(&feeds, 5 * SECOND).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stopped, 2));
    assert_eq!(story, "start start handle stop");
    assert_eq!(handled_by_the_next_worker(&feeds).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_outlasts_the_grace_is_interrupted_and_given_back() {
    let feeds = Feeds::with(&["a", "b"]);
    let (report, story) = cancelled(&feeds, 60 * SECOND).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stopped, 0));
    assert_eq!(story, "start start handle interrupted stop");
    assert_eq!(handled_by_the_next_worker(&feeds).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_token_that_is_already_cancelled_handles_nothing() {
    let (feeds, stop) = (Feeds::with(&["a"]), CancellationToken::new());
    stop.cancel();
    let report = feeds.job(handler::each(async |_| ())).run(stop).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stopped, 0));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_run_ends_its_handler_and_loses_nothing() {
    let (feeds, calls) = (Feeds::with(&["a"]), Calls::default());
    let seen = calls.clone();
    let slow = handler::each(async move |_| {
        seen.note("began");
        sleep(60 * SECOND).await;
        seen.note("ended");
    });
    let run = tokio::time::timeout(SECOND, finish(feeds.job(slow)));
    run.await.unwrap_err();
    sleep(120 * SECOND).await;
    assert_eq!(calls.all(), ["began"]);
    assert_eq!(handled_by_the_next_worker(&feeds).await, 1);
}
