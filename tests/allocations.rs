//! Bounds the allocations that a unit costs on its way from a feed through a handler.
//!
//! A binary of its own, since the count is of the whole process.

use std::alloc::System;

use feedmill::feed::{LocalFeed, LocalOptions};
use feedmill::{CancellationToken, Config, Daemon, Feed, Outcome, Unit};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::sync::Mutex;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

const FEW: u32 = 10_000;
const MANY: u32 = 40_000;

/// Drains a local feed in batches of 500, and counts allocations and reallocations.
async fn allocations(units: u32, settings: &str) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let backlog: Vec<_> = (0..units)
        .map(|n| Unit::new(format!(r#"{{"key":"{:04}","n":"{n:0235}"}}"#, n % 5000)))
        .collect();
    let feed = LocalFeed::new("in", LocalOptions::new(folder.path().join("state")));
    let publisher = feed.publisher().await.unwrap();
    assert!(publisher.publish(&backlog).await.unwrap().is_empty());
    feed.close().await;

    let path = folder.path().join("feedmill.toml");
    let config = format!(
        "state_dir = 'state'
         feeds.in.kind = 'local'
         [pipelines.drain]
         feed = 'in'
         batch = {{ size = 500, wait = '1s' }}
         end.when = 'empty'
         {settings}"
    );
    std::fs::write(&path, config).unwrap();
    let daemon = Daemon::new(Config::load(&path).unwrap());

    let region = Region::new(ALLOCATOR);
    let reports = daemon.run(CancellationToken::new()).await.unwrap();
    let counted = region.change();
    let ending = (reports[0].outcome, reports[0].handled);
    assert_eq!(ending, (Outcome::Completed, units.into()));
    (counted.allocations + counted.reallocations) as f64
}

/// The difference of two runs, which leaves out what starting and ending cost.
async fn assert_per_unit(most: f64, settings: &str) {
    let _alone = ONE_AT_A_TIME.lock().await;
    let few = allocations(FEW, settings).await;
    let per_unit = (allocations(MANY, settings).await - few) / f64::from(MANY - FEW);
    println!("{per_unit:.3} allocations a unit");
    assert!(per_unit <= most, "{per_unit:.3} allocations a unit");
}

#[tokio::test]
async fn a_plain_pipeline_allocates_by_the_batch_and_not_by_the_unit() {
    assert_per_unit(0.5, "handler = { kind = 'file', path = '/dev/null' }").await;
}

#[tokio::test]
async fn encoding_unit_objects_allocates_nothing_for_each() {
    let handler = "handler = { kind = 'file', path = '/dev/null', format = 'jsonl' }";
    assert_per_unit(0.5, handler).await;
}

#[tokio::test]
async fn ordering_by_a_json_key_allocates_nothing_for_each_unit() {
    let settings = "order_by.json = '/key'
                    handler = { kind = 'file', path = '/dev/null' }";
    assert_per_unit(0.5, settings).await;
}
