//! `feedmill seek` and `feedmill forget`: move a durable in a log, or remove it.
//!
//! Each takes three steps, so that a crash between any two can repeat a unit and never lose one.
//! The tombstones go first, since they would make a worker drop what the log brings again.
//! Then the durable changes, and only then do the parked units go.
//! What `dedupe` has seen goes last too, so that a command that is refused leaves it alone.

pub(super) mod history;
mod removal;

use super::print::{count, print};
use super::run::before_discarding;
use super::stored::{Stored, and_removed};
use super::{Exit, Failure, Global};
use crate::config::{Config, Feeds, NAME, is_name};
use crate::feed::{Durable, Feed, FeedError, Start};
use crate::store::Removal;
use crate::unit::letter::Selection;
use history::{History, locate, parse_place};

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill seek load-orders first                 Handle it all again
  feedmill seek load-orders next                  Skip all that is in it now
  feedmill seek load-orders 41                    Go on from this offset
  feedmill seek load-orders '2026-01-05 10:00'    Go on from this time, in UTC
  feedmill seek load-orders '2h ago'              Handle those two hours again

Stop the pipeline's workers first.";

pub(super) const FORGET_EXAMPLES: &str = "\
Example:
  feedmill forget orders old-report  Stop keeping entries for that pipeline";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The pipeline whose durable to move
    pipeline: String,
    /// `first`, `next`, an offset, a date, a time, or '2h ago'
    #[arg(value_name = "POSITION", value_parser = parse_place)]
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
        let mut feeds = Feeds::new(&config);
        let feed = feeds.get(&pipeline.feed)?;
        require_log(&*feed)?;
        before_discarding(&config, &mut feeds, &pipeline.feed, &Selection::default()).await?;
        let stored = Stored::new(&config, &mut feeds, &*feed, std::slice::from_ref(durable));
        let moved = seek(&config, &*feed, durable, self.to, &stored).await;
        feeds.close().await;
        print(moved?)?;
        Ok(Exit::Success)
    }
}

async fn seek(
    config: &Config,
    feed: &dyn Feed,
    durable: &Durable,
    to: Start,
    stored: &Stored,
) -> Result<String, Failure> {
    let before = match stored.units().await? {
        0 => None,
        _ => feed.depth(durable).await.ok(),
    };
    stored.remove(Removal::Nothing).await?;
    feed.seek(durable, to).await?;
    // The durable has moved, and may have moved past an entry that makes the log unreadable.
    let trimmed = correct_if_trimmed(config, feed, durable, to).await;
    let place = match to {
        Start::First => "at the oldest entry".to_owned(),
        Start::Next => "after the newest entry".to_owned(),
        Start::Offset(offset) => format!("at offset {offset}"),
        Start::Time(_) | Start::Ago(_) => format!("at {to}"),
    };
    let place = trimmed.ok().flatten().unwrap_or(place);
    let moved = format!(
        "the durable `{}` of `{}` is now {place}",
        durable.name,
        feed.name()
    );
    if let Err(error) = stored.clear_seen().await {
        return Err(Failure::failed(format!(
            "{moved}, but `dedupe` would still drop what it has seen, so run this again: {error}"
        )));
    }
    let rest = async {
        let which = removal::after_seek(feed, durable, to, before, stored).await?;
        let removed = and_removed(stored.remove(which).await?);
        Ok::<_, Failure>(match stored.units().await? {
            0 => removed,
            kept => format!("{removed}; kept {}", count(kept, "parked unit")),
        })
    };
    match rest.await {
        Ok(rest) => Ok(moved + &rest),
        Err(Failure { message, .. }) => Err(Failure::failed(format!(
            "{moved}, but its parked units may remain, and would be handled too: {message}"
        ))),
    }
}

/// If retention has passed the place that a durable was moved to, says where it really is.
async fn correct_if_trimmed(
    config: &Config,
    feed: &dyn Feed,
    durable: &Durable,
    to: Start,
) -> Result<Option<String>, FeedError> {
    if to == Start::Next {
        return Ok(None);
    }
    let history = History::read(config, feed).await?;
    if !history.is_trimmed() {
        return Ok(None);
    }
    if to != Start::First && !history.has_cut(to, locate(feed, to).await?) {
        return Ok(None);
    }
    if matches!(to, Start::Offset(_)) {
        // A RabbitMQ stream would count the offsets in between as lost.
        let oldest = Start::Offset(history.offsets().start);
        feed.seek(durable, oldest).await?;
    }
    Ok(Some(format!(
        "where the log begins, since retention has removed its earlier entries: {}",
        history.beginning(feed).await
    )))
}

impl ForgetArgs {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let config = global.load()?;
        let mut feeds = Feeds::new(&config);
        let feed = feeds.get(&self.feed)?;
        require_log(&*feed)?;
        before_discarding(&config, &mut feeds, &self.feed, &Selection::default()).await?;
        let named = config
            .durables(&self.feed)
            .into_iter()
            .find(|it| it.name == self.durable);
        let mut durable = named.clone().unwrap_or_else(|| Durable::new(&self.durable));
        if self.local_checkpoint {
            durable.checkpoint = config.local_checkpoint();
        }
        let stored = Stored::new(&config, &mut feeds, &*feed, std::slice::from_ref(&durable));
        let forgotten = forget(&*feed, &durable, &stored).await;
        feeds.close().await;
        let forgotten = forgotten?;
        if named.is_some() {
            tracing::warn!(
                event = "durable_still_configured",
                feed = self.feed,
                "the config still names the durable `{}`, so it will be created again at its `start`",
                durable.name
            );
        }
        print(forgotten)?;
        Ok(Exit::Success)
    }
}

async fn forget(feed: &dyn Feed, durable: &Durable, stored: &Stored) -> Result<String, Failure> {
    stored.remove(Removal::Nothing).await?;
    feed.forget(durable).await?;
    let forgotten = format!(
        "`{}` no longer has the durable `{}`",
        feed.name(),
        durable.name
    );
    let rest = async {
        stored.clear_seen().await?;
        stored.remove(Removal::All).await
    };
    match rest.await {
        Ok(removed) => Ok(forgotten + &and_removed(removed)),
        Err(error) => Err(Failure::failed(format!(
            "{forgotten}, but its records in the store remain, so run this again: {error}"
        ))),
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
