//! Every decision, with no runtime, clock or I/O: events and the time go in,
//! actions and one next deadline come out.

mod batcher;
mod end_check;
mod rules;

pub use batcher::{Batcher, CloseReason};
pub use end_check::{DepthOf, EndAction, EndCheck, EndOutcome, MarkerRead};
pub(crate) use rules::Rules;
pub use rules::{BatchLimits, Breaker, Concurrency, OrderBy, Retry};
