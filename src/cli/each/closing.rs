//! The end of `each`: what failed, how far it got, and what to type next.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use futures_util::FutureExt;
use indicatif::HumanCount;

use super::failures::{self, Failed};
use super::retype;
use crate::cli::run::Tally;
use crate::cli::{Failure, log};
use crate::config::Config;
use crate::handler::stdout_closed;
use crate::pipeline::{Outcome, Report};

/// More would push the closing line's neighbours off a terminal.
const ROWS_ON_A_TERMINAL: usize = 15;
/// An input that is wider does not widen the other rows.
const WIDEST_COLUMN: usize = 48;

pub(super) struct Closing<'a> {
    pub outcome: Outcome,
    pub report: Option<&'a Report>,
    pub tally: Tally,
    pub took: Duration,
    pub reads_stdin: bool,
}

impl Closing<'_> {
    pub async fn say(&self, config: &Config) -> Result<(), Failure> {
        let mut lines = Vec::new();
        if self.outcome == Outcome::Completed {
            // Under cron, silence is success.
            lines.extend(log::is_interactive().then(|| self.done()));
        } else if stdout_closed().now_or_never().is_none() {
            let mut failed = failures::read(config, usize::MAX).await?;
            failures::sort_as_input(&mut failed);
            lines = shown_table(config, &failed);
            lines.extend(self.unfinished(failed.len() as u64));
        }
        log::flush();
        let mut stderr = BufWriter::new(io::stderr());
        // There is nowhere to report that stderr is closed.
        let _ = lines.iter().try_for_each(|line| writeln!(stderr, "{line}"));
        Ok(())
    }

    fn done(&self) -> String {
        let Tally { units, done, .. } = self.tally;
        let took = match self.took.as_secs() {
            0..60 => format!("{:.1}s", self.took.as_secs_f64()),
            seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
        };
        match done {
            0 => format!("Done: {} in {took}.", inputs(units)),
            _ if done == units => format!(
                "Nothing to do: {} succeeded before. Leave out --resume to start afresh.",
                inputs(units)
            ),
            _ => format!(
                "Done: {} in {took}, and {} before.",
                inputs(units - done),
                HumanCount(done)
            ),
        }
    }

    fn unfinished(&self, failed: u64) -> Vec<String> {
        let succeeded = self.tally.done + self.report.map_or(0, |it| it.handled);
        let left = self.tally.units.saturating_sub(succeeded + failed);
        let (all, mut lines) = (inputs(self.tally.units), Vec::new());
        if let Some(error) = self.report.and_then(|it| it.error.as_ref()) {
            lines.push(format!("Gave up: {}.", log::escape(error)));
        }
        let [succeeded, failures, rest] = [succeeded, failed, left].map(HumanCount);
        let (count, next) = match (failed, left) {
            (1, 0) => (format!("1 of {all} failed"), "To run only that one again"),
            (2.., 0) => (
                format!("{failures} of {all} failed"),
                "To run only those again",
            ),
            (0, _) => (
                format!("Stopped with {succeeded} of {all} done"),
                "To go on",
            ),
            _ => (
                format!(
                    "Stopped with {succeeded} of {all} done, {failures} failed and {rest} to go"
                ),
                "To retry and go on",
            ),
        };
        let stdin = match self.reads_stdin {
            true => ", pipe the same input into",
            false => "",
        };
        lines.push(format!("{count}. {next}{stdin}:"));
        lines.push(format!("  {}", retype::resuming()));
        lines
    }
}

fn inputs(count: u64) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} input{ending}", HumanCount(count))
}

fn shown_table(config: &Config, failed: &[Failed]) -> Vec<String> {
    if failed.is_empty() {
        return Vec::new();
    }
    let (mut lines, file) = (table(failed), config.state_dir.join("failed.txt"));
    if log::is_interactive()
        && failed.len() > ROWS_ON_A_TERMINAL
        && std::fs::write(&file, lines.join("\n") + "\n").is_ok()
    {
        lines = table(&failed[..ROWS_ON_A_TERMINAL]);
        let more = HumanCount((failed.len() - ROWS_ON_A_TERMINAL) as u64);
        lines.push(format!("… and {more} more. All are in {}", file.display()));
    }
    lines.insert(0, String::new());
    lines.push(String::new());
    lines
}

fn table(failed: &[Failed]) -> Vec<String> {
    let rows = failed.iter().map(|it| (&*it.input, &*it.reason));
    let rows = [("FAILED INPUT", "WHY")].into_iter().chain(rows);
    let widths = rows.clone().map(|(input, _)| input.chars().count());
    let width = widths.max().unwrap_or(0).min(WIDEST_COLUMN);
    (rows.map(|(input, reason)| format!("{input:<width$}  {reason}"))).collect()
}
