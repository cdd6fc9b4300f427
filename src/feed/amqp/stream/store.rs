//! The right to move a durable, and the two places where its checkpoint can be kept.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lapin::options::QueueDeleteOptions;
use lapin::types::ShortString;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::exclusion;
use super::progress::Place;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::companion;
use crate::feed::amqp::fault::{Cause, Fault, Result};
use crate::feed::amqp::link::{Channel, Link};
use crate::feed::amqp::tap::{At, Tap};
use crate::feed::{Checkpoint, Durable};

const NOT_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A checkpoint, or with no `place` a claim, whose epoch is its own offset.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    /// Tells one claim from all others.
    claim: u32,
    #[serde(default)]
    epoch: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    place: Option<Place>,
}

/// The newest checkpoint that counts, and the claim under which it was written.
pub(super) struct Stored {
    pub claim: u32,
    pub place: Place,
}

/// Reads records in order, and ignores the checkpoints of a writer that has been succeeded.
#[derive(Default)]
struct Replay {
    epoch: u64,
    stored: Option<Stored>,
}

impl Replay {
    /// Returns the record's claim.
    fn read(&mut self, offset: u64, json: &[u8]) -> Result<u32> {
        let Record {
            claim,
            epoch,
            place,
        } = companion::decode(json)?;
        match place {
            None => self.epoch = offset,
            Some(place) if !place.is_sound() => {
                return Err(Fault::fatal("its offsets make no sense"));
            }
            Some(place) if epoch >= self.epoch => {
                *self = Self {
                    epoch,
                    stored: Some(Stored { claim, place }),
                }
            }
            Some(_) => {}
        }
        Ok(claim)
    }
}

pub(super) enum Store {
    Broker(ShortString),
    File(PathBuf),
}

impl Store {
    pub fn of(broker: &Broker, durable: &Durable) -> Result<Self> {
        let escaped = |name| utf8_percent_encode(name, NOT_IN_FILE_NAMES);
        Ok(match &durable.checkpoint {
            Checkpoint::Broker => {
                Self::Broker(broker.beside(&format!("checkpoint.{}", durable.name))?)
            }
            Checkpoint::Local(folder) => Self::File(folder.join(format!(
                "{}.{}.checkpoint",
                escaped(&broker.feed),
                escaped(&durable.name)
            ))),
        })
    }

    fn unreadable(&self, fault: Fault) -> Fault {
        let name = match self {
            Self::Broker(name) => format!("`{name}`"),
            Self::File(path) => path.display().to_string(),
        };
        Fault::fatal(format!(
            "cannot read the checkpoint in {name}: {}; restore it, or delete it and use `seek`",
            fault.message
        ))
    }

    /// Reads the checkpoint, and writes nothing.
    pub async fn read(&self, link: &Arc<Link>) -> Result<Option<Stored>> {
        let name = match self {
            Self::Broker(name) => name,
            Self::File(path) => return Ok(self.read_file(path).await?.stored),
        };
        let Some(newest) = companion::newest(link, name).await? else {
            return Ok(None);
        };
        let mut tap = Tap::open(link, name, At::First, u16::MAX).await?;
        let replay = self
            .replay(&mut tap, |offset, _| offset >= newest.offset)
            .await?;
        tap.close().await?;
        Ok(replay.stored)
    }

    async fn replay(&self, tap: &mut Tap, is_last: impl Fn(u64, u32) -> bool) -> Result<Replay> {
        let mut replay = Replay::default();
        loop {
            let entry = tap.next().await?;
            tap.spend(&entry);
            let claim = replay
                .read(entry.offset, &entry.message.data)
                .map_err(|f| self.unreadable(f))?;
            if is_last(entry.offset, claim) {
                return Ok(replay);
            }
        }
    }

    async fn read_file(&self, path: &Path) -> Result<Replay> {
        let mut replay = Replay::default();
        let json = match tokio::fs::read(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(replay),
            read => read.map_err(|error| self.unreadable(Fault::fatal(error)))?,
        };
        replay
            .read(0, &json)
            .map_err(|fault| self.unreadable(fault))?;
        if replay.stored.is_none() {
            return Err(self.unreadable(Fault::fatal("it holds no position")));
        }
        Ok(replay)
    }
}

/// The one right to move a durable: its lock, and an epoch that outranks all earlier writers.
pub(super) struct Claim {
    pub id: u32,
    pub channel: Channel,
    lock: ShortString,
    store: Store,
    epoch: u64,
}

impl Claim {
    /// Takes the lock on a new connection. `None`: another worker has it.
    pub async fn lock(broker: &Broker, durable: &Durable) -> Result<Option<Self>> {
        let store = Store::of(broker, durable)?;
        let taken = exclusion::take(broker, durable).await?;
        Ok(taken.map(|(channel, lock)| Self {
            id: fastrand::u32(..),
            channel,
            lock,
            store,
            epoch: 0,
        }))
    }

