//! Drives the engine from tables of events and the actions that they must cause.

mod bounds;
mod ending;
mod partitions;
mod results;
mod script;
mod starting;
mod steps;
mod trials;
mod units;
mod waiting;
