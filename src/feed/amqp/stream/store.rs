//! The two places where a durable's checkpoint can be kept: a companion stream, or a file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lapin::options::QueueDeleteOptions;
use lapin::types::ShortString;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::record::{History, Record, Stored};
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::companion;
use crate::feed::amqp::fault::{Cause, Fault, Result};
use crate::feed::amqp::link::{Channel, Link};
use crate::feed::amqp::stream_consumer::{At, StreamConsumer};
use crate::feed::{Checkpoint, Durable};

const NOT_IN_FILE_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// How many of a partition's newest records are read first, since a worker takes many partitions
/// at once. A former owner has stopped writing by the next one's claim, so few can be out of date.
const RECENT: u64 = 32;

/// How much of a companion stream is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    All,
    /// The [`RECENT`] records, and all only if those hold no checkpoint.
    Recent,
}

pub(super) enum Store {
    Broker(ShortString, Reach),
    File(PathBuf),
}

impl Store {
    pub fn of(broker: &Broker, durable: &Durable) -> Result<Self> {
        let escaped = |name| utf8_percent_encode(name, NOT_IN_FILE_NAMES);
        Ok(match &durable.checkpoint {
            Checkpoint::Broker => {
                let reach = broker.partition().map_or(Reach::All, |_| Reach::Recent);
                let name = broker.beside(&format!("checkpoint.{}", durable.name))?;
                Self::Broker(name, reach)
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
            Self::Broker(name, _) => format!("`{name}`"),
            Self::File(path) => path.display().to_string(),
        };
        Fault::fatal(format!(
            "cannot read the checkpoint in {name}: {}; restore it, or delete it and use `seek`",
            fault.message
        ))
    }

    /// Reads the checkpoint, and writes nothing. A companion stream also gives the offset of its newest record.
    pub async fn read(&self, link: &Arc<Link>) -> Result<(Option<Stored>, Option<u64>)> {
        let (name, reach) = match self {
            Self::Broker(name, reach) => (name, *reach),
            Self::File(path) => return Ok((self.newest_in(self.read_file(path).await?)?, None)),
        };
        let Some(newest) = companion::newest(link, name).await? else {
            return Ok((None, None));
        };
        let history = self.read_up_to(link, name, reach, newest.offset).await?;
        Ok((self.newest_in(history)?, Some(newest.offset)))
    }

    /// The history that ends with the record at `last`.
    async fn read_up_to(
        &self,
        link: &Arc<Link>,
        name: &ShortString,
        reach: Reach,
        last: u64,
    ) -> Result<History> {
        let mut from = last.checked_sub(RECENT).filter(|_| reach == Reach::Recent);
        loop {
            let at = At::or_first(from);
            let mut consumer = StreamConsumer::open(link, name, at, u16::MAX).await?;
            let history = self
                .read_until(&mut consumer, |offset, _| offset >= last)
                .await?;
            consumer.close().await?;
            if history.has_checkpoint() || from.take().is_none() {
                return Ok(history);
            }
        }
    }

    /// Reads records until `is_last` says so of an offset and a claim.
    async fn read_until(
        &self,
        consumer: &mut StreamConsumer,
        is_last: impl Fn(u64, u32) -> bool,
    ) -> Result<History> {
        let mut history = History::default();
        loop {
            let entry = consumer.next().await?;
            consumer.ack(entry.message.delivery_tag);
            let claim = history
                .read(entry.offset, &entry.message.data)
                .map_err(|f| self.unreadable(f))?;
            if is_last(entry.offset, claim) {
                return Ok(history);
            }
        }
    }

    async fn read_file(&self, path: &Path) -> Result<History> {
        let mut history = History::default();
        let json = match tokio::fs::read(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(history),
            read => read.map_err(|error| self.unreadable(Fault::fatal(error)))?,
        };
        history
            .read(0, &json)
            .map_err(|fault| self.unreadable(fault))?;
        if !history.has_checkpoint() {
            return Err(self.unreadable(Fault::fatal("it holds no position")));
        }
        Ok(history)
    }

    /// Begins a new epoch, and returns the history up to it.
    pub async fn begin(&self, link: &Arc<Link>, claim: u32) -> Result<History> {
        let (name, reach) = match self {
            Self::Broker(name, reach) => (name, *reach),
            Self::File(path) => {
                let mut history = self.read_file(path).await?;
                history.next_epoch();
                return Ok(history);
            }
        };
        companion::ensure(link, name).await?;
        // Only a write that follows the consume on the same channel is sure to be seen.
        let at = match reach {
            Reach::All => At::First,
            Reach::Recent => At::Last,
        };
        let mut consumer = StreamConsumer::on(link.confirming().await?, name, at, u16::MAX).await?;
        let record = Record {
            claim,
            epoch: 0,
            checkpoint: None,
        };
        companion::append(&consumer.channel, name, &record).await?;
        let history = self
            .read_until(&mut consumer, |_, found| found == claim)
            .await?;
        consumer.close().await?;
        if reach == Reach::All || history.epoch() == 0 {
            return Ok(history);
        }
        self.read_up_to(link, name, reach, history.epoch()).await
    }

    /// The checkpoint that counts.
    pub fn newest_in(&self, history: History) -> Result<Option<Stored>> {
        history
            .into_stored()
            .map_err(|fault| self.unreadable(fault))
    }

    /// Stores a record. A file makes no use of `channel`.
    pub async fn write(&self, channel: &Channel, record: &Record) -> Result<()> {
        let path = match self {
            Self::Broker(name, _) => return companion::append(channel, name, record).await,
            Self::File(path) => path.clone(),
        };
        if self.read_file(&path).await?.epoch() > record.epoch {
            return Err(Fault::passing("another worker has taken the durable over"));
        }
        let json = companion::encode(record)?;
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
    pub async fn erase(&self, channel: &Channel) -> Result<()> {
        match self {
            Self::Broker(name, _) => {
                channel
                    .queue_delete(name.clone(), QueueDeleteOptions::default())
                    .await?;
                Ok(())
            }
            Self::File(path) => match tokio::fs::remove_file(path).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Fault::fatal(
                    format!("cannot delete {}: {error}", path.display()),
                )),
                _ => Ok(()),
            },
        }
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
