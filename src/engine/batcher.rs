//! When a batch closes.

use std::collections::VecDeque;
use std::time::Instant;

use super::rules::BatchLimits;

/// Why a batch closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CloseReason {
    /// It had `size` units.
    Size,
    /// It had `bytes`, or the next unit would have gone beyond that.
    Bytes,
    /// Its oldest unit had waited `wait`.
    Wait,
    /// Nothing more could come, or the pipeline was stopping.
    Forced,
}

impl CloseReason {
    pub(crate) const ALL: [Self; 4] = [Self::Size, Self::Bytes, Self::Wait, Self::Forced];

    /// The word for it in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Size => "size",
            Self::Bytes => "bytes",
            Self::Wait => "wait",
            Self::Forced => "forced",
        }
    }
}

/// Gathers items into batches, in arrival order. No batch is empty or above `size`.
///
/// It has no timer: call [`pop`](Self::pop) after a push, and at the [`deadline`](Self::deadline).
///
/// ```
/// use std::time::{Duration, Instant};
/// use feedmill::{BatchLimits, Batcher, CloseReason};
///
/// let wait = Duration::from_millis(100);
/// let mut batcher = Batcher::new(BatchLimits { size: 2, bytes: 1024, wait });
/// let now = Instant::now();
/// for item in ["a", "b", "c"] {
///     batcher.push(item, item.len(), now);
/// }
/// assert_eq!(batcher.pop(now), Some((vec!["a", "b"], CloseReason::Size)));
/// assert_eq!(batcher.pop(now), None);
/// assert_eq!(batcher.deadline(), Some(now + wait));
/// assert_eq!(batcher.pop(now + wait), Some((vec!["c"], CloseReason::Wait)));
/// ```
#[derive(Debug)]
pub struct Batcher<T> {
    limits: BatchLimits,
    open: Vec<T>,
    bytes: usize,
    oldest: Option<Instant>,
    closed: VecDeque<(Vec<T>, CloseReason)>,
}

impl<T> Batcher<T> {
    /// An empty batcher. A `size` of zero counts as one.
    pub fn new(limits: BatchLimits) -> Self {
        Self {
            limits,
            open: Vec::new(),
            bytes: 0,
            oldest: None,
            closed: VecDeque::new(),
        }
    }

    /// Adds an item of this many bytes, which has waited since `arrived`.
    pub fn push(&mut self, item: T, bytes: usize, arrived: Instant) {
        self.make_room(bytes);
        self.open.push(item);
        self.bytes = self.bytes.saturating_add(bytes);
        self.oldest = Some(self.oldest.map_or(arrived, |oldest| oldest.min(arrived)));
        if self.open.len() >= self.limits.size {
            self.close(CloseReason::Size);
        } else if self.bytes >= self.limits.bytes {
            self.close(CloseReason::Bytes);
        }
    }

    /// The next batch that has closed by `now`.
    pub fn pop(&mut self, now: Instant) -> Option<(Vec<T>, CloseReason)> {
        if self.closed.is_empty() && self.deadline().is_some_and(|due| due <= now) {
            self.close(CloseReason::Wait);
        }
        self.closed.pop_front()
    }

    /// Closes the open batch, if there is one.
    pub fn force(&mut self) {
        self.close(CloseReason::Forced);
    }

    /// When the open batch will have waited long enough.
    pub fn deadline(&self) -> Option<Instant> {
        self.oldest?.checked_add(self.limits.wait)
    }

    /// How many items have been pushed and not popped.
    pub fn len(&self) -> usize {
        self.open.len()
            + self
                .closed
                .iter()
                .map(|(items, _)| items.len())
                .sum::<usize>()
    }

    /// Whether every item has been popped.
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.closed.is_empty()
    }

    /// Closes the open batch if an item of this size would not fit in it.
    pub(super) fn make_room(&mut self, bytes: usize) {
        if self.bytes.saturating_add(bytes) > self.limits.bytes {
            self.close(CloseReason::Bytes);
        }
    }

    /// Takes the next batch, closed or not.
    pub(super) fn flush(&mut self) -> Option<Vec<T>> {
        self.force();
        self.closed.pop_front().map(|(items, _)| items)
    }

    pub(super) fn items(&self) -> impl Iterator<Item = &T> {
        let closed = self.closed.iter().flat_map(|(items, _)| items);
        closed.chain(&self.open)
    }

    pub(super) fn has_closed(&self) -> bool {
        !self.closed.is_empty()
    }

    fn close(&mut self, reason: CloseReason) {
        if !self.open.is_empty() {
            let next = Vec::with_capacity(self.open.len());
            self.closed
                .push_back((std::mem::replace(&mut self.open, next), reason));
            self.bytes = 0;
            self.oldest = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    const WAIT: Duration = Duration::from_millis(100);

    fn batcher(size: usize, bytes: usize) -> Batcher<usize> {
        Batcher::new(BatchLimits {
            size,
            bytes,
            wait: WAIT,
        })
    }

    #[test]
    fn a_unit_above_the_byte_limit_goes_alone() {
        let (mut batcher, now) = (batcher(10, 100), Instant::now());
        for (item, bytes) in [10, 500, 10].into_iter().enumerate() {
            batcher.push(item, bytes, now);
        }
        assert_eq!(batcher.pop(now), Some((vec![0], CloseReason::Bytes)));
        assert_eq!(batcher.pop(now), Some((vec![1], CloseReason::Bytes)));
        assert_eq!(batcher.pop(now), None);
    }

    #[test]
    fn the_wait_runs_from_the_oldest_unit() {
        let (mut batcher, now) = (batcher(10, 100), Instant::now());
        batcher.push(0, 1, now);
        batcher.push(1, 1, now + WAIT / 2);
        assert_eq!(batcher.deadline(), Some(now + WAIT));
        assert_eq!(
            batcher.pop(now + WAIT),
            Some((vec![0, 1], CloseReason::Wait))
        );
        assert_eq!(batcher.deadline(), None);
    }

    proptest! {
        #[test]
        fn batches_keep_order_and_limits_and_are_never_empty(
            sizes in prop::collection::vec(0usize..60, 0..100),
            size in 1usize..10,
        ) {
            let (mut batcher, now) = (batcher(size, 50), Instant::now());
            for (item, bytes) in sizes.iter().enumerate() {
                batcher.push(item, *bytes, now);
            }
            batcher.force();
            batcher.force();
            let mut seen = Vec::new();
            while let Some((items, _)) = batcher.pop(now) {
                let bytes: usize = items.iter().map(|item| sizes[*item]).sum();
                prop_assert!((1..=size).contains(&items.len()));
                prop_assert!(bytes <= 50 || items.len() == 1);
                seen.extend(items);
            }
            prop_assert_eq!(seen, (0..sizes.len()).collect::<Vec<_>>());
        }
    }
}
