//! A sorted set for items that mostly come and go in rising order, which then costs no search.

use std::collections::{BTreeSet, VecDeque};

#[derive(Clone, Debug)]
pub(super) struct Pending<T> {
    /// Those that a higher one has overtaken. All are below `line`.
    overtaken: BTreeSet<T>,
    /// The rest, in rising order.
    line: VecDeque<T>,
}

impl<T> Default for Pending<T> {
    fn default() -> Self {
        Self {
            overtaken: BTreeSet::new(),
            line: VecDeque::new(),
        }
    }
}

impl<T: Copy + Ord> Pending<T> {
    /// `item` is not in the set.
    pub fn insert(&mut self, item: T) {
        if self.line.back().or_else(|| self.overtaken.last()) < Some(&item) {
            return self.line.push_back(item);
        }
        self.overtake(item);
        self.overtaken.insert(item);
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, item: T) -> bool {
        self.overtake(item);
        self.line.pop_front_if(|it| *it == item).is_some() || self.overtaken.remove(&item)
    }

    pub fn first(&self) -> Option<T> {
        self.overtaken.first().or(self.line.front()).copied()
    }

    /// Takes all that are below `item` out of the line.
    fn overtake(&mut self, item: T) {
        while let Some(lower) = self.line.pop_front_if(|it| *it < item) {
            self.overtaken.insert(lower);
        }
    }
}

#[cfg(any(test, feature = "amqp"))]
impl<T: Copy + Ord> Pending<T> {
    /// The least that is not below `bound`.
    pub fn first_from(&self, bound: T) -> Option<T> {
        let in_line = || match self.line.front() {
            Some(front) if *front >= bound => Some(front),
            _ => self.line.get(self.line.partition_point(|it| *it < bound)),
        };
        let overtaken = self.overtaken.range(bound..).next();
        overtaken.or_else(in_line).copied()
    }

    /// In rising order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = T> {
        let (mut overtaken, apart) = (self.overtaken.iter(), self.overtaken.len());
        (0..apart + self.line.len())
            .map(move |at| *overtaken.next().unwrap_or_else(|| &self.line[at - apart]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_a_sorted_set() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut pending, mut model) = (Pending::default(), BTreeSet::new());
            for step in 0..100 {
                let any = rng.u32(..=step + 2);
                let (added, removed) = match rng.u8(..8) {
                    0 => (Some(any), None),
                    1 => (None, Some(any)),
                    2 | 3 => (None, model.first().copied()),
                    _ => (Some(step), None),
                };
                if let Some(item) = added.filter(|it| model.insert(*it)) {
                    pending.insert(item);
                }
                if let Some(item) = removed {
                    assert_eq!(pending.remove(item), model.remove(&item), "seed {seed}");
                }
                let next = model.range(any..).next().copied();
                assert_eq!(pending.first_from(any), next, "seed {seed}");
                assert_eq!(pending.first(), model.first().copied(), "seed {seed}");
                assert!(pending.iter().eq(model.iter().copied()), "seed {seed}");
            }
        }
    }
}
