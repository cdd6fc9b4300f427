//! jq programs. jaq parses and runs them, over a value type of our own that the meter can count.

mod access;
mod arithmetic;
mod fields;
mod functions;
mod order;
mod program;
mod read;
mod regex;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod value;
mod write;

pub(crate) use program::Program;
pub use syntax::ProgramError;
