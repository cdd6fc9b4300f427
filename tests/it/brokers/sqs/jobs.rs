//! Whole jobs under SQS's vices: nothing is lost, and no verdict is false.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use feedmill::feed::Marker;
use feedmill::pipeline::{End, OrderBy, Retry, Until};
use feedmill::{
    Answer, Batch, CancellationToken, Feed, Handler, Outcome, Pipeline, Report, Unit, Verdict,
    async_trait,
};
use serde_json::json;

use super::strict::{ANY, ATTRIBUTES, DELETE, Fault, HIDE, RECEIVE, SEND, THROTTLE, When};
use super::{Queue, durable, number, numbered};
use crate::support::{unique, until, within};

/// Gives each unit the verdict of a function, and notes those that are done.
/// As an ordered handler should, it skips what follows a failed unit of the same key.
#[derive(Clone)]
struct Judge {
    verdict: fn(&Unit) -> Verdict,
    done: Arc<Mutex<Vec<usize>>>,
}

impl Judge {
    fn new(verdict: fn(&Unit) -> Verdict) -> Self {
        Self {
            verdict,
            done: Arc::default(),
        }
    }

    fn done(&self) -> Vec<usize> {
        self.done.lock().unwrap().clone()
    }
}

#[async_trait]
impl Handler for Judge {
    async fn handle(&self, batch: &Batch) -> Answer {
        let mut failed_keys = BTreeSet::new();
        let judge = |unit: &Unit| {
            if unit
                .key
                .as_ref()
                .is_some_and(|key| failed_keys.contains(key))
            {
                return Verdict::Done;
            }
            let verdict = (self.verdict)(unit);
            match verdict {
                Verdict::Done => self.done.lock().unwrap().push(number(unit)),
                _ => failed_keys.extend(unit.key.clone()),
            }
            verdict
        };
        batch.units.iter().map(judge).collect()
    }
}

/// Seals the queue, and makes a job on it whose end check takes `window` seconds.
async fn job(queue: &Queue, judge: &Judge, window: u64) -> Pipeline {
    queue
        .feed
        .set_marker(Some(&Marker::new("run")))
        .await
        .unwrap();
    let mut end = End::from(Until::Sealed);
    end.window = Some(Duration::from_secs(window));
    end.interval = Some(Duration::from_secs(1));
    let retry = Retry {
        backoff: Duration::from_millis(200),
        ..Retry::default()
    };
    Pipeline::new("load", queue.feed.clone(), judge.clone())
        .durable(durable())
        .retry(retry)
        .until(end)
}

