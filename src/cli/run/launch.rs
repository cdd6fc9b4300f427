//! What `run` and `each` share: the daemon, joined to an input, signals and systemd.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind};
use tokio_util::sync::CancellationToken;

use super::bounds::Bounds;
use super::chain::Chain;
use super::input::{self, Request, Tally};
use crate::cli::signals::{self, Signals};
use crate::cli::{Failure, Global, log, progress};
use crate::config::{Config, Handlers};
use crate::daemon::Supervisor;
use crate::daemon::registry::StatusRegistry;
use crate::daemon::systemd::Systemd;
use crate::input::Inputs;
use crate::pipeline::{Outcome, Report};

/// What a stop may take beyond its grace: ending handlers, giving units back and leaving the brokers.
const AFTER_GRACE: Duration = Duration::from_secs(30);

/// How the flags of a command change its config.
#[derive(Clone, Default)]
pub(in crate::cli) struct Flags {
    /// Empty means all.
    pub pipelines: Vec<String>,
    pub bounds: Bounds,
    pub has_input: bool,
}

impl Flags {
    pub fn apply(&self, mut config: Config) -> Result<Config, Failure> {
        for name in &self.pipelines {
            config.pipeline_config(name)?;
        }
        config
            .pipelines
            .retain(|it| self.pipelines.is_empty() || self.pipelines.contains(&it.name));
        self.bounds.apply(&mut config, self.has_input)?;
        Ok(config)
    }
}

/// What the pipelines must know of the runs that they work on.
#[derive(Default)]
struct Runs {
    letters_from: BTreeMap<String, u64>,
    /// The input's feed, and whether its run is an earlier one.
    input: Option<(String, bool)>,
    /// `--resume` was given, so it is no surprise if nothing is left.
    may_find_nothing: bool,
}

impl Runs {
    fn apply(&self, config: &mut Config) {
        for pipeline in &mut config.pipelines {
            let (end, dead) = (&mut pipeline.settings.end, &pipeline.dead_letters);
            end.letters_from = dead
                .as_ref()
                .and_then(|it| self.letters_from.get(it).copied());
            if let Some((_, is_resumed)) = self.input.as_ref().filter(|it| it.0 == pipeline.feed) {
                // The marker's age has been judged, and a slow start must not make it too old.
                (end.resumed, end.sealed_within) = (Some(*is_resumed), None);
                end.may_find_nothing = self.may_find_nothing;
            }
        }
    }
}

pub(in crate::cli) struct Launch {
    flags: Flags,
    /// Where a reload finds the config. With none, `SIGHUP` stops the run.
    source: Option<Global>,
    signals: Signals,
    hangup: Signal,
    runs: Runs,
    tally: Tally,
    reports: Vec<Report>,
}

impl Launch {
    /// From here on signals no longer end the process by themselves.
    pub fn new(flags: Flags, source: Option<Global>) -> Result<Self, Failure> {
        Ok(Self {
            flags,
            source,
            signals: Signals::install()?,
            hangup: signals::listen(SignalKind::hangup())?,
            runs: Runs::default(),
            tally: Tally::default(),
            reports: Vec::new(),
        })
    }

    /// Stops the run as a signal would.
    pub fn stopper(&self) -> CancellationToken {
        self.signals.stop.clone()
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// One for each pipeline, once the run has ended.
    pub fn reports(&self) -> &[Report] {
        &self.reports
    }

    /// Returns the verdict, or `None` for a daemon's clean stop. The
    /// flags have been applied to `config`, and `show` draws the progress.
    pub async fn run(
        &mut self,
        config: &Config,
        input: Option<(Inputs, Request)>,
        show: impl AsyncFnOnce(StatusRegistry, Tally) -> Infallible,
    ) -> Result<Option<Outcome>, Failure> {
        let Signals { stop, abort } = self.signals.clone();
        let mut supervisor = Supervisor::new(config, Handlers::new(), &stop, abort).await?;
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(event = "starting", version, config = %config.path.display(), "feedmill is starting");

        let systemd = Systemd::connect();
        let (registry, stopping) = (supervisor.registry(), supervisor.stopping());
        let notices = async {
            stopping.run_until_cancelled(systemd.attend(registry)).await;
            pending::<Infallible>().await
        };
        self.runs.may_find_nothing = input
            .as_ref()
            .is_some_and(|it| it.1.rerun == input::Rerun::Resume);
        let mut redriven = Vec::new();
        let work = async {
            let chain = (input.as_ref()).map(|it| Chain::for_input(config, it.1.feed.as_deref()));
            let feed = chain.transpose()?.map(|chain| chain.feed());
            let joined = input::join(config, feed, supervisor.feeds(), &self.signals).await?;
            self.runs.letters_from.extend(joined);
            let mut sealed = None;
            if let Some((input, feed)) = input.zip(feed) {
                let run = input::publish(input, config, supervisor.feeds(), &self.signals).await?;
                let run = sealed.insert(run);
                (self.tally, redriven) = (run.tally, std::mem::take(&mut run.redriven));
                self.runs.letters_from.append(&mut run.letters_from);
                self.runs.input = Some((feed.to_owned(), run.tally.is_resumed));
            }
            let mut amended = config.clone();
            self.runs.apply(&mut amended);
            supervisor.amend(&amended)?;
            let shown = show(supervisor.registry(), self.tally);
            self.work(&mut supervisor, &systemd, config, shown).await;
            let verdict = supervisor.verdict();
            if let (Some(sealed), Some(Outcome::Completed)) = (sealed, verdict) {
                sealed.complete().await;
            }
            Ok(verdict)
        };
        let verdict = tokio::select! {
            verdict = work => verdict,
            never = notices => match never {},
        };
        self.reports = supervisor.finish().await;
        for report in &mut self.reports {
            let own = redriven.iter().filter(|it| it.name == report.name);
            report.handled += own.map(|it| it.handled).sum::<u64>();
        }
        verdict
    }

    /// Runs the pipelines to their end.
    async fn work(
        &mut self,
        supervisor: &mut Supervisor,
        systemd: &Systemd,
        config: &Config,
        shown: impl Future<Output = Infallible>,
    ) {
        let has_jobs = config.pipelines.iter().any(|it| it.settings.is_job());
        if log::shows_bars() && has_jobs {
            supervisor.read_backlogs(progress::BACKLOG_INTERVAL);
        }
        let (mut shown, mut grace) = (pin!(shown), config.grace);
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
                _ = self.hangup.recv(), if !announced => {
                    let Some(source) = self.source.clone() else {
                        stopping.cancel();
                        continue;
                    };
                    systemd.reloading();
                    match stopping.run_until_cancelled(self.reload(source, supervisor)).await {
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
                never = &mut shown => match never {},
            }
        }
        if !announced {
            systemd.stopping(AFTER_GRACE);
        }
    }

    async fn reload(&self, source: Global, supervisor: &mut Supervisor) -> Result<Config, Failure> {
        // A secret's file may be slow, and this thread also feeds systemd's watchdog.
        let read = tokio::task::spawn_blocking(move || source.read()).await;
        let read = read.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let mut config = self.flags.apply(read?)?;
        self.runs.apply(&mut config);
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
