//! A stream with JetStream's semantics and no server, for tests.
//!
//! It runs on Tokio's clock, so under paused time an hour's ack wait passes at once.

mod cursor;
mod feed;
mod log;
mod progress;

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::Instant;

pub use cursor::{Cursor, Delivery};

use self::cursor::Holder;
use self::log::Log;
use super::{Durable, Marker};
use crate::unit::Unit;

/// A log in this process. Clones share it.
///
/// Read it with [`Cursor`]s, or give it to a pipeline as its [`Feed`](crate::Feed).
/// Offsets count from 1.
///
/// ```
/// use std::time::Duration;
/// use feedmill::memory::MemoryStream;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), feedmill::FeedError> {
/// let stream = MemoryStream::new();
/// stream.publish("hello");
///
/// let mut cursor = stream.cursor("greeter", Duration::from_secs(30));
/// assert_eq!(cursor.next().await?.unwrap().deliveries, 1);
/// cursor.nak(Duration::from_secs(3600)).await?;
///
/// let again = cursor.next().await?.unwrap();
/// assert_eq!((&again.body[..], again.deliveries), (&b"hello"[..], 2));
/// cursor.ack().await?;
/// assert_eq!(stream.acknowledged("greeter"), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct MemoryStream(Arc<Shared>);

struct Shared {
    name: Arc<str>,
    log: Mutex<Log>,
    /// Rung whenever an entry may be due sooner than a waiting reader expects.
    changed: Notify,
}

/// An entry that a durable ended without doing it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Termination {
    /// The entry's offset.
    pub offset: u64,
    /// The reason, if one was given.
    pub reason: Option<String>,
}

impl MemoryStream {
    /// An empty stream named `memory`, which keeps everything.
    pub fn new() -> Self {
        Self::named("memory")
    }

    /// An empty stream whose name appears in logs, errors and unit ids.
    pub fn named(name: impl AsRef<str>) -> Self {
        let name: Arc<str> = name.as_ref().into();
        Self(Arc::new(Shared {
            log: Mutex::new(Log::new(Arc::clone(&name))),
            name,
            changed: Notify::new(),
        }))
    }

    /// Appends an entry with only a body, and returns its offset.
    pub fn publish(&self, body: impl Into<Bytes>) -> u64 {
        self.publish_unit(Unit::new(body))
    }

    /// Appends an entry with this unit's body, headers and key, and returns its offset.
    pub fn publish_unit(&self, unit: Unit) -> u64 {
        self.change(|log| log.append(unit))
    }

    /// Opens a cursor on a durable, which starts at the oldest entry if it is new.
    /// Each delivery is the cursor's own for `ack_wait`.
    pub fn cursor(&self, durable: impl Into<String>, ack_wait: Duration) -> Cursor {
        let mut durable = Durable::new(durable);
        durable.lease = ack_wait;
        Cursor::new(Holder::new(self, &durable))
    }

    /// Writes the end marker of this run, so that a job can end.
    pub fn seal(&self, run: impl Into<String>) {
        self.log().marker = Some(Marker::new(run));
    }

    /// Removes the end marker.
    pub fn unseal(&self) {
        self.log().marker = None;
    }

    /// Ends all delivery, even of entries that still wait. Cursors get `None`,
    /// and a pipeline fails as it does on a deleted stream.
    pub fn close(&self) {
        self.change(|log| log.closed = true);
    }

    /// The entries retained, oldest first, settled or not.
    pub fn entries(&self) -> Vec<Unit> {
        self.log().entries().cloned().collect()
    }

    /// How many entries this durable has acknowledged.
    pub fn acknowledged(&self, durable: &str) -> u64 {
        let log = self.log();
        log.durables.get(durable).map_or(0, |d| d.acknowledged)
    }

    /// The entries that this durable has terminated, in the order that it did so.
    pub fn terminations(&self, durable: &str) -> Vec<Termination> {
        let log = self.log();
        let progress = log.durables.get(durable);
        progress.map_or_else(Vec::new, |d| d.terminations.clone())
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.0.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Edits the log, then wakes the readers.
    fn change<T>(&self, edit: impl FnOnce(&mut Log) -> T) -> T {
        let result = edit(&mut self.log());
        self.0.changed.notify_waiters();
        result
    }

    /// Tries `attempt` at each change to the log, and at each time that it asks for.
    async fn wait<T>(&self, mut attempt: impl FnMut(&mut Log) -> Result<T, Option<Instant>>) -> T {
        // A reader that never waits must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        loop {
            let changed = pin!(self.0.changed.notified());
            let outcome = attempt(&mut self.log());
            match outcome {
                Ok(found) => return found,
                Err(Some(due)) => drop(tokio::time::timeout_at(due, changed).await),
                Err(None) => changed.await,
            }
        }
    }
}

impl Default for MemoryStream {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MemoryStream").field(&self.0.name).finish()
    }
}
