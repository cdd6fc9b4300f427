//! `feedmill each`: runs a command for each input, with no config.

use super::{Exit, Failure, Global};

pub(super) const EXAMPLES: &str = "";

#[derive(clap::Args)]
pub(super) struct Args {}

impl Args {
    pub fn run(self, _global: &Global) -> Result<Exit, Failure> {
        Err(Failure::usage("not built yet"))
    }
}
