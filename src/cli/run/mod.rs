//! `feedmill run`: the daemon, joined to signals, systemd, the terminal and the exit code.

mod bounds;
mod chain;
mod input;
mod progress_file;
mod report;

use std::convert::Infallible;
use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind};

use super::signals::{self, Signals};
use super::{Exit, Failure, Global, log, progress, runtime};
use crate::config::{Config, ConfigError, Handlers};
use crate::daemon::Supervisor;
use crate::daemon::systemd::Systemd;
use crate::pipeline::{Outcome, Report};
use bounds::Bounds;
use input::Input;
use report::ReportFile;

/// What a stop may take beyond its grace: ending handlers, giving units back and leaving the brokers.
const AFTER_GRACE: Duration = Duration::from_secs(30);

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill run
  feedmill run --until sealed --run 2026-01-05 --report report.json
  feedmill run --pipeline load-orders --input orders.jsonl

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
    /// Publish this file's lines to the first pipeline's feed, seal it and run until sealed
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Write the outcome to this file as JSON, on every ending
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Log only warnings, errors and the verdict
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    bounds: Bounds,
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit, Failure> {
        if self.quiet {
            log::set_voice(log::Voice::Quiet);
        }
        let config = self.apply_flags(global.read());
        let pipelines = config.as_ref().map_or(1, |config| config.pipelines.len());
        runtime::block_on_pipelines(pipelines, self.run_and_report(global, config))
    }

    /// A wrong config is an ending too, and goes into the report.
    async fn run_and_report(
        &self,
        global: &Global,
        config: Result<Config, Failure>,
    ) -> Result<Exit, Failure> {
        let signals = Signals::install()?;
        let hangup = signals::listen(SignalKind::hangup())?;
        let file = self.report.as_deref().map(ReportFile::claim).transpose()?;
        let mut reports = Vec::new();
        let verdict = match config {
            Ok(config) => {
                self.supervise(global, config, &signals, hangup, &mut reports)
                    .await
            }
            Err(failure) => Err(failure),
        };
        if let Some(file) = file
            && let Err(failure) = file.write(&verdict, &reports)
        {
            if let Err(earlier) = verdict {
                earlier.report(true);
            }
            return Err(failure);
        }
        Ok(verdict?.map_or(Exit::Success, Exit::from))
    }

    fn apply_flags(&self, config: Result<Config, ConfigError>) -> Result<Config, Failure> {
        let mut config = config?;
        for name in &self.pipelines {
            config.pipeline_config(name)?;
        }
        config
            .pipelines
            .retain(|it| self.pipelines.is_empty() || self.pipelines.contains(&it.name));
        self.bounds.apply(&mut config, self.input.is_some())?;
        Ok(config)
    }

    /// Returns the verdict, or `None` for a daemon's clean stop.
    async fn supervise(
        &self,
        global: &Global,
        config: Config,
        signals: &Signals,
        mut hangup: Signal,
        reports: &mut Vec<Report>,
    ) -> Result<Option<Outcome>, Failure> {
        log::configure(config.log);
        let mut supervisor = Supervisor::new(
            &config,
            Handlers::new(),
            &signals.stop,
            signals.abort.clone(),
        )
        .await?;
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(event = "starting", version, config = %config.path.display(), "feedmill is starting");

        let systemd = Systemd::connect();
        let (registry, stopping) = (supervisor.registry(), supervisor.stopping());
        let notices = async {
            stopping.run_until_cancelled(systemd.attend(registry)).await;
            pending::<Infallible>().await
        };
        let work = async {
            let input = match &self.input {
                Some(path) => Some(
                    Input::publish(
                        path,
                        self.bounds.run.as_deref(),
                        &config,
                        supervisor.feeds(),
                        signals,
                    )
                    .await?,
                ),
                None => None,
            };
            self.work(global, &mut supervisor, &mut hangup, &systemd, config.grace)
                .await;
            let limited = self.bounds.limit.map(|_| Outcome::Stopped);
            let verdict = supervisor.verdict().or(limited);
            if let (Some(input), Some(Outcome::Completed)) = (input, verdict) {
                input.complete().await;
            }
            Ok(verdict)
        };
        let verdict = tokio::select! {
            verdict = work => verdict,
            never = notices => match never {},
        };
        *reports = supervisor.finish().await;
        if log::is_interactive() {
            reports.iter().for_each(|report| advise(&config, report));
        }
        verdict
    }

    /// Runs the pipelines to their end.
    async fn work(
        &self,
        global: &Global,
        supervisor: &mut Supervisor,
        hangup: &mut Signal,
        systemd: &Systemd,
        mut grace: Duration,
    ) {
        let show_bars = log::shows_bars()
            && supervisor
                .registry()
                .borrow()
                .iter()
                .any(|entry| entry.details().job);
        if show_bars {
            supervisor.read_backlogs(progress::BACKLOG_INTERVAL);
        }
        let mut bars = std::pin::pin!(progress::show_jobs(supervisor.registry()));
        let (stopping, mut announced) = (supervisor.stopping(), false);
        supervisor.launch();
        loop {
            tokio::select! {
                biased;
                () = stopping.cancelled(), if !announced => {
                    systemd.stopping(grace + AFTER_GRACE);
                    announced = true;
                }
                more = supervisor.step() => if !more { break },
                _ = hangup.recv(), if !announced => {
                    systemd.reloading();
                    match stopping.run_until_cancelled(self.reload(global, supervisor)).await {
                        Some(Ok(config)) => grace = config.grace,
                        Some(Err(Failure { message, .. })) => tracing::error!(event = "reload_failed", "the config stays as it was: {message}"),
                        None => continue,
                    }
                    systemd.reloaded();
                }
                () = crate::handler::stdout_closed(), if !announced => {
                    tracing::info!(event = "stdout_closed", "stopping, since nobody reads stdout any more");
                    stopping.cancel();
                }
                never = &mut bars, if show_bars => match never {},
            }
        }
        if !announced {
            systemd.stopping(AFTER_GRACE);
        }
    }

    async fn reload(
        &self,
        global: &Global,
        supervisor: &mut Supervisor,
    ) -> Result<Config, Failure> {
        // A secret's file may be slow, and this thread also feeds systemd's watchdog.
        let global = global.clone();
        let read = tokio::task::spawn_blocking(move || global.read()).await;
        let read = read.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let config = self.apply_flags(read)?;
        let changes = supervisor.reload(&config).await?;
        log::configure(config.log);
        let list = |names: Vec<Arc<str>>| (!names.is_empty()).then(|| names.join(","));
        tracing::info!(
            event = "reloaded",
            added = list(changes.added),
            changed = list(changes.changed),
            removed = list(changes.removed),
            "reloaded the config"
        );
        Ok(config)
    }
}

/// Tells a person what to do about a job that has left dead letters.
fn advise(config: &Config, report: &Report) {
    let name = &*report.name;
    if let Ok(Some(dead)) = config.pipeline_config(name).map(|it| &it.dead_letters)
        && report.outcome == Outcome::Stalled
        && report.dead_lettered > 0
    {
        tracing::info!(
            event = "advice",
            "`feedmill peek {dead}` shows the dead letters, and `feedmill redrive {name}` tries them again"
        );
    }
}
