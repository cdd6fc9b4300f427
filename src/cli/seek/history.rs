//! Where a place lies in a log, and whether retention has passed it. `seek`, `peek` and `replay` ask.

use std::ops::Range;

use jiff::Timestamp;

use crate::cli::partitions::Section;
use crate::config::{Config, START, parse_start};
use crate::feed::start::before;
use crate::feed::{Durable, Feed, FeedError, Start};
use crate::unit::Unit;

/// Reads a place from the command line. A relative time is fixed now, so that it does not drift.
pub fn parse_place(text: &str) -> Result<Start, String> {
    match parse_start(text) {
        Some(Start::Ago(age)) => Ok(Start::Time(before(Timestamp::now(), age))),
        Some(place) => Ok(place),
        None => Err(format!("expected {START}")),
    }
}

/// A durable that does not exist, so that a feed counts and peeks from its start.
pub fn probe(start: Start) -> Durable {
    let mut durable = Durable::new(format!("feedmill-probe-{:08x}", fastrand::u32(..)));
    durable.start = start;
    durable
}

/// The offset at which a durable would begin if it started at `place`.
pub async fn locate(section: &Section, place: Start) -> Result<u64, FeedError> {
    let feed = section.numbering();
    Ok(match place {
        Start::Offset(offset) => offset,
        _ => feed.depth(&probe(place)).await?.position.unwrap_or(0),
    })
}

/// The next entry of this durable, or with none the oldest of the log.
pub async fn first_entry(
    feed: &dyn Feed,
    durable: Option<&Durable>,
) -> Result<Option<Unit>, FeedError> {
    let mut first = None;
    let mut visit = |unit| {
        first = Some(unit);
        false
    };
    feed.peek(durable, &mut visit).await?;
    Ok(first)
}

/// What a log retains.
pub struct History {
    /// From the oldest entry to one past the newest.
    offsets: Range<u64>,
    /// The offset of the first entry that the log ever had.
    origin: u64,
}

impl History {
    pub async fn read(config: &Config, section: &Section) -> Result<Self, FeedError> {
        let kind = config.feeds.get(section.feed_name()).map(|it| it.kind());
        let feed = section.numbering();
        let origin = u64::from(kind == Some("jetstream"));
        let offsets = match feed.span().await? {
            Some(span) => *span.start()..span.end() + 1,
            None => {
                let end = locate(section, Start::First).await?.max(origin);
                end..end
            }
        };
        Ok(Self { offsets, origin })
    }

    pub fn offsets(&self) -> Range<u64> {
        self.offsets.clone()
    }

    pub fn is_trimmed(&self) -> bool {
        self.offsets.start > self.origin
    }

    /// Whether entries from `place` on may be gone. `offset` is where [`locate`] found it.
    /// Only an older entry that is still there proves that none since a time is gone.
    pub fn has_cut(&self, place: Start, offset: u64) -> bool {
        self.is_trimmed()
            && match place {
                Start::Offset(_) => offset < self.offsets.start,
                Start::Time(_) | Start::Ago(_) => offset <= self.offsets.start,
                Start::First => self.offsets.is_empty(),
                Start::Next => false,
            }
    }

    /// Where the log begins, as a clause.
    pub async fn beginning(&self, section: &Section) -> String {
        let oldest = self.offsets.start;
        if self.offsets.is_empty() {
            return format!("it retains no entry, and its next will have offset {oldest}");
        }
        let entry = first_entry(section.numbering(), None).await.ok().flatten();
        let entry = entry.filter(|entry| entry.offset == Some(oldest));
        match entry.and_then(|entry| entry.timestamp) {
            Some(time) => format!("its oldest entry is offset {oldest}, published at {time}"),
            None => format!("its oldest entry is offset {oldest}"),
        }
    }
}
