//! What a unit was when it arrived, once steps or a kept id have changed it.

use bytes::Bytes;

/// Names a unit's copy in its feed, so that a copy which the feed delivers again is known even after
/// the unit is done. A store keeps it as a tombstone, and an output file as a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    /// An offset or a time, below 2^63. Units that arrive together have numbers near each other.
    pub number: u64,
    /// Tells apart the units that have one number.
    pub print: u64,
}

/// A store keeps this with a parked unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Lineage {
    pub origin: Origin,
    /// The body before any step, if the output shows that.
    pub input: Option<Bytes>,
}
