//! For feeds whose broker keeps time: leases that lapse, and delays.

use std::time::{Duration, Instant};

use feedmill::feed::Settlement;

use super::rig::Rig;
use crate::support::Kind;

pub async fn a_lease_lapses_unless_it_is_renewed(kind: Kind) {
    let mut rig = Rig::new(kind).await;
    rig.durable.lease = Duration::from_secs(4);
    rig.publish_bodies(&["kept", "neglected"]).await;
    let mut holder = rig.worker().await;
    assert_eq!(holder.limits.lease, Some(rig.durable.lease));
    let held = holder.expect(&["kept", "neglected"]).await;

    let (settler, kept) = (holder.settler.clone(), [held[0].receipt.clone()]);
    let renew = async {
        loop {
            assert_eq!(settler.renew(&kept).await.unwrap(), []);
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    let take_over = async {
        holder.stop().await;
        let mut other = rig.worker().await;
        let lapsed = other.expect(&["neglected"]).await;
        other.ack(&lapsed).await;
        rig.expect_nothing_for(&mut other).await;
    };
    tokio::select! {
        () = renew => {}
        () = take_over => {}
    }
}

pub async fn a_unit_given_back_with_a_delay_counts_and_waits_it_out(kind: Kind) {
    let rig = Rig::new(kind).await;
    rig.publish_bodies(&["later"]).await;
    let mut worker = rig.worker().await;
    let held = worker.expect(&["later"]).await;

    let given_back = Instant::now();
    worker
        .settle(Settlement::GiveBack(Duration::from_secs(2)), &held)
        .await;
    assert!(!rig.depth().await.is_empty());
    worker.expect(&["later"]).await;
    // Brokers round their deadlines.
    assert!(given_back.elapsed() > Duration::from_millis(1500));
}
