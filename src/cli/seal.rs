//! `feedmill seal` and `feedmill unseal`: write or remove a feed's end marker.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::publish::Producer;
use super::signals::Signals;
use super::{Exit, Failure, Global};
use crate::config::Feeds;
use crate::feed::{Feed, Marker};

/// The feed that a producer's command writes to.
#[derive(clap::Args)]
pub(super) struct Target {
    /// A name under [feeds]
    pub feed: String,
    /// Fail when the broker cannot be reached for this long
    #[arg(long, value_name = "D", default_value = "2m", value_parser = humantime::parse_duration, display_order = 99)]
    pub unreachable_after: Duration,
}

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
        let marker = marker(self.run);
        self.target
            .with(global, async |producer| producer.seal(&marker).await)
            .await
    }
}

impl Target {
    pub fn feed(&self, global: &Global) -> Result<Arc<dyn Feed>, Failure> {
        Ok(Feeds::new(&global.load()?).get(&self.feed)?)
    }

    pub async fn unseal(self, global: &Global) -> Result<Exit, Failure> {
        self.with(global, Producer::unseal).await?;
        tracing::info!(
            event = "unsealed",
            feed = self.feed,
            "removed the end marker"
        );
        Ok(Exit::Success)
    }

    async fn with(
        &self,
        global: &Global,
        write: impl AsyncFnOnce(&Producer) -> Result<(), Failure>,
    ) -> Result<Exit, Failure> {
        let feed = self.feed(global)?;
        let producer = Producer::new(feed, self.unreachable_after, &Signals::install()?);
        let result = write(&producer).await;
        producer.close().await;
        result.map(|()| Exit::Success)
    }
}

/// The marker of this run, or of a new one.
pub(super) fn marker(run: Option<String>) -> Marker {
    Marker::new(run.unwrap_or_else(|| {
        format!(
            "{}-{:06x}",
            Timestamp::now().strftime("%Y%m%dT%H%M%SZ"),
            fastrand::u32(..1 << 24)
        )
    }))
}

/// Accepts what every feed's marker can hold, so that no run fails at its very end for its name.
pub(super) fn run_id(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.:/=+-@".contains(c);
    if (1..=128).contains(&text.len()) && text.chars().all(allowed) {
        Ok(text.into())
    } else {
        Err("a run's id is 1 to 128 letters, digits and any of _.:/=+-@")
    }
}
