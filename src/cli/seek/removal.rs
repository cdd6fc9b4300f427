//! Which parked units a seek covers: those that it skips, and those that the log will bring again.
//! Where that is in doubt they stay, since a repeat is better than a loss.

use super::history::first_entry;
use crate::cli::Failure;
use crate::cli::stored::Stored;
use crate::feed::{Depth, Durable, Feed, Start};
use crate::store::{ParkedUnit, Removal};
use crate::unit::Unit;

/// `before` is the durable's depth before it moved. It is `None` if nothing
/// was parked, or if it could not be read, as when the log was recreated.
pub(super) async fn after_seek(
    feed: &dyn Feed,
    durable: &Durable,
    to: Start,
    before: Option<Depth>,
    stored: &Stored,
) -> Result<Removal, Failure> {
    let Some(before) = before else {
        return Ok(Removal::Nothing);
    };
    let position = feed.depth(durable).await?.position;
    let oldest = first_entry(feed, None).await?;
    let is_foreign = |parked: &ParkedUnit| match &oldest {
        // Retention removes entries too, so being older than the log is not enough:
        // the log must also have that offset, or have yet to reach it.
        Some(oldest) => {
            let times = parked.unit.timestamp.zip(oldest.timestamp);
            parked.unit.offset >= oldest.offset && times.is_some_and(|(own, logs)| own < logs)
        }
        // In an empty log the position is the end.
        None => parked.unit.offset >= position,
    };
    if stored.any(is_foreign).await? {
        return Ok(Removal::Nothing);
    }
    let is_forward = match to {
        Start::First => false,
        Start::Next => true,
        Start::Offset(_) | Start::Time(_) | Start::Ago(_) => before
            .position
            .zip(position)
            .is_some_and(|(old, new)| new > old),
    };
    if is_forward {
        return Ok(Removal::All);
    }
    Ok(match first_entry(feed, Some(durable)).await? {
        Some(Unit {
            offset: Some(offset),
            timestamp: since,
            ..
        }) => Removal::From { offset, since },
        _ => Removal::Nothing,
    })
}
