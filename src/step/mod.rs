//! What happens to a unit before its handler: decode, transform and filter.
//!
//! Steps run on a thread of their own, so a slow program holds up no lease.

mod chain;
mod conditions;
mod decode;
mod failure;
mod jq;
mod meter;
mod steps;
#[cfg(test)]
mod tests;
mod thread;

pub(crate) use chain::{StepInput, Stepped};
pub(crate) use conditions::Conditions;
pub use decode::Decoding;
pub(crate) use failure::StepFailure;
pub(crate) use jq::Program;
pub use jq::ProgramError;
pub use steps::Steps;
