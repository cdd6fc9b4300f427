//! `feedmill seek` and `feedmill forget`: move a durable in a log, or remove it.

use super::print::print;
use super::{Exit, Failure, Global};
use crate::config::{Feeds, NAME, START, is_name, parse_start};
use crate::feed::{Durable, Feed, Start};

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill seek load-orders first                 Handle it all again
  feedmill seek load-orders next                  Skip all that is in it now
  feedmill seek load-orders 41                    Go on from this offset
  feedmill seek load-orders 2026-01-05T10:00:00Z  Go on from this time

Stop the pipeline's workers first.";

pub(super) const FORGET_EXAMPLES: &str = "\
Example:
  feedmill forget orders old-report  Stop keeping entries for that pipeline";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The pipeline whose durable to move
    pipeline: String,
    /// `first`, `next`, an offset or an RFC 3339 time
    #[arg(value_name = "POSITION", value_parser = |text: &str| parse_start(text).ok_or(format!("expected {START}")))]
    to: Start,
}

#[derive(clap::Args)]
pub(super) struct ForgetArgs {
    /// The log that has the durable
    feed: String,
    /// The durable's name, which by default is its pipeline's. It need not be in the config
    #[arg(value_parser = |name: &str| is_name(name).then(|| name.to_owned()).ok_or(format!("expected {NAME}")))]
    durable: String,
    /// The durable had `checkpoint = "local"`, and is no longer in the config
    #[arg(long)]
    local_checkpoint: bool,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let config = global.load()?;
        let pipeline = config.pipeline_config(&self.pipeline)?;
        let durable = &pipeline.settings.durable;
        let feed = Feeds::new(&config).get(&pipeline.feed)?;
        require_log(&*feed)?;
        let moved = feed.seek(durable, self.to).await;
        feed.close().await;
        moved?;
        let place = match self.to {
            Start::First => "at the oldest entry".to_owned(),
            Start::Next => "after the newest entry".to_owned(),
            Start::Offset(offset) => format!("at offset {offset}"),
            Start::Time(time) => format!("at {time}"),
        };
        print(format_args!(
            "the durable `{}` of `{}` is now {place}",
            durable.name, pipeline.feed
        ))?;
        Ok(Exit::Success)
    }
}

impl ForgetArgs {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let config = global.load()?;
        let feed = Feeds::new(&config).get(&self.feed)?;
        require_log(&*feed)?;
        let named = config
            .durables(&self.feed)
            .into_iter()
            .find(|it| it.name == self.durable);
        let mut durable = named.clone().unwrap_or_else(|| Durable::new(&self.durable));
        if self.local_checkpoint {
            durable.checkpoint = config.local_checkpoint();
        }
        let removed = feed.forget(&durable).await;
        feed.close().await;
        removed?;
        if named.is_some() {
            tracing::warn!(
                event = "durable_still_configured",
                feed = self.feed,
                "the config still names the durable `{}`, so it will be created again at its `start`",
                durable.name
            );
        }
        print(format_args!(
            "`{}` no longer has the durable `{}`",
            self.feed, durable.name
        ))?;
        Ok(Exit::Success)
    }
}

fn require_log(feed: &dyn Feed) -> Result<(), Failure> {
    if feed.terms().log {
        return Ok(());
    }
    Err(Failure::usage(format!(
        "the feed `{}` is a queue, and only a log has durables",
        feed.name()
    )))
}
