//! Which partitions of a log a command is about, and calls on each of them.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Failure;
use crate::feed::{Feed, Start};

/// Enough to hide the round trips, and few enough that no call nears its deadline.
const AT_ONCE: usize = 64;

/// A whole log or one of its partitions, in which an offset names one place.
#[derive(Clone)]
pub(super) struct Section {
    whole: Arc<dyn Feed>,
    partition: Option<(u32, Arc<dyn Feed>)>,
}

impl Section {
    pub fn whole(feed: &Arc<dyn Feed>) -> Self {
        Self {
            whole: Arc::clone(feed),
            partition: None,
        }
    }

    pub fn of_partition(feed: &Arc<dyn Feed>, number: u32) -> Result<Self, Failure> {
        let (name, count) = (feed.name(), feed.terms().partitions);
        if count == 0 {
            return Err(Failure::usage(format!(
                "the feed `{name}` has no `partitions`, so leave out `--partition`"
            )));
        }
        let found = (number < count).then(|| feed.partition(number));
        let partition = found.flatten().ok_or_else(|| {
            Failure::usage(format!(
                "the feed `{name}` has no partition {number}; its partitions are 0 to {}",
                count - 1
            ))
        })?;
        Ok(Self {
            whole: Arc::clone(feed),
            partition: Some((number, partition)),
        })
    }

    /// The fewest sections that make up a log.
    pub fn all(feed: &Arc<dyn Feed>) -> Result<Vec<Self>, Failure> {
        let terms = feed.terms();
        if !terms.offsets_by_partition {
            return Ok(vec![Self::whole(feed)]);
        }
        (0..terms.partitions)
            .map(|number| Self::of_partition(feed, number))
            .collect()
    }

    /// What `--partition` names, or all. It is refused if one of `places` could be in several.
    pub fn select(
        feed: &Arc<dyn Feed>,
        partition: Option<u32>,
        places: impl IntoIterator<Item = Start>,
    ) -> Result<Vec<Self>, Failure> {
        if let Some(number) = partition {
            return Ok(vec![Self::of_partition(feed, number)?]);
        }
        let all = Self::all(feed)?;
        if all.len() > 1 && (places.into_iter()).any(|it| matches!(it, Start::Offset(_))) {
            return Err(Failure::usage(format!(
                "each of the {} partitions of `{}` counts its own offsets; \
                 say which with `--partition N`, or give a time, which covers them all",
                all.len(),
                feed.name()
            )));
        }
        Ok(all)
    }

    pub fn partition(&self) -> Option<u32> {
        self.partition.as_ref().map(|(number, _)| *number)
    }

    /// The name of its feed in the config.
    pub fn feed_name(&self) -> &str {
        self.whole.name()
    }

    /// What has its entries.
    pub fn entries(&self) -> &dyn Feed {
        (self.partition.as_ref()).map_or(&*self.whole, |(_, partition)| &**partition)
    }

    /// What gives out its offsets, and so knows how many retention has removed.
    pub fn numbering(&self) -> &dyn Feed {
        match self.whole.terms().offsets_by_partition {
            true => self.entries(),
            false => &*self.whole,
        }
    }

    /// As in "partition 3 of `orders`".
    pub fn describe(&self) -> String {
        match self.partition() {
            Some(number) => format!("partition {number} of `{}`", self.feed_name()),
            None => format!("`{}`", self.feed_name()),
        }
    }
}

/// Makes a call for each item, some at once. The answers are in order, and the first error ends it.
pub(super) async fn for_each<I, T, E, F: Future<Output = Result<T, E>>>(
    items: impl IntoIterator<Item = I>,
    call: impl FnMut(I) -> F,
) -> Result<Vec<T>, E> {
    let calls = stream::iter(items).map(call);
    calls.buffered(AT_ONCE).try_collect().await
}
