//! Tells systemd what the daemon is doing, and feeds its watchdog while every pipeline's loop turns.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::registry::{StatusRegistry, views};
use crate::pipeline::Outcome;
use crate::pipeline::monitor::State;

/// Readiness waits this long for the brokers' first answers, so that a wrong
/// name or login fails `systemctl start`, yet a broker that is down does not hold it up.
const FIRST_ANSWERS: Duration = Duration::from_secs(2);
const STARTING_TICK: Duration = Duration::from_millis(50);
const TICK: Duration = Duration::from_secs(2);
/// Notices beyond this many are dropped, if nobody reads the socket.
const BACKLOG: usize = 64;

/// Sends notices in order, from a thread of its own, since a send can block.
/// The runtime's shutdown gives the last ones a moment to leave. It does nothing unless systemd gave us a socket.
pub(crate) struct Systemd {
    notices: Option<mpsc::Sender<Vec<String>>>,
    watchdog: Option<Duration>,
}

impl Systemd {
    pub fn connect() -> Self {
        let notices = std::env::var_os("NOTIFY_SOCKET").map(|socket| {
            let (sender, notices) = mpsc::channel(BACKLOG);
            tokio::task::spawn_blocking(move || deliver(&socket, notices));
            sender
        });
        Self {
            notices,
            watchdog: sd_notify::watchdog_enabled(),
        }
    }

    /// Announces readiness, then keeps the status line and the watchdog going.
    pub async fn attend(&self, registry: StatusRegistry) {
        if self.notices.is_none() {
            return;
        }
        let watchdog = self.watchdog;
        let tick = watchdog.map_or(TICK, |limit| (limit / 4).clamp(STARTING_TICK, TICK));
        let (began, mut ready, mut last_status) = (Instant::now(), false, String::new());
        loop {
            let views = views(&registry);
            let views = || views.iter().map(|(_, view)| view);
            let mut notice = Vec::new();
            let status = summary(&registry);
            if !ready {
                let answered = views()
                    .all(|view| !matches!(view.status.state, State::Starting | State::Ended));
                let failed = views().any(|view| view.details.outcome == Some(Outcome::Failed));
                ready = !failed && (answered || began.elapsed() >= FIRST_ANSWERS);
                notice.extend(ready.then_some(NotifyState::Ready));
            }
            if ready && watchdog.is_some() && views().all(|view| !view.is_wedged()) {
                notice.push(NotifyState::Watchdog);
            }
            if ready && status != last_status {
                notice.push(NotifyState::Status(&status));
                last_status.clone_from(&status);
            }
            self.send(&notice);
            sleep(if ready { tick } else { STARTING_TICK }).await;
        }
    }

    pub fn reloading(&self) {
        let now = NotifyState::monotonic_usec_now().ok();
        self.send(
            &[NotifyState::Reloading]
                .into_iter()
                .chain(now)
                .collect::<Vec<_>>(),
        );
    }

    /// Ends a reload, whether or not the new config was taken.
    pub fn reloaded(&self) {
        self.send(&[NotifyState::Ready]);
    }

    /// Also asks for the time that the stop may take, should the unit's timeout be shorter.
    pub fn stopping(&self, within: Duration) {
        let micros = within.as_micros().try_into().unwrap_or(u32::MAX);
        self.send(&[
            NotifyState::Stopping,
            NotifyState::ExtendTimeoutUsec(micros),
        ]);
    }

    fn send(&self, states: &[NotifyState<'_>]) {
        if let (Some(sender), false) = (&self.notices, states.is_empty()) {
            let _ = sender.try_send(states.iter().map(ToString::to_string).collect());
        }
    }
}

fn deliver(socket: &OsStr, mut notices: mpsc::Receiver<Vec<String>>) {
    let mut warned = false;
    while let Some(lines) = notices.blocking_recv() {
        if let (Err(error), false) = (notify(socket, &lines), warned) {
            tracing::warn!(
                event = "notify_failed",
                "cannot send to $NOTIFY_SOCKET: {error}"
            );
            warned = true;
        }
    }
}

/// `sd_notify` takes every address for a path, but one that begins with `@` is abstract.
fn notify(socket: &OsStr, lines: &[String]) -> io::Result<()> {
    let address = match socket.as_encoded_bytes() {
        #[cfg(target_os = "linux")]
        [b'@', name @ ..] => {
            use std::os::linux::net::SocketAddrExt;
            SocketAddr::from_abstract_name(name)?
        }
        _ => SocketAddr::from_pathname(socket)?,
    };
    let message = lines.join("\n") + "\n";
    UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address)?;
    Ok(())
}

/// One line, such as `2 active, 1 reconnecting (load); 5210 handled, 0 dead-lettered`.
fn summary(registry: &StatusRegistry) -> String {
    let views = views(registry);
    let mut by_state: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let (mut handled, mut dead) = (0, 0);
    for (entry, view) in &views {
        by_state
            .entry((!view.is_ready(), view.state()))
            .or_default()
            .push(&*entry.name);
        handled += view.status.totals.handled;
        dead += view.status.totals.dead_lettered;
    }
    let states = by_state
        .iter()
        .map(|((unready, state), names)| match unready {
            true if names.len() <= 3 => format!("{} {state} ({})", names.len(), names.join(", ")),
            _ => format!("{} {state}", names.len()),
        });
    let states = states.collect::<Vec<_>>().join(", ");
    format!("{states}; {handled} handled, {dead} dead-lettered")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::watch;

    use super::*;
    use crate::daemon::registry::Entry;

    #[tokio::test(start_paused = true)]
    async fn a_wedged_loop_starves_the_watchdog() {
        let entry = Arc::new(Entry::new(&"load".into()));
        let turn = || {
            entry
                .monitor
                .status
                .send_modify(|status| status.turned = Some(Instant::now()))
        };
        let registry = watch::channel(vec![Arc::clone(&entry)]).1;
        let (sender, mut notices) = mpsc::channel(BACKLOG);
        let systemd = Systemd {
            notices: Some(sender),
            watchdog: Some(Duration::from_secs(8)),
        };
        tokio::spawn(async move { systemd.attend(registry).await });
        let mut fed_within = async |seconds| {
            sleep(Duration::from_secs(seconds)).await;
            let lines: Vec<_> = std::iter::from_fn(|| notices.try_recv().ok())
                .flatten()
                .collect();
            lines.contains(&"WATCHDOG=1".into())
        };
        turn();
        assert!(fed_within(21).await);
        assert!(!fed_within(60).await);
        turn();
        assert!(fed_within(3).await);
    }
}
