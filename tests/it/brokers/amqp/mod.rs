//! What is particular to RabbitMQ, on both versions.

/// Runs each `async fn(Broker)` against RabbitMQ 3.10 and 4.
macro_rules! on_both_versions {
    ($($test:ident),+ $(,)?) => {
        on_both_versions!(@ rabbitmq3, RabbitMq3, $($test),+);
        on_both_versions!(@ rabbitmq4, RabbitMq4, $($test),+);
    };
    (@ $module:ident, $broker:ident, $($test:ident),+) => {
        mod $module {
            $(
                #[test]
                #[ignore = "needs brokers: use tests/run"]
                fn $test() {
                    crate::support::block_on(super::$test(crate::support::Broker::$broker));
                }
            )+
        }
    };
}

mod connection;
mod content;
mod durable;
mod fixture;
mod jobs;
mod odd_messages;
mod own_broker;
mod prefetch;
mod queue;
mod raw;
mod relay;
mod settings;
mod stream;
mod super_stream;
