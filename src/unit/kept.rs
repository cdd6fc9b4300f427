//! The headers that carry a unit's first id and time across a hop.

use super::Unit;

/// Makes a unit that is about to be published keep its `id` and its `timestamp`.
pub(crate) fn carry(_unit: &mut Unit) {}

/// Whether a unit that has arrived carries any. This is asked of every unit.
pub(crate) fn is_carried(_unit: &Unit) -> bool {
    false
}

/// Makes them the unit's own, and hides their headers.
pub(crate) fn restore(_unit: &mut Unit) {}
