//! `feedmill completions`: prints a shell's completion script.

use clap_complete::Shell;

use super::print::print;
use super::{Exit, Failure};

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill completions bash > /etc/bash_completion.d/feedmill
  feedmill completions zsh > ~/.zfunc/_feedmill
  feedmill completions fish > ~/.config/fish/completions/feedmill.fish";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The shell that will read the script
    shell: Shell,
}

impl Args {
    pub fn run(self, mut command: clap::Command) -> Result<Exit, Failure> {
        // The generator panics when a write fails, so it does not get stdout itself.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "feedmill", &mut script);
        print(String::from_utf8_lossy(&script).trim_end())?;
        Ok(Exit::Success)
    }
}
