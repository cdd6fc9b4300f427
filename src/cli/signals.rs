//! Turns `SIGTERM` and `SIGINT` into cancellation.

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{Exit, Failure};

/// What the signals so far have asked for.
#[derive(Clone, Default)]
pub(super) struct Signals {
    /// Cancelled by the first signal: finish what has started.
    pub stop: CancellationToken,
    /// Cancelled by the second: do not wait for the grace.
    pub abort: CancellationToken,
}

impl Signals {
    /// From here on the two signals no longer end the process by themselves.
    pub fn install() -> Result<Self, Failure> {
        let mut terminate = listen(SignalKind::terminate())?;
        let mut interrupt = listen(SignalKind::interrupt())?;
        let (stop, abort) = (CancellationToken::new(), CancellationToken::new());
        let steps = [
            (
                stop.clone(),
                "stopping; a second signal cuts the grace short",
            ),
            (abort.clone(), "stopping at once"),
        ];
        tokio::spawn(async move {
            for (token, meaning) in steps {
                let signal = tokio::select! {
                    _ = terminate.recv() => "SIGTERM",
                    _ = interrupt.recv() => "SIGINT",
                };
                tracing::info!(event = "signal_received", signal, "{meaning}");
                token.cancel();
            }
        });
        Ok(Self { stop, abort })
    }

    /// Drops `work` at the first signal, and does not begin it after one.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(Self::failure()),
            result = work => Ok(result),
        }
    }

    /// How a command ends that a signal has cut short.
    pub fn failure() -> Failure {
        Failure::new(Exit::Stopped, "stopped by a signal")
    }
}

pub(super) fn listen(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|error| Failure::failed(format!("cannot listen for signals: {error}")))
}
