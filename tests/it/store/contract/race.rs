//! Workers that use one store at the same time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use feedmill::store::*;
use futures_util::future::join_all;

use crate::store::client::*;
use crate::support::within;

const KEYS: u64 = 4;
const UNITS: u64 = 60;

/// Each worker parks the same units, and all drain them. Each unit must come once, in its key's order.
pub async fn race(stores: &[Arc<dyn Store>]) {
    let handled = Mutex::new(BTreeMap::<Key, Vec<u64>>::new());
    let work = async |store| {
        let mut client = Client::new(store);
        let mut batches = (0..UNITS).step_by(6).map(|from| from..from + 6);
        let mut held: Vec<Claimed> = Vec::new();
        loop {
            let batch = batches.next().unwrap_or_default();
            let has_more = !batch.is_empty();
            let reply = client.change(|it| {
                it.appends = batch
                    .map(|n| append(&(n % KEYS).to_string(), [n]))
                    .collect();
                it.done = held
                    .iter()
                    .flat_map(|it| places(it.lane, &it.head))
                    .collect();
                it.releases = held.iter().map(|it| (it.lane, Wait::default())).collect();
                it.claim = Some(Claim {
                    which: Which::Due,
                    lanes: 1,
                    units: 3,
                });
            });
            let reply = reply.await;
            held = reply.claimed;
            for lane in &held {
                let mut handled = handled.lock().unwrap();
                let of_key = handled.entry(lane.key.clone().unwrap()).or_default();
                of_key.extend(offsets(&lane.head));
            }
            if !has_more && reply.counts.units == 0 {
                return;
            }
            tokio::task::yield_now().await;
        }
    };
    within("the workers", join_all(stores.iter().map(work))).await;

    let of_key = |k: u64| {
        (
            key(&k.to_string()),
            (k..UNITS).step_by(KEYS as usize).collect(),
        )
    };
    assert_eq!(
        handled.into_inner().unwrap(),
        (0..KEYS).map(of_key).collect()
    );
}

async fn workers_that_race_take_each_unit_once_and_in_order(store: Arc<dyn Store>) {
    race(&[store.clone(), store.clone(), store]).await;
}

on_stores!(workers_that_race_take_each_unit_once_and_in_order);
