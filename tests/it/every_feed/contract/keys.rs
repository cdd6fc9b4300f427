//! For feeds whose broker keeps each key in order.

use feedmill::Unit;

use super::rig::Rig;
use crate::support::Kind;

pub async fn a_key_is_withheld_while_one_of_its_units_is_out(kind: Kind) {
    let rig = Rig::new(kind).await;
    rig.publish(&[Unit::new("first").with_key("k")]).await;
    let mut worker = rig.worker().await;
    let held = worker.expect(&["first"]).await;

    rig.publish(&[Unit::new("second").with_key("k")]).await;
    rig.expect_nothing_for(&mut worker).await;
    worker.ack(&held).await;
    worker.expect(&["second"]).await;
}
