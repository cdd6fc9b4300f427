//! The built binary under each of SQS's faults.

use std::time::Duration;

use feedmill::Feed;
use feedmill::feed::{Marker, Settlement};

use super::strict::{DELETE, Fault, RECEIVE, THROTTLE, When};
use super::{Queue, entries, numbered, receipts, take};
use crate::support::{Process, Project, Signal, eventually};

const JOB: [&str; 3] = ["run", "--until", "sealed"];

/// Publishes `count` units and seals the queue, for a pipeline whose lease outlasts any test.
async fn project(queue: &Queue, count: usize) -> Project {
    queue.publish(&numbered(count)).await;
    let marker = Marker::new("run");
    queue.feed.set_marker(Some(&marker)).await.unwrap();
    Project::new(&format!(
        "[feeds.orders]\nkind = 'sqs'\nqueue = '{}'\nendpoint = '{}'
        [pipelines.load]
        feed = 'orders'
        dead_letters = 'discard'
        lease = '10m'
        end = {{ window = '1s', interval = '1s' }}
        handler = {{ kind = 'file', path = 'handled' }}",
        queue.name,
        queue.proxy.url()
    ))
}

async fn assert_completes(worker: Process, project: &Project, queue: &Queue, count: usize) {
    worker.wait().await.exited(0);
    let lines = project.lines("handled");
    let mut handled: Vec<usize> = lines.iter().map(|line| line.parse().unwrap()).collect();
    handled.sort_unstable();
    assert_eq!(handled, Vec::from_iter(0..count));
    assert_eq!(queue.counts().await, (0, 0));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_receive_that_is_never_answered_is_logged_and_made_again() {
    let queue = Queue::standard().await;
    let project = project(&queue, 3).await;
    queue.proxy.inject(RECEIVE, Fault::Silence, When::Next(1));
    let mut worker = project.spawn(&JOB);
    let line = worker.event("feed_unreachable").await;
    assert!(line.to_string().contains("no answer within 11 s"), "{line}");
    assert_completes(worker, &project, &queue, 3).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn only_the_deletes_that_failed_inside_a_200_are_made_again() {
    let queue = Queue::standard().await;
    let project = project(&queue, 4).await;
    let fault = Fault::FailEntries;
    queue.proxy.inject(DELETE, fault, When::Next(1));
    assert_completes(project.spawn(&JOB), &project, &queue, 4).await;
    let calls = queue.proxy.calls(DELETE);
    let sizes: Vec<_> = calls.chunks(1).map(|call| entries(call).len()).collect();
    assert_eq!(sizes, [4, 2]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_message_that_comes_twice_in_one_batch_is_handled_once_and_is_gone() {
    let queue = Queue::standard().await;
    let project = project(&queue, 5).await;
    queue.proxy.inject(RECEIVE, Fault::Duplicate, When::Next(1));
    assert_completes(project.spawn(&JOB), &project, &queue, 5).await;
    let calls = queue.proxy.calls(DELETE);
    let is_newest = |entry: &&serde_json::Value| entry["ReceiptHandle"] == "duplicate-0";
    assert!(entries(&calls).iter().any(is_newest), "{calls:?}");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn deletes_that_failed_for_a_while_go_out_in_calls_that_aws_takes() {
    let queue = Queue::standard().await;
    let project = project(&queue, 45).await;
    queue.proxy.inject(DELETE, THROTTLE, When::Always);
    let mut worker = project.spawn(&JOB);
    worker.event("feed_unreachable").await;
    let all_handled = || project.lines("handled").len() == 45;
    worker.until("every unit", all_handled).await;
    assert_eq!(queue.counts().await, (0, 45));
    queue.proxy.heal();
    assert_completes(worker, &project, &queue, 45).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_published_after_sigterm_in_a_long_poll_is_not_hidden_for_a_lease() {
    let queue = Queue::standard().await;
    let project = project(&queue, 0).await;
    let mut daemon = project.spawn(&["run"]);
    daemon.until("a long poll", || queue.is_long_polled()).await;
    daemon.stop(Signal::TERM).await.exited(0);

    queue.publish(&numbered(1)).await;
    let is_taken = async || (queue.proxy.fruitful_polls() == 1).then_some(());
    eventually("the abandoned poll to take it", is_taken).await;
    assert_completes(project.spawn(&JOB), &project, &queue, 1).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_job_waits_while_another_worker_holds_the_head_of_a_group() {
    let queue = Queue::fifo().await;
    let project = project(&queue, 1).await;
    let mut other = queue.subscribe().await;
    let head = receipts(&take(&mut other, 1).await);
    queue.publish(&numbered(2)[1..]).await;

    let mut worker = project.spawn(&JOB);
    worker.event("job_waiting").await;
    assert_eq!(project.read("handled"), "");
    let back = Settlement::GiveBack(Duration::ZERO);
    assert_eq!(other.settler.settle(&back, &head).await, Ok(vec![]));
    assert_completes(worker, &project, &queue, 2).await;
    assert_eq!(project.lines("handled"), ["0", "1"]);
}
