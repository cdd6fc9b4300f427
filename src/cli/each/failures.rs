//! The inputs that have failed, read from their dead letters.

use super::config::DEAD_LETTERS;
use crate::cli::{Failure, log};
use crate::config::{Config, Feeds};
use crate::feed::Durable;
use crate::unit::{Unit, letter};

/// A longer input is shown by its two ends.
const LONGEST_INPUT: usize = 120;

pub(super) struct Failed {
    /// Both are safe to show on a terminal.
    pub input: String,
    pub reason: String,
    offset: Option<u64>,
}

/// The first so many to have failed.
pub(super) async fn read(config: &Config, most: usize) -> Result<Vec<Failed>, Failure> {
    let (feed, mut all) = (Feeds::new(config).get(DEAD_LETTERS)?, Vec::new());
    let mut visit = |unit: Unit| {
        let header = |name| unit.headers.text(name).unwrap_or_default();
        let reason = header(letter::REASON);
        all.push(Failed {
            input: log::escape(&shorten(&String::from_utf8_lossy(&unit.body))),
            reason: log::escape(reason.strip_prefix("the handler ").unwrap_or(reason)),
            offset: (header(letter::ID).rsplit(':').next()).and_then(|it| it.parse().ok()),
        });
        all.len() < most
    };
    let peeked = feed
        .peek(Some(&Durable::new(Durable::REDRIVE)), &mut visit)
        .await;
    feed.close().await;
    peeked?;
    Ok(all)
}

pub(super) fn sort_as_input(all: &mut [Failed]) {
    all.sort_by_key(|failed| failed.offset);
}

fn shorten(text: &str) -> String {
    let length = text.chars().count();
    if length <= LONGEST_INPUT {
        return text.to_owned();
    }
    let start = text.chars().take(LONGEST_INPUT / 2);
    let end = text.chars().skip(length - LONGEST_INPUT / 2);
    start.chain(['…']).chain(end).collect()
}
