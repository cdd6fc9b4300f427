//! One turn as a durable's active worker: the state that its reader and its settler share.

use std::ops::{Deref, DerefMut, RangeInclusive};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::checkpoint::CheckpointData;
use super::claim::{Claim, Saved};
use super::progress::Progress;
use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::mutex::lock;

/// A crash repeats about a second of work. Checkpoints fall on the clock's whole
/// seconds, so that a process with many sessions wakes once for them all.
fn until_checkpoint() -> Duration {
    let past = Timestamp::now().subsec_nanosecond().unsigned_abs();
    Duration::from_secs(1) - Duration::new(0, past)
}

/// A session's progress, locked. Changing it wakes the task that stores it, which sleeps otherwise.
pub(super) struct ProgressGuard<'a> {
    progress: MutexGuard<'a, Progress>,
    /// Taken at the first change.
    changed: Option<&'a Notify>,
}

impl Deref for ProgressGuard<'_> {
    type Target = Progress;

    fn deref(&self) -> &Progress {
        &self.progress
    }
}

impl DerefMut for ProgressGuard<'_> {
    fn deref_mut(&mut self) -> &mut Progress {
        if let Some(changed) = self.changed.take() {
            changed.notify_one();
        }
        &mut self.progress
    }
}

/// Each subscription has its own, so a late result cannot touch a later subscription.
pub(super) struct Session {
    claim: u32,
    progress: Mutex<Progress>,
    changed: Notify,
    ended: CancellationToken,
    fault: OnceLock<Fault>,
    /// Asks for a checkpoint before the next is due.
    save_now: Notify,
    /// The checkpoint that is stored. `None` while an alarm holds up a newer one.
    stored: watch::Sender<Option<CheckpointData>>,
    /// The position of the last checkpoint that was stored, which an alarm does not take back.
    stored_position: Mutex<Option<u64>>,
    /// A gap at the stream's end that the reader has yet to report.
    trailing_gap: watch::Sender<Option<RangeInclusive<u64>>>,
}

impl Session {
    /// A session at `checkpoint`, which is stored already.
    pub fn new(claim: u32, checkpoint: CheckpointData) -> Self {
        Self {
            claim,
            progress: Mutex::new(Progress::new(&checkpoint)),
            changed: Notify::new(),
            ended: CancellationToken::new(),
            fault: OnceLock::new(),
            save_now: Notify::new(),
            stored_position: Mutex::new(checkpoint.position()),
            stored: watch::Sender::new(Some(checkpoint)),
            trailing_gap: watch::Sender::default(),
        }
    }

    pub fn claim(&self) -> u32 {
        self.claim
    }

    pub fn progress(&self) -> ProgressGuard<'_> {
        ProgressGuard {
            progress: lock(&self.progress),
            changed: Some(&self.changed),
        }
    }

    /// Where the next worker would begin if this one died now.
    pub fn stored_position(&self) -> Option<u64> {
        *lock(&self.stored_position)
    }

    /// Cancelling it ends the session.
    pub fn ended(&self) -> &CancellationToken {
        &self.ended
    }

    pub fn fail(&self, fault: Fault) {
        _ = self.fault.set(fault);
        self.ended.cancel();
    }

    /// Why the session ended.
    pub fn fault(&self) -> Fault {
        self.fault.get().cloned().unwrap_or_else(Fault::closed)
    }

    /// Stores the progress whenever it has changed, and once more at the end.
    pub async fn save_until_ended(&self, claim: &mut Claim) -> Result<()> {
        loop {
            let due = async {
                // What an alarm held up is tried again, whether or not it has changed.
                if self.stored.borrow().is_some() {
                    self.changed.notified().await;
                }
                sleep(until_checkpoint()).await;
            };
            let mut lost = None;
            tokio::select! {
                () = due => {}
                fault = claim.lost() => lost = Some(fault),
                () = self.save_now.notified() => {}
                () = self.ended.cancelled() => {}
            }
            let is_last = self.ended.is_cancelled();
            if is_last && self.progress().in_flight() == 0 {
                self.progress().release();
            }
            let checkpoint = self.progress().checkpoint();
            let mut saved = Saved::Yes;
            if self.stored.borrow().as_ref() != Some(&checkpoint) {
                saved = claim.save(checkpoint.clone()).await?;
                let stored = matches!(saved, Saved::Yes).then_some(checkpoint);
                if let Some(stored) = &stored {
                    *lock(&self.stored_position) = stored.position();
                }
                self.stored.send_replace(stored);
            }
            if is_last {
                return saved.or_fail();
            }
            lost.map_or(Ok(()), Err)?;
        }
    }

    /// Stores the progress now. Returns false if an alarm holds that up.
    pub async fn flush(&self) -> Result<bool> {
        let mut stored = self.stored.subscribe();
        // The first write to end may have begun before the last settlement.
        for _ in 0..2 {
            let checkpoint = self.progress().checkpoint();
            if stored.borrow_and_update().as_ref() == Some(&checkpoint) {
                break;
            }
            self.save_now.notify_one();
            let saved = self.ended.run_until_cancelled(stored.changed()).await;
            _ = saved.ok_or_else(|| self.fault())?;
            if stored.borrow().is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Has the reader report a gap at the stream's end, and waits until it has.
    pub async fn report_trailing_gap(&self, gap: RangeInclusive<u64>) -> Result<()> {
        self.trailing_gap.send_replace(Some(gap));
        let mut gaps = self.trailing_gap.subscribe();
        let taken = async { gaps.wait_for(Option::is_none).await.is_ok() };
        let taken = self.ended.run_until_cancelled(taken).await;
        taken.map(drop).ok_or_else(|| self.fault())
    }

    /// Waits for a gap to report. Cancel-safe.
    pub async fn take_trailing_gap(&self) -> RangeInclusive<u64> {
        loop {
            _ = self
                .trailing_gap
                .subscribe()
                .wait_for(Option::is_some)
                .await;
            if let Some(gap) = self.trailing_gap.send_replace(None) {
                return gap;
            }
        }
    }
}
