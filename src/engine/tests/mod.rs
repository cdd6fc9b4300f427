//! Drives the engine from tables of events and the actions that they must cause.

mod ending;
mod script;
mod starting;
mod units;
mod waiting;
