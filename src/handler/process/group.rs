//! A child and the process group that it leads.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::Child;
use tokio::time::{sleep, timeout};

/// From `TERM` to `KILL`. With the default grace, a stop fits Kubernetes' 30 s.
const TERM_GRACE: Duration = Duration::from_secs(2);

/// A killed orphan that nobody reaps still counts as a member, so this wait is short.
const KILL_GRACE: Duration = Duration::from_millis(500);

/// Dropping it, as a runtime does when it shuts down, kills the group.
pub(super) struct Group {
    leader: Child,
    /// `None` once the group is no longer ours to signal.
    id: Option<Pid>,
}

impl Group {
    pub fn new(leader: Child) -> Self {
        let id = leader
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Self { leader, id }
    }

    /// Waits for the leader.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.leader.wait().await
    }

    /// Leaves the members that still run alone.
    pub fn release(&mut self) {
        self.id = None;
    }

    /// Sends `TERM`, then `KILL`, and returns once the group is gone.
    pub async fn end(&mut self) {
        self.signal(Signal::TERM);
        // A stopped process acts on TERM only when it runs again.
        self.signal(Signal::CONT);
        if timeout(TERM_GRACE, self.emptied()).await.is_err() {
            self.signal(Signal::KILL);
            // The leader may have moved to another group.
            let _ = self.leader.start_kill();
            let _ = timeout(KILL_GRACE, self.emptied()).await;
        }
        self.release();
    }

    /// Polls, since nothing tells a process that its grandchildren have exited.
    async fn emptied(&mut self) {
        let _ = self.leader.wait().await;
        while self
            .id
            .is_some_and(|id| test_kill_process_group(id).is_ok())
        {
            sleep(Duration::from_millis(10)).await;
        }
    }

    fn signal(&self, signal: Signal) {
        if let Some(id) = self.id {
            // It fails when the group is empty already.
            let _ = kill_process_group(id, signal);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
