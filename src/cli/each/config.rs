//! The config that `each` stands for.

use std::fmt::Write;
use std::time::Duration;

use toml::Value;

use crate::cli::Failure;

pub(super) const FEED: &str = "input";
pub(super) const DEAD_LETTERS: &str = "input-dead";
/// The longest that a config takes.
pub(super) const NO_TIMEOUT: Duration = Duration::from_hours(365 * 24);

/// What to do with each input.
pub(super) struct Task {
    /// It has a placeholder.
    pub command: Vec<String>,
    pub jobs: usize,
    pub retries: u16,
    pub timeout: Option<Duration>,
    pub rate: Option<f64>,
    pub keeps_order: bool,
    /// `None` is stdout.
    pub output: Option<String>,
}

impl Task {
    pub fn config(&self, state_dir: &str) -> String {
        let command = Value::from(self.command.clone());
        let timeout = self.timeout.map_or("365d".into(), |it| {
            humantime::format_duration(it).to_string()
        });
        let (state_dir, jobs) = (literal(state_dir), self.jobs);
        let attempts = u32::from(self.retries) + 1;
        let mut text = format!(
            "state_dir = {state_dir}\n\n\
             [feeds.{FEED}]\n\
             kind = \"local\"\n\n\
             [pipelines.each]\n\
             feed = \"{FEED}\"\n\
             concurrency = {jobs}\n\
             retry = {{ attempts = {attempts} }}\n\
             breaker = false\n"
        );
        if let Some(rate) = self.rate {
            let _ = writeln!(text, "rate = {}", Value::from(rate));
        }
        let _ = match &self.output {
            Some(file) => writeln!(
                text,
                r#"output = {{ file = {}, order = "input" }}"#,
                literal(file)
            ),
            None if self.keeps_order => {
                writeln!(
                    text,
                    r#"output = {{ file = "-", order = "input", split = false }}"#
                )
            }
            None => Ok(()),
        };
        text + &format!(
            "\n[pipelines.each.handler]\n\
             kind = \"exec\"\n\
             command = {command}\n\
             template = true\n\
             exit_codes = \"plain\"\n\
             timeout = \"{timeout}\"\n"
        )
    }

    pub fn printed(&self, run_command: &str) -> String {
        let run_command = run_command.replace(char::is_control, "?");
        let config = self.config(".feedmill/each");
        format!(
            "# Save this as feedmill.toml in this folder, and run:\n#   {run_command}\n\n{config}"
        )
    }

    /// For a `--resume` that has no run of its own to go on with.
    pub fn refuse_other_output(&self) -> Result<(), Failure> {
        match &self.output {
            Some(file) if std::fs::metadata(file).is_ok_and(|it| it.len() > 0) => {
                Err(Failure::usage(format!(
                    "{file} was not written by an earlier run of this command in this folder, so there is \
                     nothing to resume; leave out `--resume` to start afresh, or name another `--output`"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// A string in which a config substitutes nothing.
fn literal(text: &str) -> Value {
    text.replace("${", "$${").into()
}
