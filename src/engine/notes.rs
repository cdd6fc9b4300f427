//! What a pipeline notes for the run that follows a death.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What one run of a pipeline leaves for the next. The field names are stored, so they never change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// False once the run has ended in any orderly way.
    pub is_running: bool,
    pub(super) is_trial: bool,
    /// The fingerprints of the units in the handler, by batch.
    pub(super) batches: BTreeMap<u64, Vec<u64>>,
    pub(super) suspects: BTreeMap<u64, Suspect>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Suspect {
    /// How often the worker died while it ran, and how often it then ran alone and on trial.
    pub(super) deaths: u32,
    pub(super) strikes: u32,
    pub(super) batch_limit: usize,
    /// The starts since the last of those.
    pub(super) starts: u32,
}
