//! The built binary under faults, with a ledger that accounts for every unit.

pub mod crew;
mod faults;
mod ledger;
mod producer;
mod recovery;
mod schedule;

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

/// Makes a module of tests that call `$module::$case` on each of the named feeds.
macro_rules! on_feeds {
    ($module:ident::$case:ident: $($feed:ident),+) => {
        mod $case {
            use $crate::support::{Broker::*, Kind};

            $($crate::crash::on_feeds!(@$feed super::$module::$case);)+
        }
    };
    (@local $case:path) => {
        #[tokio::test]
        async fn local() {
            $case(Kind::Local).await;
        }
    };
    (@$feed:ident $case:path) => {
        #[tokio::test]
        #[ignore = "needs brokers: use tests/run"]
        async fn $feed() {
            $case($crate::crash::on_feeds!(kind $feed)).await;
        }
    };
    (kind amqp_stream) => { Kind::Stream(RabbitMq3) };
    (kind amqp_queue) => { Kind::Quorum(RabbitMq3) };
    (kind rabbitmq4_stream) => { Kind::Stream(RabbitMq4) };
    (kind rabbitmq4_queue) => { Kind::Quorum(RabbitMq4) };
    (kind local_beside_brokers) => { Kind::Local };
    (kind jetstream) => { Kind::JetStream };
    (kind sqs) => { Kind::Sqs };
}
pub(crate) use on_feeds;

on_feeds!(recovery::a_clean_stop_under_load_repeats_nothing_and_leaves_nothing_hidden:
    local, amqp_stream, amqp_queue, jetstream, sqs);
on_feeds!(recovery::a_silent_connection_is_given_up_within_45_seconds:
    amqp_stream, amqp_queue, jetstream, sqs);
on_feeds!(recovery::a_standby_takes_over_within_5_seconds_of_a_kill:
    local, amqp_stream, rabbitmq4_stream, amqp_queue);
