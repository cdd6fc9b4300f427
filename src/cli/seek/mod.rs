//! `feedmill seek` and `feedmill forget`: move a durable in a log, or remove it.
//!
//! Each takes three steps, so that a crash between any two can repeat a unit and never lose one.
//! The tombstones go first, since they would make a worker drop what the log brings again.
//! Then the durable changes, and only then do the parked units go.
//! What `dedupe` has seen goes last too, so that a command that is refused leaves it alone.

pub(super) mod history;
mod removal;

use super::partitions::{Section, for_each};
use super::print::{count, print};
use super::run::before_discarding;
use super::stored::{Stored, and_removed};
use super::{Exit, Failure, Global};
use crate::config::{Config, Feeds, NAME, is_name};
use crate::feed::{Durable, Feed, FeedError, Start};
use crate::store::Removal;
use crate::unit::letter::Selection;
use history::{History, locate, parse_place};
use removal::Move;

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill seek load-orders first                 Handle it all again
  feedmill seek load-orders next                  Skip all that is in it now
  feedmill seek load-orders 41                    Go on from this offset
  feedmill seek load-orders '2026-01-05 10:00'    Go on from this time, in UTC
  feedmill seek load-orders '2h ago'              Handle those two hours again
  feedmill seek load-orders 41 --partition 3      Move one partition alone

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
    /// Move only this partition. An offset in a RabbitMQ super stream needs it
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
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
        let sections = Section::select(&feed, self.partition, [self.to])?;
        before_discarding(&config, &mut feeds, &pipeline.feed, &Selection::default()).await?;
        let stored = Stored::new(&config, &mut feeds, &*feed, std::slice::from_ref(durable));
        let wanted = Move {
            feed: &feed,
            durable,
            to: self.to,
            partition: self.partition,
        };
        let moved = seek(&config, wanted, &sections, &stored).await;
        feeds.close().await;
        print(moved?)?;
        Ok(Exit::Success)
    }
}

async fn seek(
    config: &Config,
    wanted: Move<'_>,
    sections: &[Section],
    stored: &Stored,
) -> Result<String, Failure> {
    let Move {
        feed, durable, to, ..
    } = wanted;
    // It cannot be read if, for one, the log was recreated.
    let before = match stored.units().await? {
        0 => None,
        _ => feed.depth(durable).await.ok(),
    };
    stored.remove(Removal::Nothing).await?;
    let target = match sections {
        [only] => only.clone(),
        _ => Section::whole(feed),
    };
    target.entries().seek(durable, to).await?;
    let place = match to {
        Start::First => "at the oldest entry".to_owned(),
        Start::Next => "after the newest entry".to_owned(),
        Start::Offset(offset) => format!("at offset {offset}"),
        Start::Time(_) | Start::Ago(_) => format!("at {to}"),
    };
    // The durable has moved, and may have moved past an entry that makes the log unreadable.
    let place = match sections {
        [only] => (correct_if_trimmed(config, only, durable, to)
            .await
            .ok()
            .flatten())
        .unwrap_or(place),
        _ => place + &in_each(config, sections, to).await,
    };
    let moved = format!(
        "the durable `{}` of {} is now {place}",
        durable.name,
        target.describe()
    );
    if let Err(error) = stored.clear_seen().await {
        return Err(Failure::failed(format!(
            "{moved}, but `dedupe` would still drop what it has seen, so run this again: {error}"
        )));
    }
    let rest = async {
        let which = match &before {
            Some(before) => wanted.removal(before, stored).await?,
            None => Removal::Nothing,
        };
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

/// What a section retains, if retention has passed this place in it.
async fn history_if_passed(
    config: &Config,
    section: &Section,
    to: Start,
) -> Result<Option<History>, FeedError> {
    if to == Start::Next {
        return Ok(None);
    }
    let history = History::read(config, section).await?;
    let is_passed = history.is_trimmed()
        && (to == Start::First || history.has_cut(to, locate(section, to).await?));
    Ok(is_passed.then_some(history))
}

/// If retention has passed the place that a durable was moved to, says where it really is.
async fn correct_if_trimmed(
    config: &Config,
    section: &Section,
    durable: &Durable,
    to: Start,
) -> Result<Option<String>, FeedError> {
    let Some(history) = history_if_passed(config, section, to).await? else {
        return Ok(None);
    };
    if matches!(to, Start::Offset(_)) {
        // A RabbitMQ stream would count the offsets in between as lost.
        let oldest = Start::Offset(history.offsets().start);
        section.entries().seek(durable, oldest).await?;
    }
    Ok(Some(format!(
        "where the log begins, since retention has removed its earlier entries: {}",
        history.beginning(section).await
    )))
}

/// The clause that ends the report of a move in several sections.
async fn in_each(config: &Config, sections: &[Section], to: Start) -> String {
    let histories = for_each(sections, |it| history_if_passed(config, it, to)).await;
    let all = format!(" in each of its {} partitions", sections.len());
    match histories.iter().flatten().flatten().count() {
        0 => all,
        passed => format!("{all}, but retention has removed the earlier entries of {passed}"),
    }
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
