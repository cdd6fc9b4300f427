//! How much a worker takes from a queue: with large units, and far from the broker.

use std::time::Duration;

use feedmill::feed::{AmqpQueue, Subscribe};
use feedmill::{Feed, Unit};

use super::fixture::*;
use super::jobs::job;
use crate::support::{Broker, Process, Proxy, Signal, refusals};

on_both_versions!(
    large_units_after_small_ones_wait_on_disk,
    a_new_worker_prefetches_no_more_than_fit_the_hold_at_16_mib_each,
    the_prefetch_follows_the_round_trip_only_for_a_fast_handler,
);

const LARGE: usize = 2 << 20;
const HOLD: usize = 4 << 20;
/// For the allocator, and for code that is paged in meanwhile.
const SLACK: usize = 10 << 20;

fn peak_bytes(process: &Process) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let peak = status
        .split_once("VmHWM:")
        .unwrap()
        .1
        .split_whitespace()
        .next();
    peak.unwrap().parse::<usize>().unwrap() << 10
}

/// The bytes in the unlinked files that a process has open.
fn bytes_on_disk(pid: u32) -> usize {
    use std::os::unix::fs::MetadataExt;
    let files = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let files = files.filter_map(|file| std::fs::metadata(file.ok()?.path()).ok());
    let unlinked = files.filter(|file| file.is_file() && file.nlink() == 0);
    unlinked.map(|file| file.len() as usize).sum()
}

async fn large_units_after_small_ones_wait_on_disk(broker: Broker) {
    let source = Scratch::new(broker, "classic").await;
    let dead = Scratch::new(broker, "classic").await;
    let feed = source.queue();
    let script = "until [ -e go ]; do sleep 0.05; done; wc -c >>sizes";
    let project = job(
        &source,
        &dead,
        script,
        "batch = { size = 20, bytes = '1MiB' }\nconcurrency = 1\nhold.bytes = '4MiB'",
    );

    let mut idle = project.spawn(&["run"]);
    idle.event("subscribed").await;
    let resting = peak_bytes(&idle);
    idle.stop(Signal::TERM).await.exited(0);

    // A worker that has seen only a small unit prefetches all the large ones.
    source.fill(0..2).await;
    let units = vec![Unit::new(vec![b'x'; LARGE]); 18];
    assert_eq!(refusals(&feed, &units).await, []);
    let mut worker = project.spawn(&["run"]);
    let pid = worker.id();
    // At most three are held, and four more fit the 8 MiB that wait in memory.
    worker
        .until("the rest on disk", || bytes_on_disk(pid) >= 11 * LARGE)
        .await;
    let growth = peak_bytes(&worker) - resting;
    assert!(growth < HOLD + (8 << 20) + 3 * LARGE + SLACK, "{growth}");
    project.write("go", "");
    let handled = || {
        project
            .lines("sizes")
            .iter()
            .map(|size| size.parse::<usize>().unwrap())
            .sum::<usize>()
    };
    worker
        .until("every byte", || handled() == 2 * 2 + 18 * (LARGE + 1))
        .await;
    worker.stop(Signal::TERM).await.exited(0);
}

async fn a_new_worker_prefetches_no_more_than_fit_the_hold_at_16_mib_each(broker: Broker) {
    let scratch = Scratch::new(broker, "classic").await;
    scratch.fill(0..10).await;
    let _subscription = subscribe(&scratch.queue()).await;
    await_depth(&scratch.queue(), 6, 1).await;
}

/// Works through `units` one at a time, 200 ms from the broker, and says how many more were prefetched.
async fn prefetched_after(broker: Broker, units: u64, each: Duration) -> u64 {
    let scratch = Scratch::new(broker, "classic").await;
    scratch.fill(0..1000).await;
    let proxy = Proxy::to(&scratch.url);
    proxy.delay(Duration::from_millis(100));
    let feed = AmqpQueue::new("orders", scratch.options(&proxy.url()));
    let mut request = Subscribe::new(durable());
    request.prefetch = 2;
    let mut subscription = subscribe_with(&feed, &request).await;
    for expected in 0..units {
        let taken = take(&mut subscription, 1).await;
        assert_eq!(numbers(&taken), [expected]);
        if !each.is_zero() {
            tokio::time::sleep(each).await;
        }
        ack(&subscription, &taken).await;
    }
    let visible = scratch.queue().depth(&durable()).await.unwrap().visible;
    1000 - units - visible
}

async fn the_prefetch_follows_the_round_trip_only_for_a_fast_handler(broker: Broker) {
    let (fast, slow) = tokio::join!(
        prefetched_after(broker, 60, Duration::ZERO),
        prefetched_after(broker, 8, Duration::from_millis(600)),
    );
    assert!(fast >= 16 && slow <= 8, "{fast} and {slow}");
}
