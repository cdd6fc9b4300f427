//! `feedmill wait`: the verdict of a whole fleet, for a scheduler.

use std::time::Duration;

use super::print::print;
use super::signals::Signals;
use super::{Exit, Failure, Global};
use crate::config::{Feeds, check_stranded};
use crate::pipeline::{Outcome, Until};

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
        check_stranded(&config, [definition], &mut feeds).await?;
        let mut job = feeds.job(definition)?;
        if job.end.when == Until::Never || self.run.is_some() {
            job.end.when = Until::Sealed;
        }
        job.end.run = self.run;

        let stop = Signals::install()?.stop;
        let verdict = job.wait(stop.clone());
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
