//! The memory stream's public methods, and its [`Feed`] implementation.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::cursor::Cursor;
use super::membership::Membership;
use super::progress::Termination;
use super::shared::SharedLog;
use super::subscription;
use crate::feed::{
    Depth, Durable, Failures, Feed, FeedError, Marker, Publisher, Shortfall, Start, Subscribe,
    Subscription, Terms,
};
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
pub struct MemoryStream(Arc<SharedLog>);

impl MemoryStream {
    /// An empty stream named `memory`, which keeps everything.
    pub fn new() -> Self {
        Self::named("memory")
    }

    /// An empty stream whose name appears in logs, errors and unit ids.
    pub fn named(name: impl AsRef<str>) -> Self {
        Self(Arc::new(SharedLog::new(name.as_ref().into())))
    }

    /// Appends an entry with only a body, and returns its offset.
    pub fn publish(&self, body: impl Into<Bytes>) -> u64 {
        self.publish_unit(Unit::new(body))
    }

    /// Appends an entry with this unit's body, headers and key, and returns its offset.
    pub fn publish_unit(&self, unit: Unit) -> u64 {
        self.0.change(|log| log.append(unit))
    }

    /// Opens a cursor on a durable, which starts at the oldest entry if it is new.
    /// Each delivery is the cursor's own for `ack_wait`.
    pub fn cursor(&self, durable: impl Into<String>, ack_wait: Duration) -> Cursor {
        let mut durable = Durable::new(durable);
        durable.lease = ack_wait;
        Cursor::new(Membership::new(&self.0, &durable))
    }

    /// Writes the end marker of this run, so that a job can end.
    pub fn seal(&self, run: impl Into<String>) {
        let mut marker = Marker::new(run);
        let mut log = self.0.log();
        marker.sealed = Some(log.now());
        log.marker = Some(marker);
    }

    /// Removes the end marker.
    pub fn unseal(&self) {
        self.0.log().marker = None;
    }

    /// Ends all delivery, even of entries that still wait. Cursors get `None`,
    /// and a pipeline fails as it does on a deleted stream.
    pub fn close(&self) {
        self.0.change(|log| log.closed = true);
    }

    /// The entries retained, oldest first, settled or not.
    pub fn entries(&self) -> Vec<Unit> {
        self.0.log().entries().cloned().collect()
    }

    /// How many entries this durable has acknowledged.
    pub fn acknowledged(&self, durable: &str) -> u64 {
        let log = self.0.log();
        log.durables.get(durable).map_or(0, |d| d.acknowledged)
    }

    /// The entries that this durable has terminated, in the order that it did so.
    pub fn terminations(&self, durable: &str) -> Vec<Termination> {
        let log = self.0.log();
        let progress = log.durables.get(durable);
        progress.map_or_else(Vec::new, |d| d.terminations.clone())
    }
}

impl Default for MemoryStream {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MemoryStream").field(&self.0.name()).finish()
    }
}

#[async_trait]
impl Feed for MemoryStream {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn terms(&self) -> Terms {
        Terms {
            log: true,
            ..Terms::default()
        }
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        drop(self.0.open_log()?);
        if !request.durable.subjects.is_empty() {
            let message = "a memory stream has no subjects; remove `subjects`";
            return Err(FeedError::fatal(self.name(), message));
        }
        if request.in_order {
            let mut log = self.0.log();
            let progress = log.join(&request.durable);
            if progress.members > 0 {
                return Ok(None);
            }
            progress.end_delays();
        }
        Ok(Some(subscription::open(&self.0, &request.durable)))
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        Ok(self.0.open_log()?.depth(durable))
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        Ok(self.0.open_log()?.marker.clone())
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        self.0.open_log()?.marker = marker.cloned();
        Ok(())
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        Ok(Box::new(MemoryPublisher(Arc::clone(&self.0))))
    }

    async fn audit(
        &self,
        durable: &Durable,
        _marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        let log = self.0.open_log()?;
        let lost = log.durables.get(&durable.name).map_or(0, |d| d.lost);
        let why = || format!("retention dropped {lost} entries that were not settled");
        Ok((lost > 0).then(|| Shortfall::Dropped(why())))
    }

    async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        // Copied first, since `visit` may use the stream.
        let units = match durable {
            Some(durable) => self.0.open_log()?.unsettled(durable),
            None => self.0.open_log()?.entries().cloned().collect(),
        };
        units.into_iter().all(visit);
        Ok(())
    }

    async fn span(&self) -> Result<Option<RangeInclusive<u64>>, FeedError> {
        Ok(self.0.open_log()?.span())
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        let mut log = self.0.idle_log(durable)?;
        let moved = log.starting_at(to);
        log.durables.insert(durable.name.clone(), moved);
        Ok(())
    }

    async fn forget(&self, durable: &Durable) -> Result<(), FeedError> {
        self.0.idle_log(durable)?.durables.remove(&durable.name);
        Ok(())
    }

    async fn purge(&self, _durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        Ok(Some(self.0.open_log()?.purge()))
    }
}

struct MemoryPublisher(Arc<SharedLog>);

#[async_trait]
impl Publisher for MemoryPublisher {
    async fn publish(&self, units: &[Unit]) -> Result<Failures, FeedError> {
        drop(self.0.open_log()?);
        self.0.change(|log| {
            for unit in units {
                log.append(unit.clone());
            }
        });
        Ok(Failures::new())
    }
}
