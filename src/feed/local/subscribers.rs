//! Which subscribers are alive. Each locks a file, which the kernel unlocks however its process ends.
//!
//! The database and the file names call a subscriber a worker.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use super::change_signal::ChangeSignal;
use super::database::Tx;
use super::error::{Result, StoreError};
use super::held::HeldOffsets;

/// One subscription, alive for as long as this is.
pub(super) struct Subscriber {
    pub id: i64,
    pub durable: i64,
    /// The offsets that its pipeline holds. Only the store's thread changes them,
    /// so that they follow the order of the commits.
    pub held: Mutex<HeldOffsets>,
    lock: File,
    signal: Arc<ChangeSignal>,
}

impl Subscriber {
    /// A queued call holds its subscriber weakly, so that it does not prolong the subscription.
    pub fn upgrade(subscriber: &Weak<Self>) -> Result<Arc<Self>> {
        subscriber.upgrade().ok_or(StoreError::Unsubscribed)
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned has a copy of the file.
        drop(self.lock.unlock());
        self.signal.notify_this_process();
    }
}

/// The table of subscribers and their lock files, within one transaction.
pub(super) struct Subscribers<'a> {
    tx: &'a Tx<'a>,
}

impl<'a> Subscribers<'a> {
    pub fn of(tx: &'a Tx<'a>) -> Self {
        Self { tx }
    }

    pub fn register(&self, durable: i64) -> Result<Subscriber> {
        self.remove_dead(durable, None)?;
        self.tx
            .run("INSERT INTO workers (durable) VALUES (?)", [durable])?;
        let id = self.tx.sql.last_insert_rowid();
        let lock = File::create(self.lock_file(id))?;
        lock.try_lock().map_err(io::Error::from)?;
        Ok(Subscriber {
            id,
            durable,
            held: Mutex::default(),
            lock,
            signal: Arc::clone(self.tx.signal),
        })
    }

    pub fn require(&self, subscriber: &Subscriber) -> Result<()> {
        let row = self
            .tx
            .number("SELECT id FROM workers WHERE id = ?", [subscriber.id])?;
        row.map(drop).ok_or(StoreError::Unsubscribed)
    }

    /// Removes the durable's dead subscribers, and counts the live ones other than `me`.
    pub fn remove_dead(&self, durable: i64, me: Option<i64>) -> Result<usize> {
        let mut alive = 0;
        for (id,) in self.tx.rows(
            "SELECT id FROM workers WHERE durable = ? AND id IS NOT ?",
            (durable, me),
        )? {
            if self.is_alive(id)? {
                alive += 1;
            } else {
                self.unregister(durable, id)?;
            }
        }
        Ok(alive)
    }

    /// Removes a subscriber. What it held is due at once.
    pub fn unregister(&self, durable: i64, id: i64) -> Result<()> {
        if self.tx.run(
            "UPDATE spans SET worker = NULL, due = 0 WHERE durable = ? AND worker = ?",
            [durable, id],
        )? > 0
        {
            self.tx.signal.notify()?;
        }
        self.tx.run("DELETE FROM workers WHERE id = ?", [id])?;
        match fs::remove_file(self.lock_file(id)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn is_alive(&self, id: i64) -> Result<bool> {
        // A shared lock, so that two who look at once do not take each other for the subscriber.
        match File::open(self.lock_file(id)).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error.into()),
        }
    }

    fn lock_file(&self, id: i64) -> PathBuf {
        self.tx.folder.join(format!("worker-{id}.lock"))
    }
}
