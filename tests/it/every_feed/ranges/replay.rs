//! `feedmill replay`.

use feedmill::Unit;
use feedmill::feed::{Durable, Start};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::every_feed::e2e::job::Job;
use crate::support::{Finished, Kind, Signal, bodies, until};

/// A job whose log keeps what is settled.
async fn keeping(kind: Kind) -> Job {
    let job = Job::new(kind, "").await;
    let config = job.project.read("feedmill.toml");
    let config = config.replace("kind = 'local'", "kind = 'local'\nkeep = 'forever'");
    job.project.write("feedmill.toml", config);
    job
}

async fn offsets(job: &Job) -> Vec<String> {
    let mut offsets = Vec::new();
    let mut visit = |unit: Unit| {
        offsets.push(unit.offset.unwrap().to_string());
        true
    };
    job.site.feed().peek(None, &mut visit).await.unwrap();
    offsets
}

/// Replays with these flags. `started` then holds only what the replay ran.
async fn replay(job: &Job, flags: &[&str]) -> Finished {
    job.project.write("started", "");
    job.project
        .run(&[&["replay", "work"], flags].concat())
        .await
}

/// A durable that does not exist is counted from its start, and one that exists is not.
async fn assert_gone(job: &Job, replaying: &Value) {
    let mut durable = Durable::new(replaying["durable"].as_str().unwrap());
    let feed = job.site.feed();
    let from_first = feed.depth(&durable).await.unwrap();
    durable.start = Start::Next;
    assert_ne!(
        feed.depth(&durable).await.unwrap().position,
        from_first.position
    );
}

pub async fn a_range_runs_again_beside_a_live_worker_and_leaves_no_durable(kind: Kind) {
    let job = keeping(kind).await;
    let bodies = bodies(41);
    job.site.produce(&bodies[..40]).await;
    let mut live = job.project.spawn(&["run"]);
    live.until("40 units", || job.handled().len() == 40).await;

    let offsets = offsets(&job).await;
    let replayed = replay(&job, &["--from", &offsets[5], "--to", &offsets[27]]).await;
    let replayed = replayed.exited(0);
    assert_eq!(job.started(), bodies[5..=27]);
    assert_gone(&job, &replayed.events("replaying")[0]).await;
    assert!(
        !replayed.stderr.contains(r#""level":"warn""#),
        "{}",
        replayed.stderr
    );

    replay(&job, &["--from", &offsets[38]]).await.exited(0);
    job.site.produce(&bodies[40..]).await;
    live.until("the next unit", || job.started().len() == 3)
        .await;
    live.stop(Signal::TERM).await.exited(0);
    assert_eq!(job.started(), bodies[38..]);
}

pub async fn a_range_may_be_given_by_times(kind: Kind) {
    let job = keeping(kind).await;
    let bodies = bodies(10);
    job.site.produce(&bodies[..4]).await;
    let early = Timestamp::now();
    // A RabbitMQ stream finds only whole seconds.
    let late = early + SignedDuration::from_secs(1);
    until("the next second", || Timestamp::now() > late).await;
    job.site.produce(&bodies[4..]).await;

    let (early, late) = (early.to_string(), late.to_string());
    replay(&job, &["--from", "1h ago", "--to", &early])
        .await
        .exited(0);
    assert_eq!(job.started(), bodies[..4]);
    replay(&job, &["--from", &late, "--to", "2100-01-01"])
        .await
        .exited(0);
    assert_eq!(job.started(), bodies[4..]);
    let empty = replay(&job, &["--from", "2100-01-01"]).await.exited(0);
    assert_eq!(empty.events("replay_empty").len(), 1);
    assert_eq!(job.started(), [""; 0]);
}

pub async fn only_its_own_dead_letters_stall_a_replay(kind: Kind) {
    let job = keeping(kind).await;
    job.fill(&["poison".into(), "good".into()]).await;
    job.run().await.exited(3);
    let offsets = offsets(&job).await;
    replay(&job, &["--from", &offsets[1]]).await.exited(0);
    assert_eq!(job.started(), ["good"]);
    replay(&job, &["--from", "first"]).await.exited(3);
    assert_eq!(job.dead_bodies().await, ["poison", "poison"]);
}

pub async fn an_interrupted_replay_leaves_no_durable(kind: Kind) {
    let job = keeping(kind).await;
    job.site.produce(&bodies(50)).await;
    job.project.write("gate", "");
    let mut replay = job.project.spawn(&["replay", "work", "--from", "first"]);
    replay.until("a batch", || !job.started().is_empty()).await;
    replay.signal(Signal::INT);
    replay.event("signal_received").await;
    job.release();
    let stopped = replay.wait().await.exited(4);
    assert_gone(&job, &stopped.events("replaying")[0]).await;
}
