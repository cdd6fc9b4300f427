//! `run --input`: publishes an input once for each run, however often that run is started.

mod context;
mod cut_off;
mod journal;
mod others;
mod plan;
mod print;
mod progress_file;
mod publishing;
mod records;
mod request;
mod restart;
mod resume;
mod sealed;
mod sending;
mod sift;
mod survey;
mod tracer;
mod versioned;
mod visitor;

pub(in crate::cli) use journal::has_journal;
pub(in crate::cli) use others::before_discarding;
pub(super) use others::join;
pub(super) use publishing::publish;
pub(in crate::cli) use request::{Ignore, Request, Rerun};
pub(in crate::cli) use sealed::Tally;
