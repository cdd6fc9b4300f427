//! Real pipelines on model brokers, under paused time and faults that one seed decides.
//!
//! `FEEDMILL_SEEDS` takes a range (`0..100000`) to search, or one seed to replay with its trace.

mod actors;
mod broker;
mod feed;
mod handler;
mod network;
mod output;
mod plan;
mod promises;
mod stages;
mod store;
mod waiting;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::FutureExt;

use plan::Plan;
use world::World;

const DEFAULT_SEEDS: Range<u64> = 0..400;

/// What one seed came to.
#[derive(Debug, PartialEq)]
struct Story {
    broken: Option<String>,
    trace: Vec<String>,
}

fn simulate(seed: u64, traced: bool) -> Story {
    let state_dir = tempfile::tempdir().unwrap();
    // The pipeline draws its jitter from this thread's generator, and so does the world.
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let world = World::new(Plan::draw(), traced);
        let played = AssertUnwindSafe(actors::play(&world, state_dir.path()))
            .catch_unwind()
            .await;
        world
            .now()
            .require(played.is_ok(), format_args!("the pipeline panicked"));
        world.story()
    })
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("FEEDMILL_SEEDS") else {
        return DEFAULT_SEEDS;
    };
    let number = |text: &str| text.parse().expect("FEEDMILL_SEEDS is SEED or FROM..TO");
    match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    }
}

/// A search ends once this many seeds have broken a promise.
const MOST_BROKEN: usize = 20;

/// The seeds that break a promise, searched on every core.
fn search(seeds: &Range<u64>) -> BTreeMap<u64, String> {
    let (next, broken) = (AtomicU64::new(seeds.start), Mutex::new(BTreeMap::new()));
    let search = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < seeds.end
            && broken.lock().unwrap().len() < MOST_BROKEN
        {
            if let Some(promise) = simulate(seed, false).broken {
                broken.lock().unwrap().insert(seed, promise);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(search);
        }
    });
    broken.into_inner().unwrap()
}

#[test]
fn every_promise_holds_under_every_seed() {
    let seeds = seeds();
    if seeds.end - seeds.start == 1 {
        println!("{}", simulate(seeds.start, true).trace.join("\n"));
    }
    let broken = search(&seeds);
    assert!(
        broken.is_empty(),
        "{broken:#?}\nreplay one with FEEDMILL_SEEDS=SEED"
    );
}

#[test]
fn a_seed_replays_step_for_step() {
    for seed in 0..20 {
        let story = simulate(seed, true);
        assert!(story.trace.len() > 1);
        assert!(story == simulate(seed, true), "seed {seed} went two ways");
    }
}
