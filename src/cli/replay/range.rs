//! The two ends of a replay, from what was typed to offsets.

use std::ops::Range;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};

use crate::cli::Failure;
use crate::cli::partitions::Section;
use crate::cli::seek::history::{History, locate, parse_place};
use crate::config::Config;
use crate::feed::Start;

const TICK: SignedDuration = SignedDuration::from_nanos(1);

pub fn parse_from(text: &str) -> Result<Start, String> {
    match parse_place(text)? {
        Start::Next => Err("nothing has been published from `next` on".into()),
        place => Ok(place),
    }
}

/// Both ends are included, so a date alone stands for the last moment of that day.
pub fn parse_to(text: &str) -> Result<Start, String> {
    let is_date = text.parse::<Date>().is_ok_and(|it| it.to_string() == text);
    Ok(match parse_place(text)? {
        Start::Time(time) if is_date => {
            Start::Time(later(time, SignedDuration::from_hours(24) - TICK))
        }
        place => place,
    })
}

fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// The offsets to replay in one section. There may be none.
pub struct Stretch {
    pub section: Section,
    pub offsets: Range<u64>,
}

#[derive(Clone, Copy)]
pub struct Ends {
    from: Start,
    to: Start,
}

impl Ends {
    pub fn new(from: Start, to: Option<Start>) -> Result<Self, Failure> {
        let to = to.unwrap_or(Start::Next);
        let is_reversed = match (from, to) {
            (Start::Offset(from), Start::Offset(to)) => from > to,
            (Start::Time(from), Start::Time(to)) => from > to,
            _ => false,
        };
        if is_reversed {
            return Err(Failure::usage(format!(
                "`--from` ({from}) is after `--to` ({to})"
            )));
        }
        Ok(Self { from, to })
    }

    pub fn places(self) -> [Start; 2] {
        [self.from, self.to]
    }

    /// What to replay of one section.
    pub async fn resolve(self, config: &Config, section: Section) -> Result<Stretch, Failure> {
        let first = locate(&section, self.from).await?;
        let history = History::read(config, &section).await?;
        refuse_if_cut(&history, &section, self.from, first).await?;
        let retained = history.offsets();
        let first = first.max(retained.start);
        let end = match self.to {
            Start::First => retained.start + 1,
            Start::Offset(offset) => offset.saturating_add(1),
            Start::Time(time) => {
                // A RabbitMQ stream finds only whole seconds.
                let step = match is_amqp_stream(config, section.feed_name()) {
                    true => SignedDuration::from_secs(1),
                    false => TICK,
                };
                locate(&section, Start::Time(later(time, step))).await?
            }
            Start::Next | Start::Ago(_) => retained.end,
        };
        let offsets = first..end.min(retained.end);
        Ok(Stretch { section, offsets })
    }
}

/// `offset` is where `from` lies.
pub async fn refuse_if_cut(
    history: &History,
    section: &Section,
    from: Start,
    offset: u64,
) -> Result<(), Failure> {
    if !history.has_cut(from, offset) {
        return Ok(());
    }
    let has_removed = match from {
        Start::Time(_) if !history.offsets().is_empty() => "may have removed",
        _ => "has removed",
    };
    let advice = match history.offsets().is_empty() {
        true => "to replay a log, its `keep` or its broker must retain what is settled",
        false => "`--from first` replays what is left",
    };
    Err(Failure::usage(format!(
        "retention {has_removed} entries of this range from {}: {}; {advice}",
        section.describe(),
        history.beginning(section).await
    )))
}

pub fn is_amqp_stream(config: &Config, feed: &str) -> bool {
    let feed = config.feeds.get(feed);
    feed.is_some_and(|feed| feed.kind() == "amqp-stream")
}