async fn run(job: Pipeline) -> Report {
    within("the job to end", job.run(CancellationToken::new())).await
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_job_under_load_handles_each_unit_once_for_a_fifth_of_a_request() {
    let (queue, judge) = (Queue::standard().await, Judge::new(|_| Verdict::Done));
    queue.publish(&numbered(200)).await;
    assert_eq!(queue.counts().await, (200, 0));
    let report = run(job(&queue, &judge, 1).await).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Completed, 200));

    // The polls that find the queue drained, and the end check, do not grow with the backlog.
    let requests = queue.proxy.fruitful_polls()
        + queue.proxy.calls(DELETE).len()
        + queue.proxy.calls(HIDE).len();
    assert!(requests * 100 <= 200 * 22, "{requests} requests");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_job_loses_nothing_to_throttling_duplicates_and_partial_failures() {
    let (queue, dead) = (Queue::standard().await, Queue::standard().await);
    let judge = Judge::new(|unit| match (number(unit) % 50, unit.attempt) {
        (0, _) => Verdict::reject("poison"),
        (1, 1) => Verdict::retry("later"),
        _ => Verdict::Done,
    });
    queue.publish(&numbered(150)).await;
    // A unit whose delete is refused, or whose receive is lost, returns when its lease ends.
    let mut durable = durable();
    durable.lease = Duration::from_secs(4);
    let job = job(&queue, &judge, 1)
        .await
        .durable(durable)
        .dead_letters(dead.feed.clone());
    for (action, fault) in [
        (RECEIVE, Fault::LoseAnswer),
        (RECEIVE, Fault::Duplicate),
        (DELETE, Fault::FailEntries),
        (DELETE, Fault::StaleReceipts),
        (DELETE, Fault::LoseAnswer),
        (HIDE, Fault::FailEntries),
        (ANY, THROTTLE),
    ] {
        queue.proxy.inject(action, fault, When::Next(1));
        queue.proxy.inject(action, fault, When::OneIn(12));
    }
    dead.proxy.inject(SEND, Fault::FailEntries, When::Next(2));

    let heal = async {
        until("every good unit", || {
            BTreeSet::from_iter(judge.done()).len() == 147
        })
        .await;
        queue.proxy.heal();
    };
    let (report, ()) = tokio::join!(run(job), heal);
    assert_eq!(
        (report.outcome, queue.counts().await),
        (Outcome::Stalled, (0, 0))
    );
    let mut letters = BTreeSet::new();
    let mut note = |letter: Unit| {
        assert_eq!(letter.headers.text("feedmill-reason"), Some("poison"));
        letters.insert(number(&letter));
        true
    };
    dead.feed.peek(None, &mut note).await.unwrap();
    assert_eq!(letters, [0, 50, 100].into());
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn counts_that_lag_do_not_complete_a_job_before_a_delayed_unit() {
    let (queue, judge) = (Queue::standard().await, Judge::new(|_| Verdict::Done));
    let job = job(&queue, &judge, 5).await;
    queue.proxy.lag(Duration::from_secs(2));
    queue
        .direct(
            "SendMessage",
            json!({"MessageBody": "7", "DelaySeconds": 9}),
        )
        .await;
    assert!(queue.feed.depth(&durable()).await.unwrap().is_empty());
    assert_eq!(
        (run(job).await.outcome, judge.done()),
        (Outcome::Completed, vec![7])
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_dead_letter_that_the_counts_never_show_still_stalls_its_job() {
    let (queue, dead) = (Queue::standard().await, Queue::standard().await);
    dead.proxy.lag(Duration::MAX);
    queue.publish(&numbered(1)).await;
    let job = job(&queue, &Judge::new(|_| Verdict::reject("no")), 1).await;
    assert_eq!(
        run(job.dead_letters(dead.feed.clone())).await.outcome,
        Outcome::Stalled
    );
    assert_eq!(dead.counts().await, (1, 0));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn an_earlier_runs_dead_letter_is_found_behind_counts_that_lag() {
    let (queue, dead) = (Queue::standard().await, Queue::standard().await);
    dead.publish(&numbered(1)).await;
    dead.proxy.lag(Duration::from_secs(2));
    let job = job(&queue, &Judge::new(|_| Verdict::Done), 4).await;
    assert_eq!(
        run(job.dead_letters(dead.feed.clone())).await.outcome,
        Outcome::Stalled
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_too_large_for_the_dead_letters_stays_in_its_queue() {
    let queue = Queue::standard().await;
    let dead = Queue::with(unique("sqs"), json!({"MaximumMessageSize": "1024"})).await;
    let mut units = numbered(5);
    units[0].headers.set("large", "x".repeat(2000));
    queue.publish(&units).await;
    let judge = Judge::new(|unit| {
        if number(unit) < 2 {
            Verdict::reject("no")
        } else {
            Verdict::Done
        }
    });
    let report = run(job(&queue, &judge, 1).await.dead_letters(dead.feed.clone())).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stalled, 3));
    assert_eq!(
        (queue.counts().await, dead.counts().await),
        ((1, 0), (1, 0))
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_failed_unit_holds_back_the_rest_of_its_group_and_no_other() {
    let queue = Queue::fifo().await;
    let group = |(n, unit): (usize, Unit)| unit.with_key(if n < 5 { "a" } else { "b" });
    queue
        .publish(
            &numbered(8)
                .into_iter()
                .enumerate()
                .map(group)
                .collect::<Vec<_>>(),
        )
        .await;
    let judge = Judge::new(|unit| match (number(unit), unit.attempt) {
        (1, ..3) => Verdict::retry("row locked"),
        _ => Verdict::Done,
    });
    let report = run(job(&queue, &judge, 1).await.order_by(OrderBy::Key)).await;
    assert_eq!(report.outcome, Outcome::Completed);
    assert_eq!(judge.done(), [0, 5, 6, 7, 1, 2, 3, 4]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_job_whose_counts_cannot_be_read_fails_and_never_completes() {
    let queue = Queue::standard().await;
    let job = job(&queue, &Judge::new(|_| Verdict::Done), 3).await;
    let deny = async {
        until("a poll", || !queue.proxy.calls(RECEIVE).is_empty()).await;
        queue.proxy.inject(
            ATTRIBUTES,
            Fault::Refuse(400, "AccessDeniedException"),
            When::Always,
        );
    };
    let (report, ()) = tokio::join!(run(job), deny);
    assert_eq!(report.outcome, Outcome::Failed);
    assert!(report.error.unwrap().contains("sqs:GetQueueAttributes"));
}
