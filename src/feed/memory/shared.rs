//! A memory stream's log behind its lock, and the means to wait for it to change.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use tokio::time::Instant;

use super::log::Log;
use crate::feed::{Durable, FeedError};

pub(super) struct SharedLog {
    name: Arc<str>,
    log: Mutex<Log>,
    /// Notified whenever an entry may be due sooner than a waiting reader expects.
    changed: Notify,
}

impl SharedLog {
    pub fn new(name: Arc<str>) -> Self {
        Self {
            log: Mutex::new(Log::new(Arc::clone(&name))),
            name,
            changed: Notify::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Edits the log, then wakes the readers.
    pub fn change<T>(&self, edit: impl FnOnce(&mut Log) -> T) -> T {
        let result = edit(&mut self.log());
        self.changed.notify_waiters();
        result
    }

    /// Tries `attempt` at each change to the log, and at each time that it asks for.
    pub async fn wait<T>(
        &self,
        mut attempt: impl FnMut(&mut Log) -> Result<T, Option<Instant>>,
    ) -> T {
        // A reader that never waits must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        loop {
            let changed = pin!(self.changed.notified());
            let outcome = attempt(&mut self.log());
            match outcome {
                Ok(found) => return found,
                Err(Some(due)) => drop(tokio::time::timeout_at(due, changed).await),
                Err(None) => changed.await,
            }
        }
    }

    pub fn open_log(&self) -> Result<MutexGuard<'_, Log>, FeedError> {
        let log = self.log();
        if log.closed {
            Err(self.closed())
        } else {
            Ok(log)
        }
    }

    pub fn closed(&self) -> FeedError {
        FeedError::fatal(&self.name, "the memory stream is closed")
    }

    /// The log, as long as nobody is reading for this durable.
    pub fn idle_log(&self, durable: &Durable) -> Result<MutexGuard<'_, Log>, FeedError> {
        let (log, name) = (self.open_log()?, &durable.name);
        if log.durables.get(name).is_some_and(|d| d.members > 0) {
            let message = format!("a worker holds the durable `{name}`; stop it first");
            return Err(FeedError::fatal(&self.name, message));
        }
        Ok(log)
    }
}
