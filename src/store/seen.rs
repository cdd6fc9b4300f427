//! What `dedupe` tells a store and asks of it.

use std::time::Duration;

/// Stands for a selector's value: the first half of its SHA-256.
pub type Digest = [u8; 16];

/// One transaction. What it records is recorded before anything is looked up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sightings {
    /// Values whose units have succeeded just now. Recording one again starts its window again.
    pub succeeded: Vec<Digest>,
    /// Values to look up. They may repeat.
    pub asked: Vec<Digest>,
    /// A value that succeeded longer ago than this is not seen, and may be removed.
    pub window: Duration,
}
