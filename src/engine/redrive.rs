//! Which dead letters a redrive gives to the handler.

use crate::feed::Delivery;
use crate::unit::letter::{self, Selection};

#[derive(Clone, Debug, Default)]
pub(crate) struct Redrive {
    pub selection: Selection,
    /// How many more to take.
    pub limit: Option<u64>,
    /// Remove the letters instead, with no handler.
    pub purges: bool,
}

impl Redrive {
    /// Turns the letters that it takes back into their units, and removes and returns the others.
    pub(super) fn select(&mut self, letters: &mut Vec<Delivery>) -> Vec<Delivery> {
        let is_passed_over = |delivery: &mut Delivery| {
            if self.has_reached_limit() || !self.selection.matches(&delivery.unit) {
                return true;
            }
            self.limit = self.limit.map(|limit| limit - 1);
            delivery.refused = None;
            letter::restore(&mut delivery.unit);
            false
        };
        letters.extract_if(.., is_passed_over).collect()
    }

    pub(super) fn has_reached_limit(&self) -> bool {
        self.limit == Some(0)
    }
}
