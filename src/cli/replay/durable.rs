//! The durable that one replay reads through, and that goes with it.

use std::time::Duration;

use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::range::{Stretch, is_amqp_stream, refuse_if_cut};
use crate::cli::Failure;
use crate::cli::partitions::for_each;
use crate::cli::seek::history::History;
use crate::config::Config;
use crate::feed::{Checkpoint, Durable, Feed, Start};

/// A broker may take a moment to notice that the replay has stopped reading.
const REMOVAL: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(100);

pub struct ReplayDurable {
    durable: Durable,
    /// Holds a RabbitMQ stream's checkpoint, so that not even a crash leaves a stream in the broker.
    folder: Option<TempDir>,
}

impl ReplayDurable {
    /// Names a durable that reads as `original` does, in these stretches. The feed is not touched.
    pub fn new(
        config: &Config,
        feed: &dyn Feed,
        original: &Durable,
        stretches: &[Stretch],
    ) -> Result<Self, Failure> {
        let mut durable = original.for_replay(0);
        durable.start = match stretches {
            [only] if only.section.partition().is_none() => Start::Offset(only.offsets.start),
            // That is for the partitions with nothing to replay. `create` moves the others.
            _ => Start::Next,
        };
        let folder = is_amqp_stream(config, feed.name())
            .then(|| TempDir::with_prefix("feedmill-replay-"))
            .transpose()
            .map_err(|error| {
                Failure::failed(format!(
                    "cannot make a temporary folder for the replay's position: {error}; set TMPDIR"
                ))
            })?;
        if let Some(folder) = &folder {
            durable.checkpoint = Checkpoint::Local(folder.path().to_owned());
        }
        Ok(Self { durable, folder })
    }

    pub fn get(&self) -> &Durable {
        &self.durable
    }

    /// Creates it. From then on the feed reports what retention takes from it, so the
    /// log is read once more for what was taken just before.
    pub async fn create(
        &self,
        config: &Config,
        feed: &dyn Feed,
        stretches: &[Stretch],
    ) -> Result<(), Failure> {
        if self.durable.start == Start::Next {
            feed.seek(&self.durable, Start::Next).await?;
        }
        let placed = for_each(stretches, async |Stretch { section, offsets }: &Stretch| {
            let start = Start::Offset(offsets.start);
            section.entries().seek(&self.durable, start).await?;
            let history = History::read(config, section).await?;
            refuse_if_cut(&history, section, start, offsets.start).await
        });
        placed.await.map(drop)
    }

    pub async fn remove(self, feed: &dyn Feed, abort: &CancellationToken) {
        if self.folder.is_some() {
            return;
        }
        let mut cause = "the feed did not answer".to_owned();
        let forget = async {
            while let Err(error) = feed.forget(&self.durable).await {
                cause = error.to_string();
                sleep(RETRY).await;
            }
        };
        // Even after a second signal there is time for one try.
        let hurry = async {
            abort.cancelled().await;
            sleep(RETRY * 10).await;
        };
        let is_removed = tokio::select! {
            removed = timeout(REMOVAL, forget) => removed.is_ok(),
            () = hurry => false,
        };
        if !is_removed {
            let (feed, durable) = (feed.name(), &self.durable.name);
            tracing::warn!(
                event = "replay_durable_left",
                feed,
                durable,
                "the replay's durable may remain until it expires, and `feedmill forget {feed} {durable}` removes it sooner: {cause}"
            );
        }
    }
}
