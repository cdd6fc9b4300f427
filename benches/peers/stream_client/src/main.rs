//! RabbitMQ's own Rust client of the stream protocol, as a producer and as a peer.

use std::error::Error;
use std::{env, fs, process};

use futures_util::StreamExt;
use rabbitmq_stream_client::Environment;
use rabbitmq_stream_client::types::{Message, OffsetSpecification};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: stream_client PORT (fill STREAM FILE | drain STREAM UNITS)";
/// The most that `fill` sends before it waits for the broker.
const FLIGHT_UNITS: usize = 2000;
const FRAME_UNITS: usize = 1000;

#[tokio::main]
async fn main() -> Result {
    let words: Vec<_> = env::args().skip(1).collect();
    let [port, command, stream, argument] = &words[..] else {
        return Err(USAGE.into());
    };
    let broker = Environment::builder().host("127.0.0.1").port(port.parse()?);
    let broker = broker.build().await?;
    match command.as_str() {
        "fill" => fill(&broker, stream, &fs::read_to_string(argument)?).await,
        "drain" => drain(&broker, stream, argument.parse()?).await,
        _ => Err(USAGE.into()),
    }
}

/// Publishes each line.
async fn fill(broker: &Environment, stream: &str, text: &str) -> Result {
    let producer = broker.producer().batch_size(FRAME_UNITS);
    let producer = producer.build(stream).await?;
    let message = |line: &&str| Message::builder().body(*line).build();
    for flight in text.lines().collect::<Vec<_>>().chunks(FLIGHT_UNITS) {
        let sent = producer.batch_send_with_confirm(flight.iter().map(message).collect());
        if !sent.await?.iter().all(|status| status.confirmed()) {
            return Err("RabbitMQ refused a message".into());
        }
    }
    Ok(producer.close().await?)
}

/// Receives the first `units`, and prints how many bytes they had.
async fn drain(broker: &Environment, stream: &str, units: u64) -> Result {
    let consumer = broker.consumer().offset(OffsetSpecification::First);
    let mut consumer = consumer.build(stream).await?;
    let mut bytes = 0;
    for _ in 0..units {
        let delivery = consumer.next().await.ok_or("the consumer ended")??;
        bytes += delivery.message().data().map_or(0, <[u8]>::len);
    }
    println!("{bytes}");
    // Freeing what the client has read ahead is no part of its rate.
    process::exit(0)
}
