//! `feedmill schema`: prints the config's JSON Schema.

use super::print::print;
use super::{Exit, Failure};

pub(super) const EXAMPLES: &str = "\
Example:
  feedmill schema > feedmill.schema.json

An editor with a TOML language server uses it once the config's first line is:
  #:schema ./feedmill.schema.json";

#[derive(clap::Args)]
pub(super) struct Args {}

impl Args {
    pub fn run(self) -> Result<Exit, Failure> {
        print(format_args!("{:#}", crate::config::schema()))?;
        Ok(Exit::Success)
    }
}
