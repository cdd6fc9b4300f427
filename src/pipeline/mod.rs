//! Performs the engine's actions on one feed and one handler. It decides nothing.

mod builder;
mod calls;
mod dead_letters;
mod driver;
mod give_up;
mod job;
mod line_limit;
mod log;
pub(crate) mod monitor;
mod notes;
mod partitions;
mod purge;
mod reader;
mod report;
mod session;
mod task;
mod work;

pub use crate::engine::{BatchLimits, Breaker, Concurrency, End, OrderBy, Outcome};
pub use crate::engine::{MaxDead, Park, Retry, Until};
pub(crate) use crate::engine::{Redrive, Settings};
pub use builder::Pipeline;
pub(crate) use builder::{DeadLetters, Upstream};
pub(crate) use give_up::GiveUp;
pub(crate) use job::Job;
pub(crate) use purge::Purge;
pub use report::Report;
