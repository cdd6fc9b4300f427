//! Workers that are killed or frozen while they have partitions.

use feedmill::Depth;

use super::handovers::RETRY_FOR_EVER;
use super::team::{BATCH, CONCURRENCY, Team};
use crate::support::{Kind, Process, Signal, until};

/// Starts `a` and `b`, and returns when `b` is stuck in a batch, with more units behind it.
async fn two_workers_and_one_is_busy(team: &Team) -> [Process; 2] {
    let a = team.start("a");
    team.wait_for(&team.keys).await;
    let b = team.start_doomed("b");
    team.wait_for_shares(&[1, 1]).await;
    team.produce(3).await;
    team.wait_for(&team.keys).await;
    team.set("gate", "b");
    team.produce(20).await;
    // If a stall has cost `b` its partitions, `a` may have done all of those.
    team.under_load(team.wait_for_gate()).await;
    [a, b]
}

pub async fn a_killed_workers_partitions_move_and_no_key_is_overtaken(kind: Kind) {
    let team = Team::new(kind, 2, "").await;
    let [_a, b] = two_workers_and_one_is_busy(&team).await;
    b.stop(Signal::KILL).await;
    team.produce(5).await;
    team.wait_for(&team.keys).await;
    team.assert_none_lost_or_overtaken();
    team.wait_for_shares(&[2]).await;
}

pub async fn a_frozen_worker_loses_its_partitions_and_starts_no_old_batch_when_it_wakes(
    kind: Kind,
) {
    let team = Team::new(kind, 2, "").await;
    let [_a, mut b] = two_workers_and_one_is_busy(&team).await;
    b.signal(Signal::STOP);
    team.produce(5).await;
    team.wait_for(&team.keys).await;
    team.wait_for_depth("all to be settled", Depth::is_empty)
        .await;

    let (settled, before) = (team.rounds(), team.record().tries().len());
    team.unset("gate", "b");
    b.signal(Signal::CONT);
    let is_back = || (team.record().tries().iter()).any(|it| it.worker == "b" && it.n >= settled);
    team.under_load(until("`b` to work again", is_back)).await;
    team.wait_for(&team.keys).await;
    team.assert_none_lost_or_overtaken();

    let record = team.record();
    let late = record.tries()[before..].iter();
    let late: Vec<_> = late
        .filter(|it| it.worker == "b" && it.n < settled)
        .collect();
    assert!(
        late.len() <= CONCURRENCY * BATCH,
        "more than its running batches: {late:?}"
    );
}

pub async fn an_output_file_has_each_partitions_results_once_after_kills(kind: Kind) {
    let settings = format!("{RETRY_FOR_EVER}\noutput.file = 'out'");
    let team = Team::new(kind, 2, &settings).await;
    let results_of = |key: &str| -> Vec<usize> {
        let lines = team.project.lines("out").into_iter();
        let results = lines.filter_map(|it| serde_json::from_str::<(String, usize)>(&it).ok());
        results.filter(|it| it.0 == key).map(|it| it.1).collect()
    };
    // One partition's position stays at its start while the other's passes the same offsets.
    let (failing, its_neighbour) = (&team.keys[0], &team.keys[2]);
    team.set("fail", failing);
    for name in ["a", "b"] {
        team.produce(20).await;
        let mut worker = team.start_doomed(name);
        let is_halfway = || results_of(its_neighbour).len() + 10 >= team.rounds();
        worker.until("more results", is_halfway).await;
        worker.stop(Signal::KILL).await;
    }
    team.unset("fail", failing);
    team.seal().await;
    team.start_job("c", "sealed").wait().await.exited(0);

    for key in &team.keys {
        assert_eq!(results_of(key), Vec::from_iter(0..team.rounds()), "{key}");
    }
    let lines = team.project.lines("out").len();
    assert_eq!(lines, team.keys.len() * team.rounds());
}
