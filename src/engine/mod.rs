//! Every decision, with no runtime, clock or I/O: events and the time go in,
//! actions and one next deadline come out.

mod action;
mod adaptive;
mod answer;
mod batcher;
mod breaker;
mod dispatch;
mod end_check;
mod key;
mod leases;
mod ledger;
mod order;
mod outbox;
mod pace;
mod rules;
mod settle;
mod worker;

use crate::feed::{Failures, FeedError};

pub(crate) use crate::backoff::{self, Backoff, after};
pub(crate) use action::{Action, Activity, Cause, Fate, Notice, Totals};
pub use batcher::{Batcher, CloseReason};
pub use end_check::{DepthOf, EndAction, EndCheck, EndOutcome, MarkerRead};
pub(crate) use rules::Rules;
pub use rules::{BatchLimits, Breaker, Concurrency, OrderBy, Retry};
pub(crate) use worker::{Engine, Setup};

/// Pairs each entry of a bulk call with its error, if it had one.
fn remedies<T>(
    entries: Vec<T>,
    failures: &Failures,
) -> impl Iterator<Item = (T, Option<&FeedError>)> {
    let failed: foldhash::HashMap<_, _> = failures.iter().map(|(at, error)| (*at, error)).collect();
    let entries = entries.into_iter().enumerate();
    entries.map(move |(index, entry)| (entry, failed.get(&index).copied()))
}
