//! Which parked units a seek covers: those that it skips, and those that the log will bring again.
//! Where that is in doubt they stay, since a repeat is better than a loss.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::history::first_entry;
use crate::cli::Failure;
use crate::cli::partitions::{Section, for_each};
use crate::cli::stored::Stored;
use crate::feed::{Depth, Durable, Feed, FeedError, Start};
use crate::store::Removal;
use crate::unit::Unit;

/// A seek that has been made.
pub(super) struct Move<'a> {
    pub feed: &'a Arc<dyn Feed>,
    pub durable: &'a Durable,
    pub to: Start,
    /// The one partition that it was made in.
    pub partition: Option<u32>,
}

/// What a seek did in a log, or in one partition.
struct Effect {
    oldest: Option<Unit>,
    position: Option<u64>,
    removal: Removal,
}

impl Move<'_> {
    /// `before` is the durable's depth before it moved.
    pub async fn removal(&self, before: &Depth, stored: &Stored) -> Result<Removal, Failure> {
        if before.partitions.is_empty() {
            let effect = self.effect(&**self.feed, before.position).await?;
            let has_foreign = stored.any(|it| effect.is_foreign(&it.unit)).await?;
            return Ok(match has_foreign {
                true => Removal::Nothing,
                false => effect.removal,
            });
        }
        // One move to a time may take some partitions forward and others back.
        let mut numbers = stored.partitions().await?;
        numbers.retain(|number| self.partition.is_none_or(|only| only == *number));
        let moved = (0..).zip(&before.partitions);
        let moved = moved.filter(|(number, _)| numbers.contains(number));
        let effects = for_each(moved, async |(number, before): (u32, &Depth)| {
            // Where offsets are shared, the position of an idle partition grows with the others' entries.
            let skippable = before.position.filter(|_| !before.is_empty());
            let section = Section::of_partition(self.feed, number)?;
            Ok::<_, Failure>((number, self.effect(section.entries(), skippable).await?))
        });
        let effects = BTreeMap::from_iter(effects.await?);
        let is_foreign = |unit: &Unit| {
            let effect = unit.partition.and_then(|number| effects.get(&number));
            effect.is_some_and(|effect| effect.is_foreign(unit))
        };
        if stored.any(|it| is_foreign(&it.unit)).await? {
            return Ok(Removal::Nothing);
        }
        // This also takes those that were parked before the feed had partitions.
        if self.to == Start::Next && self.partition.is_none() {
            return Ok(Removal::All);
        }
        let removals = effects.into_iter().map(|(number, it)| (number, it.removal));
        Ok(Removal::ByPartition(removals.collect()))
    }

    async fn effect(&self, log: &dyn Feed, before: Option<u64>) -> Result<Effect, FeedError> {
        let position = log.depth(self.durable).await?.position;
        let is_forward = match self.to {
            Start::First => false,
            Start::Next => true,
            Start::Offset(_) | Start::Time(_) | Start::Ago(_) => {
                before.zip(position).is_some_and(|(old, new)| new > old)
            }
        };
        let removal = if is_forward {
            Removal::All
        } else if let Some(Unit {
            offset: Some(offset),
            timestamp: since,
            ..
        }) = first_entry(log, Some(self.durable)).await?
        {
            Removal::From { offset, since }
        } else {
            Removal::Nothing
        };
        Ok(Effect {
            oldest: first_entry(log, None).await?,
            position,
            removal,
        })
    }
}

impl Effect {
    /// Whether a parked unit is of an earlier log of this name.
    fn is_foreign(&self, parked: &Unit) -> bool {
        match &self.oldest {
            // Retention removes entries too, so being older than the log is not enough:
            // the log must also have that offset, or have yet to reach it.
            Some(oldest) => {
                let times = parked.timestamp.zip(oldest.timestamp);
                parked.offset >= oldest.offset && times.is_some_and(|(own, logs)| own < logs)
            }
            // In an empty log the position is the end.
            None => parked.offset >= self.position,
        }
    }
}
