//! Real pipelines on model brokers, under paused time and faults that one seed decides.
//!
//! `FEEDMILL_SEEDS` takes a range (`0..100000`) to search, or one seed to replay with its trace.

mod actors;
mod broker;
mod chance;
mod feed;
mod handler;
mod network;
mod output;
mod partitioned;
mod plan;
mod process;
mod promises;
mod scale;
mod settings;
mod stages;
mod store;
mod storm;
mod waiting;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::FutureExt;
use tempfile::TempDir;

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
    // The pipeline draws its jitter from this thread's generator, and so does the world.
    fastrand::seed(seed);
    let plan = Plan::draw(seed);
    // Naming a folder draws from the generator, and may have to do so twice.
    let drawn = fastrand::get_seed();
    let state_dir = plan.keeps_notes.then(|| tempfile::tempdir().unwrap());
    let state_dir = state_dir.as_ref().map_or(Path::new(""), TempDir::path);
    fastrand::seed(drawn);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let world = World::new(plan, traced);
        let played = AssertUnwindSafe(actors::play(&world, state_dir))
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

/// The seeds that break a promise, searched on every core. Each is printed as it is found.
fn search(seeds: &Range<u64>) -> BTreeSet<u64> {
    let (next, broken) = (AtomicU64::new(seeds.start), Mutex::new(BTreeSet::new()));
    let search = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < seeds.end
        {
            if let Some(promise) = simulate(seed, false).broken {
                println!("seed {seed}: {promise}");
                broken.lock().unwrap().insert(seed);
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
        "{broken:?} break a promise; replay one with FEEDMILL_SEEDS=SEED"
    );
}

#[test]
fn a_seed_replays_step_for_step() {
    for seed in 1..=20 {
        let story = simulate(seed, true);
        assert!(story.trace.len() > 1);
        assert!(story == simulate(seed, true), "seed {seed} went two ways");
    }
}
