//! Workers that join and leave cleanly.

use serde_json::Value;

use super::team::Team;
use crate::support::{Broker, Kind, Process, Signal, eventually, until};

pub const RETRY_FOR_EVER: &str = "retry = { attempts = 1000, backoff = '1s', max_backoff = '1s' }";

async fn stop(worker: Process) {
    worker.stop(Signal::TERM).await.exited(0);
}

pub async fn joins_leaves_and_a_rolling_restart_under_load_repeat_nothing_and_keep_order(
    kind: Kind,
) {
    let team = Team::new(kind, 4, "").await;
    let join = async |name: &str, shares: &[usize]| {
        let mut worker = team.start(name);
        let has_worked = || team.record().tries().iter().any(|it| it.worker == name);
        worker
            .until("the new worker's first unit", has_worked)
            .await;
        team.wait_for_shares(shares).await;
        worker
    };
    let rollout = async {
        let a = join("a", &[4]).await;
        let b = join("b", &[2, 2]).await;
        // One is replaced after its successor has started, and the other before.
        let c = join("c", &[1, 1, 2]).await;
        stop(a).await;
        stop(b).await;
        [c, join("d", &[2, 2]).await]
    };
    let workers = team.under_load(rollout).await;
    team.wait_for(&team.keys).await;
    for worker in workers {
        stop(worker).await;
    }
    team.assert_once_and_in_order();
}

pub async fn a_handover_behind_a_waiting_retry_repeats_nothing(kind: Kind) {
    let team = Team::new(kind, 2, RETRY_FOR_EVER).await;
    // The first entry of each partition fails, so no position can move.
    let (failing, healthy) = team.keys.split_at(2);
    failing.iter().for_each(|key| team.set("fail", key));
    team.produce(10).await;
    let a = team.start("a");
    team.wait_for(healthy).await;

    let b = team.start("b");
    team.wait_for_shares(&[1, 1]).await;
    team.produce(10).await;
    team.wait_for(healthy).await;
    stop(a).await;

    failing.iter().for_each(|key| team.unset("fail", key));
    team.produce(1).await;
    team.wait_for(&team.keys).await;
    stop(b).await;
    team.assert_once_and_in_order();
}

pub async fn a_parked_key_keeps_its_order_and_attempts_across_a_handover(kind: Kind) {
    let settings = format!(
        "retry.schedule = ['1h', '1h', '1h']
        [store]\nkind = 'postgres'\nurl = '{}'",
        Broker::Postgres.url()
    );
    let team = Team::new(kind, 2, &settings).await;
    let parked = async |flag| team.project.run(&["parked", "work", flag]).await.exited(0);
    let key = &team.keys[1];
    let tries = || -> Vec<(String, u32)> {
        let record = team.record();
        let first = (record.tries().iter()).filter(|it| it.key == *key && it.n == 0);
        first.map(|it| (it.worker.clone(), it.attempt)).collect()
    };
    let all_of_it_is_parked = async || {
        let listed: Value = serde_json::from_str(&parked("--json").await.stdout).unwrap();
        (listed["units"] == team.rounds()).then_some(())
    };
    team.set("fail", key);
    team.produce(3).await;
    let a = team.start("a");
    eventually("the key to be parked", all_of_it_is_parked).await;

    let b = team.start("b");
    team.wait_for_shares(&[1, 1]).await;
    stop(a).await;
    team.produce(3).await;
    eventually("its later units to be parked", all_of_it_is_parked).await;
    team.unset("fail", key);
    parked("--retry").await;
    until("the second try", || tries().len() > 1).await;
    assert_eq!(tries(), [("a".into(), 1), ("b".into(), 2)]);

    team.produce(3).await;
    team.wait_for(&team.keys).await;
    stop(b).await;
    team.assert_once_and_in_order();
}
