//! `feedmill run`: its flags, its report and its exit code.

mod bounds;
mod chain;
mod input;
mod launch;
mod report;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ArgGroup;

use super::publish::refuse_if_only_read;
use super::{Exit, Failure, Global, log, progress, runtime};
use crate::config::Config;
use crate::input::{Format, Inputs};
use crate::pipeline::{Outcome, Report};
pub(super) use bounds::{Bounds, max_dead};
use chain::Chain;
pub(super) use input::{Ignore, Request, Rerun, Tally, before_discarding, has_journal};
pub(super) use launch::{Flags, Launch};
use report::ReportFile;

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill run
  feedmill run --until sealed --run 2026-01-05 --report report.json
  feedmill run --input orders.jsonl --limit 10   Try the first ten
  feedmill run --input orders.jsonl --resume     Do what has not succeeded
  feedmill run --restart --input-from -- ./export.sh

Exit codes:
  0  Every job Completed, or a daemon stopped cleanly
  1  Failed: a fatal error, such as a missing queue
  2  Wrong usage or configuration; nothing was consumed
  3  Stalled: dead letters wait, or `stall_after` passed
  4  A signal or `--limit` stopped a job before its verdict";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Run only this pipeline; may be repeated
    #[arg(long = "pipeline", value_name = "NAME")]
    pipelines: Vec<String>,
    /// Write the outcome to this file as JSON, on every ending
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    quiet: log::Quiet,
    #[command(flatten)]
    bounds: Bounds,
    #[command(flatten)]
    input: InputArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Input", group = ArgGroup::new("source"))]
struct InputArgs {
    /// Publish these files to the first feed that no pipeline writes, seal it and run until sealed; `-` is stdin
    #[arg(long, value_name = "FILE", num_args = 1.., group = "source")]
    input: Vec<PathBuf>,
    /// Take the input from the command after `--`, which must exit 0
    #[arg(long, group = "source", requires = "command")]
    input_from: bool,
    /// How the input holds its units [default: lines]
    #[arg(long, value_enum, value_name = "FORMAT", requires = "source")]
    input_format: Option<Format>,
    /// Refuse an input that has fewer units
    #[arg(long, value_name = "N", requires = "source")]
    min_units: Option<u64>,
    /// Publish to this feed [default: the first that no running pipeline writes]
    #[arg(long, value_name = "NAME", requires = "source")]
    feed: Option<String>,
    /// Always begin a new run, and skip what an earlier one left
    #[arg(long, requires = "source", conflicts_with = "resume")]
    restart: bool,
    /// Do only what has not succeeded since the last --restart, even if the input was edited
    #[arg(long, requires = "source")]
    resume: bool,
    /// For --resume, know a unit by the value at this JSON pointer, and not by its content
    #[arg(long, value_name = "POINTER", requires = "source", value_parser = pointer)]
    id_from: Option<String>,
    /// The command of --input-from
    #[arg(last = true, conflicts_with = "input", requires = "source")]
    command: Vec<OsString>,
}

fn pointer(text: &str) -> Result<String, &'static str> {
    match text.starts_with('/') {
        true => Ok(text.into()),
        false => Err("write a JSON pointer, such as /id or /order/number"),
    }
}

impl InputArgs {
    fn is_given(&self) -> bool {
        self.input_from || !self.input.is_empty()
    }

    fn open(&self, run: Option<String>) -> Result<(Inputs, Request), Failure> {
        let inputs = match self.input_from {
            true => Inputs::command(&self.command, self.input_format.into())?,
            false => Inputs::files(&self.input, self.input_format.into())?,
        };
        let request = Request {
            feed: self.feed.clone(),
            rerun: match (self.restart, self.resume) {
                (true, _) => Rerun::Restart {
                    drops_letters: false,
                },
                (_, true) => Rerun::Resume,
                _ => Rerun::Plain,
            },
            id_from: self.id_from.clone(),
            run,
            ignore: None,
        };
        let inputs = inputs.min_units(self.min_units);
        Ok((inputs.format_flag("--input-format"), request))
    }
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit, Failure> {
        self.quiet.apply();
        let flags = Flags {
            pipelines: self.pipelines.clone(),
            bounds: self.bounds.clone(),
            has_input: self.input.is_given(),
        };
        let config = (global.read().map_err(Failure::from)).and_then(|it| flags.apply(it));
        let pipelines = config.as_ref().map_or(1, |config| config.pipelines.len());
        runtime::block_on_pipelines(pipelines, async {
            let launch = Launch::new(flags, Some(global.clone()))?;
            self.run_and_report(launch, config).await
        })
    }

    /// A wrong config is an ending too, and goes into the report.
    async fn run_and_report(
        &self,
        mut launch: Launch,
        config: Result<Config, Failure>,
    ) -> Result<Exit, Failure> {
        let file = self.report.as_deref().map(ReportFile::claim).transpose()?;
        let verdict = async { self.supervise(&mut launch, &config?).await }.await;
        if let Some(file) = file
            && let Err(failure) = file.write(&verdict, launch.reports())
        {
            if let Err(earlier) = verdict {
                earlier.report(true);
            }
            return Err(failure);
        }
        Ok(verdict?.map_or(Exit::Success, Exit::from))
    }

    async fn supervise(
        &self,
        launch: &mut Launch,
        config: &Config,
    ) -> Result<Option<Outcome>, Failure> {
        log::configure(config.log);
        let (mut input, mut readers) = (None, Vec::new());
        if self.input.is_given() && !config.pipelines.is_empty() {
            let chain = Chain::for_input(config, self.input.feed.as_deref())?;
            refuse_if_only_read(config, chain.feed())?;
            readers.extend(chain.readers().iter().map(|it| &*it.name));
            input = Some(self.input.open(self.bounds.run.clone())?);
        }
        let show = async |registry, tally: Tally| {
            let done = |name: &str| {
                if readers.contains(&name) {
                    tally.done
                } else {
                    0
                }
            };
            progress::show_jobs(registry, done).await
        };
        let verdict = launch.run(config, input, show).await;
        if log::is_interactive() {
            (launch.reports().iter()).for_each(|report| self.advise(config, report));
        }
        verdict
    }

    /// Tells a person what to do about a job that has left dead letters.
    fn advise(&self, config: &Config, report: &Report) {
        let name = &*report.name;
        if let Ok(Some(dead)) = config.pipeline_config(name).map(|it| &it.dead_letters)
            && report.outcome == Outcome::Stalled
            && report.dead_lettered > 0
        {
            let mend = match self.input.is_given() {
                true => "; if you mend the input, add `--resume`",
                false => "",
            };
            tracing::info!(
                event = "advice",
                "`feedmill peek {dead}` shows the dead letters, and `feedmill redrive {name}` tries them again{mend}"
            );
        }
    }
}
