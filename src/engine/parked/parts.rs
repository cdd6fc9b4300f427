//! What the scheduler lends to parking, and what it tells it.

use std::time::Instant;

use super::choice::Pressure;
use crate::engine::arrivals::Arrivals;
use crate::engine::deaths::Deaths;
use crate::engine::effects::Effects;
use crate::engine::evidence::Evidence;
use crate::engine::held::Held;
use crate::engine::running::Running;
use crate::feed::Credit;

pub(in crate::engine) struct Parts<'a> {
    pub now: Instant,
    pub held: &'a mut Held,
    pub evidence: &'a mut Evidence,
    pub running: &'a Running,
    pub arrivals: &'a mut Arrivals,
    pub deaths: &'a mut Deaths,
    pub out: &'a mut Effects,
}

/// What the handlers need.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Demand {
    pub batch_size: usize,
    /// The most lanes to have leased.
    pub lanes: usize,
    /// The room for units from the store.
    pub budget: Credit,
    /// There is no room for units from the feed.
    pub is_full: bool,
    /// Arrivals should not wait for others: none will come, or a probe needs one.
    pub is_hurried: bool,
    pub pressure: Pressure,
    /// A stop has got so far that nothing more will run.
    pub is_last: bool,
}
