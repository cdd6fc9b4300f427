//! The feed matrix: every kind of feed, and the sets that a case can ask for.

/// Makes a module for each `async fn(Kind)`, with a test for each of the feeds and sets named.
macro_rules! on_feeds {
    ($($feeds:tt $module:ident: $($case:ident),+;)+) => {
        $($(mod $case {
            $crate::support::feed_tests!($feeds super::$module::$case);
        })+)+
    };
}

macro_rules! feed_tests {
    ([$($feeds:ident),+] $case:path) => { $($crate::support::feed_tests!($feeds $case);)+ };

    // Every feed that the binary can be configured with.
    (all $case:path) => { $crate::support::feed_tests!([local, brokers] $case); };
    (brokers $case:path) => { $crate::support::feed_tests!([streams, queues, nats, aws] $case); };
    (streams $case:path) => { $crate::support::feed_tests!([rabbitmq3_stream, rabbitmq4_stream] $case); };
    // No other set has these: only their reader differs from that of `streams`.
    (native_streams $case:path) => { $crate::support::feed_tests!([rabbitmq3_native, rabbitmq4_native] $case); };
    // Each kind of log that can have partitions, for a case that makes its own `Site::partitioned`.
    (partitioned $case:path) => { $crate::support::feed_tests!([streams, nats] $case); };
    (queues $case:path) => { $crate::support::feed_tests!([rabbitmq3_classic, rabbitmq3_quorum, rabbitmq4_classic, rabbitmq4_quorum] $case); };
    (nats $case:path) => { $crate::support::feed_tests!([jetstream, jetstream_current] $case); };
    (aws $case:path) => { $crate::support::feed_tests!([sqs, sqs_fifo] $case); };
    // One for each of the four brokers' feeds in `src`, for a case that no server version changes.
    (each_client $case:path) => { $crate::support::feed_tests!([rabbitmq3_stream, rabbitmq3_quorum, jetstream_current, sqs] $case); };
    // For a case that tests only the engine: one feed with leases, and one without.
    (engine $case:path) => { $crate::support::feed_tests!([local, rabbitmq3_classic] $case); };

    (local $case:path) => { $crate::support::feed_test!(#[cfg(test)] local, Local, $case); };
    (memory $case:path) => { $crate::support::feed_test!(#[cfg(test)] memory, Memory, $case); };
    (local_beside_brokers $case:path) => { $crate::support::feed_test!(local, Local, $case); };
    (rabbitmq3_stream $case:path) => { $crate::support::feed_test!(rabbitmq3_stream, Stream(RabbitMq3), $case); };
    (rabbitmq3_native $case:path) => { $crate::support::feed_test!(rabbitmq3_native, NativeStream(RabbitMq3), $case); };
    (rabbitmq3_classic $case:path) => { $crate::support::feed_test!(rabbitmq3_classic, Classic(RabbitMq3), $case); };
    (rabbitmq3_quorum $case:path) => { $crate::support::feed_test!(rabbitmq3_quorum, Quorum(RabbitMq3), $case); };
    (rabbitmq4_stream $case:path) => { $crate::support::feed_test!(rabbitmq4_stream, Stream(RabbitMq4), $case); };
    (rabbitmq4_native $case:path) => { $crate::support::feed_test!(rabbitmq4_native, NativeStream(RabbitMq4), $case); };
    (rabbitmq4_classic $case:path) => { $crate::support::feed_test!(rabbitmq4_classic, Classic(RabbitMq4), $case); };
    (rabbitmq4_quorum $case:path) => { $crate::support::feed_test!(rabbitmq4_quorum, Quorum(RabbitMq4), $case); };
    (jetstream $case:path) => { $crate::support::feed_test!(jetstream, JetStream, $case); };
    (jetstream_current $case:path) => { $crate::support::feed_test!(jetstream_current, CurrentJetStream, $case); };
    (sqs $case:path) => { $crate::support::feed_test!(sqs, Sqs, $case); };
    (sqs_fifo $case:path) => { $crate::support::feed_test!(sqs_fifo, Fifo, $case); };
}

macro_rules! feed_test {
    (#[$attribute:meta] $name:ident, $kind:ident $(($broker:ident))?, $case:path) => {
        #[test]
        #[$attribute]
        fn $name() {
            $crate::support::block_on($case($crate::support::Kind::$kind $(($crate::support::Broker::$broker))?));
        }
    };
    ($($test:tt)+) => {
        $crate::support::feed_test!(#[ignore = "needs brokers: use tests/run"] $($test)+);
    };
}

/// Does what `#[tokio::test]` does, but is compiled once for a case and not for each of its feeds.
pub fn block_on(case: impl Future<Output = ()>) {
    let case: std::pin::Pin<&mut dyn Future<Output = ()>> = std::pin::pin!(case);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap().block_on(case);
}

pub(crate) use {feed_test, feed_tests, on_feeds};
