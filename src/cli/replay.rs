//! `feedmill replay`: runs a range of a log through a pipeline.

use super::{Exit, Failure, Global};

pub(super) const EXAMPLES: &str = "";

#[derive(clap::Args)]
pub(super) struct Args {}

impl Args {
    pub async fn run(self, _global: &Global) -> Result<Exit, Failure> {
        Err(Failure::usage("not built yet"))
    }
}
