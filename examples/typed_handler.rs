//! Bills each order in a feed, then prints the verdict.

use feedmill::{CancellationToken, Pipeline, handler, memory::MemoryStream, pipeline::Until};

#[derive(serde::Deserialize)]
struct Order {
    customer: String,
    cents: u64,
}

#[tokio::main]
async fn main() {
    let orders = MemoryStream::new(); // Or a feed on RabbitMQ, JetStream, SQS or the disk.
    orders.publish(r#"{"customer": "Ada", "cents": 4250}"#);

    let bill = handler::each_json(async |o: Order| println!("{} owes {}", o.customer, o.cents));
    let job = Pipeline::new("bill", std::sync::Arc::new(orders), bill).until(Until::Empty);
    println!("{:?}", job.run(CancellationToken::new()).await.outcome);
}
