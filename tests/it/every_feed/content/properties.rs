//! Headers that stand for one broker's properties never make a unit packed.

use feedmill::Unit;

use super::{publish, read};
use crate::support::{Broker, Kind, Site};

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn one_that_the_broker_cannot_carry_is_left_out() {
    for kind in [Kind::JetStream, Kind::Sqs, Kind::Quorum(Broker::RabbitMq3)] {
        let site = Site::new(kind).await;
        // Packing would keep it, and no broker has a plain form for a float that is not a number.
        let unfit = feedmill::HeaderValue::Float(f64::NAN);
        let fitting = Unit::new("x").with_header("amqp-type", "order");
        publish(
            &site,
            &[fitting.clone().with_header("x-amzn-trace-id", unfit)],
        )
        .await;
        assert_eq!(read(&site).await[0].headers, fitting.headers, "{kind:?}");
    }
}
