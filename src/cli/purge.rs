//! `feedmill purge`: discards what waits in a feed, or some of its dead letters.

use std::sync::Arc;

use super::print::{count, print};
use super::redrive::{Select, with_spinner};
use super::run::before_discarding;
use super::signals::Signals;
use super::stored::{Stored, and_removed};
use super::{Exit, Failure, Global};
use crate::config::{Config, Feeds};
use crate::feed::{Durable, Feed};
use crate::pipeline::{Outcome, Purge};
use crate::store::Removal;
use crate::unit::letter::Selection;

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill purge orders --yes
  feedmill purge orders-dead --id orders:41 --yes
  feedmill purge orders-dead --reason 'no such customer' --yes

`feedmill peek` takes the same `--id` and `--reason`, and shows what would go.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The feed to discard from
    feed: String,
    /// Confirm that the units are to be lost for good
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    select: Select,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let config = global.load()?;
        let name = &self.feed;
        let mut feeds = Feeds::new(&config);
        let feed = feeds.get(name)?;
        if !self.yes {
            let what = if self.select.picks_all() {
                "all that waits in"
            } else {
                "the selected dead letters of"
            };
            return Err(Failure::usage(format!(
                "this discards {what} `{name}` for good; add `--yes` to go ahead"
            )));
        }
        let picks_all = self.select.picks_all();
        let selection = Selection::from(self.select);
        // A selection is refused below unless the feed holds dead letters.
        if picks_all || config.owner_of_dead_letters(name).is_some() {
            before_discarding(&config, &mut feeds, name, &selection).await?;
        }
        let purged = if picks_all {
            purge_all(&config, &mut feeds, &*feed).await
        } else {
            let purged = purge_selected(&config, &feed, selection).await;
            purged.map(|units| report(name, Some(units)))
        };
        feeds.close().await;
        print(purged?)?;
        Ok(Exit::Success)
    }
}

fn report(feed: &str, units: Option<u64>) -> String {
    let what = units.map_or("all that was waiting".to_owned(), |units| {
        count(units, "unit")
    });
    format!("purged {what} from `{feed}`")
}

/// The feed goes first, since a worker may be moving units from there to the store.
async fn purge_all(config: &Config, feeds: &mut Feeds, feed: &dyn Feed) -> Result<String, Failure> {
    let durables = config.durables(feed.name());
    let stored = Stored::new(config, feeds, feed, &durables);
    // A store that is down should stop the command before it has done half.
    stored.units().await?;
    let purged = report(feed.name(), feed.purge(&durables).await?);
    match stored.remove(Removal::All).await {
        Ok(removed) => Ok(purged + &and_removed(removed)),
        Err(error) => Err(Failure::failed(format!(
            "{purged}, but not its parked units, so run this again: {error}"
        ))),
    }
}

async fn purge_selected(
    config: &Config,
    feed: &Arc<dyn Feed>,
    selection: Selection,
) -> Result<u64, Failure> {
    let Some(owner) = config.owner_of_dead_letters(feed.name()) else {
        return Err(Failure::usage(format!(
            "`--id` and `--reason` select dead letters, and no pipeline sends its own to `{}`",
            feed.name()
        )));
    };
    let mut end = owner.settings.end.clone();
    end.stall_after = None;
    let purge = Purge {
        name: owner.name.as_str().into(),
        letters: Arc::clone(feed),
        selection,
        end,
        monitor: Arc::default(),
    };
    let monitor = Arc::clone(&purge.monitor);
    let letters = feed.depth(&Durable::new(Durable::REDRIVE)).await?.total();
    let Signals { stop, abort } = Signals::install()?;
    let report = with_spinner(&owner.name, &monitor, &stop, purge.run(stop.clone(), abort)).await;
    let seen = monitor.status.borrow().totals.received;
    let cause = match report.outcome {
        // The letters passed over are held, and a broker may let no more out behind them.
        Outcome::Stalled if seen < letters => {
            format!("only {seen} of about {letters} dead letters could be read")
        }
        // Here Stalled says only that the letters which were not selected remain.
        Outcome::Completed | Outcome::Stalled => return Ok(report.handled),
        Outcome::Stopped => "stopped".to_owned(),
        Outcome::Failed => report.error.unwrap_or("failed".to_owned()),
    };
    let message = format!("{cause}, after purging {}", count(report.handled, "unit"));
    Err(Failure::new(report.outcome.into(), message))
}
