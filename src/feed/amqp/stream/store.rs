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
            Self::File(path) => return self.newest_in(self.read_file(path).await?),
        };
        let Some(newest) = companion::newest(link, name).await? else {
            return Ok(None);
        };
        let mut consumer = StreamConsumer::open(link, name, At::First, u16::MAX).await?;
        let history = self
            .read_until(&mut consumer, |offset, _| offset >= newest.offset)
            .await?;
        consumer.close().await?;
        self.newest_in(history)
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
        let name = match self {
            Self::Broker(name) => name,
            Self::File(path) => {
                let mut history = self.read_file(path).await?;
                history.next_epoch();
                return Ok(history);
            }
        };
        companion::ensure(link, name).await?;
        // Only a write that follows the consume on the same channel is sure to be seen.
        let mut consumer =
            StreamConsumer::on(link.confirming().await?, name, At::First, u16::MAX).await?;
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
        Ok(history)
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
            Self::Broker(name) => return companion::append(channel, name, record).await,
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
            Self::Broker(name) => {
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
