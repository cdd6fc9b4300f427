//! `feedmill seal` and `feedmill unseal`: write or remove a feed's end marker.

use jiff::Timestamp;

use super::publish::{Producer, Target, marker, run_id};
use super::signals::Signals;
use super::{Exit, Failure, Global};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,
    /// The run that the marker names [default: a new id]
    #[arg(long, value_name = "ID", value_parser = run_id)]
    run: Option<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let mut marker = marker(self.run);
        marker.sealed = Some(Timestamp::now());
        let seal = async |producer: &Producer| producer.seal(&marker).await;
        with_producer(&self.target, global, seal).await
    }
}

pub(super) async fn unseal(target: Target, global: &Global) -> Result<Exit, Failure> {
    with_producer(&target, global, Producer::unseal).await?;
    let feed = target.feed;
    tracing::info!(event = "unsealed", feed, "removed the end marker");
    Ok(Exit::Success)
}

async fn with_producer(
    target: &Target,
    global: &Global,
    write: impl AsyncFnOnce(&Producer) -> Result<(), Failure>,
) -> Result<Exit, Failure> {
    let feed = target.feed(global)?;
    let producer = Producer::new(feed, target.unreachable_after, &Signals::install()?);
    let result = write(&producer).await;
    producer.close().await;
    result.map(|()| Exit::Success)
}
