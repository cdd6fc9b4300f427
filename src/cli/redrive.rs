//! `feedmill redrive`: gives a pipeline's dead letters to its handler again.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use tokio_util::sync::CancellationToken;

use super::log::Quiet;
use super::progress::Bar;
use super::signals::Signals;
use super::{Exit, Failure, Global};
use crate::config::{Feeds, Handlers, build_pipeline, check_runnable};
use crate::handler::stdout_closed;
use crate::pipeline::monitor::Monitor;
use crate::pipeline::{Redrive, Report};
use crate::step::Program;
use crate::unit::letter::Selection;

const TICK: Duration = Duration::from_millis(200);

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill redrive load-orders
  feedmill redrive load-orders -n 1              Try one first
  feedmill redrive load-orders --id orders:41
  feedmill redrive load-orders --reason timeout
  feedmill redrive load-orders --transform '.total |= tonumber'

What fails again stays dead, as it was.
Exits as a job does: 0 Completed, 1 Failed, 3 Stalled, 4 stopped.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The pipeline whose dead letters to try again
    pipeline: String,
    /// Try at most this many
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Mend each letter's body with this jq program, which must give exactly one output
    #[arg(long, value_name = "JQ", value_parser = Program::compile)]
    transform: Option<Program>,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    quiet: Quiet,
}

/// The options that pick dead letters. An empty one, as from an unset shell variable, would pick all.
#[derive(clap::Args)]
pub(super) struct Select {
    /// Only the unit with this id, its own or the one it had before it died. May be repeated
    #[arg(long = "id", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    /// Only the dead letters whose reason contains this text
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    reason: Option<String>,
}

impl Select {
    pub fn picks_all(&self) -> bool {
        self.ids.is_empty() && self.reason.is_none()
    }
}

impl From<Select> for Selection {
    fn from(Select { ids, reason }: Select) -> Self {
        Self { ids, reason }
    }
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        self.quiet.apply();
        let mut config = global.load()?;
        // Mending some dead letters says nothing about whether the run downstream is whole.
        config
            .pipelines
            .iter_mut()
            .for_each(|pipeline| pipeline.never_seal());
        let definition = config.pipeline_config(&self.pipeline)?;
        let Some(dead) = &definition.dead_letters else {
            let message = format!(
                "the pipeline `{}` discards its dead letters, so there are none to redrive",
                self.pipeline
            );
            return Err(Failure::usage(message));
        };
        let (mut feeds, handlers) = (Feeds::new(&config), Handlers::new());
        check_runnable(&config, [definition], &handlers)?;
        let redrive = Redrive {
            selection: self.select.into(),
            limit: self.limit,
            purges: false,
        };
        let pipeline = build_pipeline(&config, definition, &mut feeds, &handlers)?;
        let mut pipeline = pipeline.redriving(feeds.get(dead)?, redrive);
        pipeline.steps = pipeline.steps.with_mend(self.transform);
        let Signals { stop, abort } = Signals::install()?;
        pipeline.abort = abort;
        let monitor = Arc::clone(&pipeline.monitor);
        let run = pipeline.run(stop.clone());
        let report = with_spinner(&self.pipeline, &monitor, &stop, run).await;
        feeds.close().await;
        Ok(report.outcome.into())
    }
}

/// Shows how a run on dead letters is going, and stops it if stdout closes.
pub(super) async fn with_spinner(
    name: &str,
    monitor: &Monitor,
    stop: &CancellationToken,
    run: impl Future<Output = Report>,
) -> Report {
    let (spinner, mut run) = (Bar::bytes(name, None), pin!(run));
    let mut ticks = tokio::time::interval(TICK);
    loop {
        tokio::select! {
            report = &mut run => return report,
            () = stdout_closed(), if !stop.is_cancelled() => stop.cancel(),
            _ = ticks.tick() => {
                let totals = monitor.status.borrow().totals;
                spinner.show(0, format!("{} read, {} settled", totals.received, totals.handled));
            }
        }
    }
}
