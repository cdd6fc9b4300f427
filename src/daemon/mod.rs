//! Runs a config's pipelines together: supervision, reload, the admin endpoint and systemd's notices.

mod admin;
pub(crate) mod board;
mod plan;
mod supervisor;
pub(crate) mod systemd;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::config::{Config, ConfigError, Handlers};
use crate::handler::Handler;
use crate::pipeline::Report;
pub(crate) use supervisor::Supervisor;

/// How long an exit waits for a goodbye to the brokers. Nothing depends on one.
pub(crate) const GOODBYE: Duration = Duration::from_secs(3);

/// Runs every pipeline of a [`Config`], as `feedmill run` does, with Rust handlers among them.
///
/// It serves the config's admin endpoint. It installs no signal handler and no logger.
///
/// ```
/// use feedmill::{Answer, Batch, CancellationToken, Config, Daemon, Handler, Outcome};
///
/// struct Count;
///
/// #[feedmill::async_trait]
/// impl Handler for Count {
///     async fn handle(&self, batch: &Batch) -> Answer {
///         println!("{} orders", batch.units.len());
///         Answer::Done
///     }
/// }
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("feedmill.toml");
/// std::fs::write(&path, r#"
///     state_dir = "state"
///     feeds.orders.kind = "local"
///
///     [pipelines.count]
///     feed = "orders"
///     handler = { kind = "rust", name = "count" }
///     end = { when = "empty" }
/// "#)?;
///
/// let daemon = Daemon::new(Config::load(&path)?).handler("count", Count);
/// let reports = daemon.run(CancellationToken::new()).await?;
/// assert_eq!(reports[0].outcome, Outcome::Completed);
/// # Ok(())
/// # }
/// ```
pub struct Daemon {
    config: Config,
    handlers: Handlers,
}

impl Daemon {
    /// A daemon with no Rust handlers yet.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            handlers: Handlers::new(),
        }
    }

    /// Registers what `handler = { kind = "rust", name = ".." }` means.
    #[must_use]
    pub fn handler(mut self, name: impl Into<String>, handler: impl Handler) -> Self {
        self.handlers.insert(name.into(), Arc::new(handler));
        self
    }

    /// Runs until every pipeline has ended, and returns their reports in the config's order.
    ///
    /// A job ends with its verdict. Any other pipeline ends when `stop` is
    /// cancelled, and is restarted if it fails; but while one of those is
    /// present, a fatal error at start-up ends them all.
    ///
    /// Dropping the future is like a crash: nothing is lost, but units may be handled again.
    pub async fn run(self, stop: CancellationToken) -> Result<Vec<Report>, StartError> {
        let mut supervisor =
            Supervisor::new(&self.config, self.handlers, &stop, CancellationToken::new()).await?;
        supervisor.launch();
        while supervisor.step().await {}
        Ok(supervisor.finish().await)
    }
}

pub(crate) fn log_warnings(config: &Config) {
    for warning in &config.warnings {
        tracing::warn!(event = "config_warning", "{warning}");
    }
}

/// Why a [`Daemon`] did not start. Nothing was consumed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The config has only feeds.
    #[error("the config has nothing under [pipelines] to run")]
    NoPipelines,
    /// A pipeline names a program or a Rust handler that is not there.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The admin endpoint cannot listen.
    #[error("the admin endpoint cannot listen on {0}: {1}")]
    Admin(SocketAddr, io::Error),
}
