//! An engine at one moment, for the log and the admin endpoint.

use std::time::Instant;

use super::effects::Totals;
use super::lifecycle::State;
use crate::feed::Credit;
use crate::store::Counts;

pub(crate) struct Snapshot<'a> {
    pub state: State,
    /// Why a broker or the handler cannot be reached.
    pub trouble: Option<&'a str>,
    /// Why the breaker holds units up.
    pub outage: Option<&'a str>,
    /// When a job will fail, if that goes on.
    pub gives_up_at: Option<Instant>,
    /// What fills `hold`, while that blocks the pipeline.
    pub blocked: Option<&'a str>,
    pub is_connected: bool,
    /// What the store had when it last answered.
    pub parked: Option<Counts>,
    /// How many partitions this worker has, if the feed has any.
    pub partitions: Option<usize>,
    pub totals: Totals,
    pub held: Credit,
    pub running: usize,
    pub concurrency: usize,
}
