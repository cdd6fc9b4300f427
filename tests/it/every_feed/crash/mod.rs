//! The built binary under faults, with a ledger that accounts for every unit.

pub mod crew;
mod faults;
mod ledger;
mod producer;
mod recovery;
mod schedule;
mod server;
mod trial;

use std::error::Error;
use std::time::{Duration, Instant};

/// A wait may span a broker's restart and its heartbeats, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(50);

/// Makes a call until it succeeds, since its broker may be down.
async fn patiently(what: &str, mut call: impl AsyncFnMut() -> Result<(), Box<dyn Error>>) {
    let deadline = Instant::now() + PATIENCE;
    while let Err(error) = call().await {
        assert!(
            Instant::now() < deadline,
            "gave up waiting for {what}: {error}"
        );
        tokio::time::sleep(10 * POLL).await;
    }
}

crate::support::on_feeds! {
    [local, jetstream, each_client] recovery:
        a_clean_stop_under_load_repeats_nothing_and_leaves_nothing_hidden;
    [jetstream, each_client] recovery: a_silent_connection_is_given_up_within_45_seconds;
    [local, streams, rabbitmq3_quorum] recovery: a_killed_workers_units_do_not_wait_for_a_lease;
}
