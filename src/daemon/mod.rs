//! Runs a config's pipelines together: supervision, reload, the admin endpoint and systemd's notices.

mod admin;
mod error;
mod partition_status;
mod plan;
pub(crate) mod registry;
mod runner;
mod slot;
mod supervisor;
pub(crate) mod systemd;

use tokio_util::sync::CancellationToken;

use crate::config::{Config, Handlers};
use crate::handler::{Handler, SharedHandler};
use crate::pipeline::Report;
pub use error::StartError;
pub(crate) use partition_status::PartitionStatus;
pub(crate) use supervisor::{CLOSE_TIMEOUT, Supervisor};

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
    ///
    /// Several pipelines may name one handler. Each calls its [`start`](Handler::start),
    /// and only the last to end calls its [`stop`](Handler::stop).
    #[must_use]
    pub fn handler(mut self, name: impl Into<String>, handler: impl Handler) -> Self {
        self.handlers
            .insert(name.into(), SharedHandler::new(handler));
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
