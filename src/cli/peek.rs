//! `feedmill peek`: prints units and settles none.

use std::io::{self, BufWriter, Write};

use super::partitions::{Section, for_each};
use super::print::write_unit;
use super::redrive::Select;
use super::seek::history::{History, locate, parse_place, probe};
use super::{Exit, Failure, Global};
use crate::Unit;
use crate::config::{Config, Feeds};
use crate::feed::{Durable, FeedError, Start};
use crate::unit::letter::Selection;

const DEFAULT_LIMIT: u64 = 10;

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill peek orders -n 3
  feedmill peek orders --pipeline load-orders   What it has yet to settle
  feedmill peek orders --from '2h ago'          From there on, in a log
  feedmill peek orders --partition 3            One partition alone
  feedmill peek orders-dead --reason timeout    Those that died of this
  feedmill peek orders-dead --all > dead.jsonl  For `publish --format jsonl`";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The feed to look into
    feed: String,
    /// Print at most this many units [default: 10]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Print every unit
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// In a log, leave out what this pipeline has settled
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
    /// In a log, begin here: an offset, a date, a time, or '2h ago'
    #[arg(long, value_name = "POSITION", value_parser = parse_place)]
    from: Option<Start>,
    /// Look only into this partition. An offset in a RabbitMQ super stream needs it
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    #[command(flatten)]
    select: Select,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let config = global.load()?;
        let feed = Feeds::new(&config).get(&self.feed)?;
        let durable = match &self.pipeline {
            Some(name) => {
                let pipeline = config.pipeline_config(name)?;
                if pipeline.feed != self.feed {
                    let message = format!(
                        "the pipeline `{name}` reads `{}`, not `{}`",
                        pipeline.feed, self.feed
                    );
                    return Err(Failure::usage(message));
                }
                Some(pipeline.settings.durable.clone())
            }
            // A dead-letter log may retain letters that are no longer dead.
            None => config
                .owner_of_dead_letters(&self.feed)
                .map(|_| Durable::new(Durable::REDRIVE)),
        };
        if self.from.is_some() && !feed.terms().log {
            return Err(Failure::usage(format!(
                "the feed `{}` is a queue, and only a log has a position for `--from`",
                self.feed
            )));
        }
        let sections = match (self.partition, self.from) {
            (None, None) => vec![Section::whole(&feed)],
            _ => Section::select(&feed, self.partition, self.from)?,
        };
        let firsts = for_each(&sections, async |section| match self.from {
            Some(from) => first_offset(&config, section, from).await.map(Some),
            None => Ok(None),
        });
        let firsts = firsts.await?;
        if feed.terms().peek_delivers {
            tracing::warn!(
                event = "peek_counts_as_delivery",
                feed = self.feed,
                "this broker counts a peek as a delivery, toward any limit that it has on deliveries"
            );
        }

        let limit = if self.all {
            u64::MAX
        } else {
            self.limit.unwrap_or(DEFAULT_LIMIT)
        };
        let selection = Selection::from(self.select);
        let mut out = BufWriter::new(io::stdout());
        let (mut shown, mut written) = (0, Ok(()));
        let mut peeked = Ok(());
        for (section, first) in sections.iter().zip(firsts) {
            let mut visit = |mut unit: Unit| {
                unit.partition = unit.partition.or(section.partition());
                if unit.offset >= first && selection.matches(&unit) {
                    written = write_unit(&mut out, &unit);
                    shown += 1;
                }
                written.is_ok() && shown < limit
            };
            let durable = durable.clone().or(first.map(|it| probe(Start::Offset(it))));
            peeked = section.entries().peek(durable.as_ref(), &mut visit).await;
            if peeked.is_err() || written.is_err() || shown == limit {
                break;
            }
        }
        let written = written.and_then(|()| out.flush());
        feed.close().await;
        peeked?;
        written.map_err(Failure::stdout)?;
        if self.limit.is_none() && shown == limit {
            tracing::info!(
                event = "peek_limit_reached",
                feed = self.feed,
                "stopped after {limit} units; `-n N` or `--all` shows more"
            );
        }
        Ok(Exit::Success)
    }
}

/// Where `--from` lies, within what the log retains.
async fn first_offset(config: &Config, section: &Section, from: Start) -> Result<u64, FeedError> {
    let offset = locate(section, from).await?;
    let history = History::read(config, section).await?;
    if history.has_cut(from, offset) {
        let beginning = history.beginning(section).await;
        tracing::warn!(
            event = "history_trimmed",
            feed = section.feed_name(),
            partition = section.partition(),
            "the log does not reach back that far: {beginning}"
        );
    }
    let retained = history.offsets();
    Ok(offset.clamp(retained.start, retained.end))
}
