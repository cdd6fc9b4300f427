//! The feeds that go through a schedule of faults. `tests/soak` runs these with a long one.

use futures_util::future::OptionFuture;

use super::server::Server;
use super::trial::{Store, Trial, is_soak};
use crate::support::{Broker, Kind};

mod no_unit_is_lost_and_no_completed_is_false {
    use super::*;

    #[tokio::test]
    async fn local() {
        Trial::on(Kind::Local, None).run().await;
    }

    /// moto forgets its queues, so it is not killed.
    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn sqs() {
        Trial::on(Kind::Sqs, None).run().await;
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn own_broker_jetstream() {
        let server = Server::start(Broker::Nats).await;
        Trial::on(Kind::JetStream, Some(&server)).run().await;
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn own_broker_jetstream_current() {
        let server = Server::start(Broker::NatsCurrent).await;
        Trial::on(Kind::CurrentJetStream, Some(&server)).run().await;
    }

    /// A RabbitMQ is dear to start, so these two share one, and suffer each other's kills too.
    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn own_broker_amqp_stream_and_queue() {
        let server = Server::start(Broker::RabbitMq3).await;
        tokio::join!(
            Trial::on(Kind::Stream(Broker::RabbitMq3), Some(&server)).run(),
            Trial::on(Kind::Quorum(Broker::RabbitMq3), Some(&server)).run(),
        );
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn rabbitmq4_stream_with_a_local_checkpoint_and_queue() {
        let stream = Trial::on(Kind::Stream(Broker::RabbitMq4), None).with_local_checkpoint();
        let queue = Trial::on(Kind::Quorum(Broker::RabbitMq4), None);
        tokio::join!(stream.run(), queue.run());
    }
}

mod no_key_is_overtaken_either {
    use super::*;

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn own_broker_partitioned_jetstream() {
        let run = async |kind, broker, store| {
            let server = Server::start(broker).await;
            let trial = Trial::on(kind, Some(&server)).partitioned();
            trial.in_order(store).run().await;
        };
        let oldest = is_soak().then(|| run(Kind::JetStream, Broker::Nats, Store::Sqlite));
        tokio::join!(
            run(Kind::CurrentJetStream, Broker::NatsCurrent, Store::Postgres),
            OptionFuture::from(oldest),
        );
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn super_stream_with_its_own_broker_in_the_soak() {
        let broker = Broker::RabbitMq3;
        let server = OptionFuture::from(is_soak().then(|| Server::start(broker))).await;
        let trial = |kind, store| {
            Trial::on(kind, server.as_ref())
                .partitioned()
                .in_order(store)
        };
        tokio::join!(
            trial(Kind::Stream(broker), Store::Postgres).run(),
            trial(Kind::NativeStream(broker), Store::Sqlite).run_in_soak(),
        );
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn rabbitmq4_stream_protocol() {
        let trial = || Trial::on(Kind::NativeStream(Broker::RabbitMq4), None);
        tokio::join!(
            trial().partitioned().in_order(Store::Sqlite).run(),
            trial().in_order(Store::Postgres).run_in_soak(),
        );
    }
}