    /// Begins a new epoch, and returns the last checkpoint before it.
    pub async fn begin(&mut self) -> Result<Option<Stored>> {
        let replay = match &self.store {
            Store::File(path) => {
                let replay = self.store.read_file(path).await?;
                Replay {
                    epoch: replay.epoch.saturating_add(1),
                    ..replay
                }
            }
            Store::Broker(name) => {
                let link = &self.channel.link;
                companion::ensure(link, name).await?;
                // Only a write that follows the consume on the same channel is sure to be seen.
                let mut tap = Tap::on(link.confirming().await?, name, At::First, u16::MAX).await?;
                companion::append(
                    &tap.channel,
                    name,
                    &Record {
                        claim: self.id,
                        epoch: 0,
                        place: None,
                    },
                )
                .await?;
                let replay = self
                    .store
                    .replay(&mut tap, |_, claim| claim == self.id)
                    .await?;
                tap.close().await?;
                replay
            }
        };
        self.epoch = replay.epoch;
        // Repeating it keeps a long run of failed starts from pushing it out of retention.
        if let Some(Stored { claim, place }) = &replay.stored {
            self.put(*claim, place.clone()).await?;
        }
        Ok(replay.stored)
    }

    pub async fn write(&self, place: Place) -> Result<()> {
        self.put(self.id, place.storable()).await
    }

    async fn put(&self, claim: u32, place: Place) -> Result<()> {
        let record = Record {
            claim,
            epoch: self.epoch,
            place: Some(place),
        };
        let path = match &self.store {
            Store::Broker(name) => return companion::append(&self.channel, name, &record).await,
            Store::File(path) => path.clone(),
        };
        if self.store.read_file(&path).await?.epoch > self.epoch {
            return Err(Fault::passing("another worker has taken the durable over"));
        }
        let json = companion::encode(&record)?;
        let write = move || {
            replace(&path, &json).map_err(|error| {
                use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
                let cause = match error.kind() {
                    StorageFull | QuotaExceeded | FileTooLarge => Cause::Passing,
                    _ => Cause::Fatal,
                };
                Fault::new(
                    cause,
                    format!("cannot write the checkpoint {}: {error}", path.display()),
                )
            })
        };
        tokio::task::spawn_blocking(write)
            .await
            .map_err(Fault::passing)?
    }

    /// Deletes the checkpoint.
    pub async fn erase(&self) -> Result<()> {
        match &self.store {
            Store::Broker(name) => self.delete(name).await,
            Store::File(path) => match tokio::fs::remove_file(path).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Fault::fatal(
                    format!("cannot delete {}: {error}", path.display()),
                )),
                _ => Ok(()),
            },
        }
    }

    async fn delete(&self, queue: &ShortString) -> Result<()> {
        self.channel
            .queue_delete(queue.clone(), QueueDeleteOptions::default())
            .await?;
        Ok(())
    }

    /// Frees the lock before it returns, which closing the connection does only soon after.
    pub async fn release(self) {
        _ = tokio::time::timeout(std::time::Duration::from_secs(2), self.delete(&self.lock)).await;
        self.channel.link.close().await;
    }
}

/// Writes a file so that a crash leaves either the old content or the new.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path
        .parent()
        .filter(|folder| *folder != Path::new(""))
        .unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    std::fs::File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str = concat!(
        r#"{"version":1,"claim":77,"epoch":4,"place":{"next":500,"open":[[390,399],[450,450]],"#,
        r#""witness":{"offset":499,"fingerprint":12345},"#,
        r#""lost":{"first":1,"last":9,"noticed":"2026-01-05T10:00:00Z"}}}"#
    );

    #[test]
    fn version_1_reads_and_writes_as_it_always_has() {
        let record: Record = companion::decode(SAMPLE.as_bytes()).unwrap();
        let place = record.place.as_ref().unwrap();
        assert_eq!((place.position(), place.open_count()), (Some(390), 11));
        assert_eq!(companion::encode(&record).unwrap(), SAMPLE.as_bytes());
    }

    #[test]
    fn a_checkpoint_from_before_the_newest_claim_is_ignored() {
        let mut replay = Replay::default();
        replay.read(5, SAMPLE.as_bytes()).unwrap();
        replay.read(6, br#"{"version":1,"claim":78}"#).unwrap();
        replay
            .read(7, SAMPLE.replace("500", "900").as_bytes())
            .unwrap();
        assert_eq!(replay.stored.unwrap().place.next, Some(500));
    }

    #[test]
    fn offsets_out_of_order_or_beyond_reason_are_refused() {
        for (good, bad) in [
            ("[390,399]", "[399,390]"),
            ("500", "450"),
            ("[450,450]", "[1,2]"),
        ] {
            assert!(
                Replay::default()
                    .read(0, SAMPLE.replace(good, bad).as_bytes())
                    .is_err(),
                "{bad}"
            );
        }
    }

    proptest! {
        #[test]
        fn a_damaged_checkpoint_never_panics(at in 0..SAMPLE.len(), patch in "[0-9\\[\\],\"{}a-z]{0,22}") {
            let damaged = format!("{}{patch}{}", &SAMPLE[..at], &SAMPLE[at + 1..]);
            let mut replay = Replay::default();
            if replay.read(0, damaged.as_bytes()).is_ok() {
                prop_assert!(replay.stored.is_none_or(|stored| stored.place.is_sound()));
            }
        }
    }
}
