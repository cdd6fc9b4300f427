//! `feedmill wait`: the verdict of a whole fleet, for a scheduler.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::exit::print;
use super::signals::Signals;
use super::{Exit, Failure, Global};
use crate::config::Feeds;
use crate::pipeline::{Outcome, Until};
use crate::{Answer, Batch, Handler};

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill wait load-orders
  feedmill wait load-orders --run nightly-42 --timeout 2h

It waits for an end marker, unless the pipeline has `end.when = \"empty\"` and no run is named.
Exits 0 Completed, 1 Failed, 3 Stalled, or 4 on the timeout or a signal.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The pipeline whose workers to wait for
    pipeline: String,
    /// Ignore end markers until this run's has been seen
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    run: Option<String>,
    /// Give up after this long, such as 90s or 2h
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let config = global.load()?;
        let mut feeds = Feeds::new(&config);
        let definition = config.pipeline_config(&self.pipeline)?;
        let mut pipeline = definition.with_handler(Arc::new(Absent), &mut feeds)?;
        let end = &mut pipeline.settings.end;
        if end.when == Until::Never || self.run.is_some() {
            end.when = Until::Sealed;
        }
        end.run = self.run;

        let stop = Signals::install()?.stop;
        let verdict = pipeline.wait(stop.clone());
        let timer = async {
            tokio::time::sleep(self.timeout.unwrap_or(Duration::MAX)).await;
            tracing::warn!(
                event = "wait_timed_out",
                pipeline = self.pipeline,
                "no verdict before the timeout"
            );
            stop.cancel();
            std::future::pending().await
        };
        let report = tokio::select! {
            report = verdict => report,
            never = timer => never,
        };
        feeds.close().await;
        // The exit code is the verdict, so a closed stdout must not turn it into a success.
        let _ = print(match report.outcome {
            Outcome::Completed => "completed",
            Outcome::Stalled => "stalled",
            Outcome::Stopped => "stopped",
            Outcome::Failed => "failed",
        });
        Ok(report.outcome.into())
    }
}

/// Stands in for the pipeline's own handler, which need not exist on a scheduler's machine.
struct Absent;

#[async_trait]
impl Handler for Absent {
    async fn handle(&self, _: &Batch) -> Answer {
        Answer::unavailable("`feedmill wait` handles nothing")
    }
}
