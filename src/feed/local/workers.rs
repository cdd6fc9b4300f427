//! Which workers are alive. Each locks a file, which the kernel unlocks however the worker ends.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use super::bell::Bell;
use super::database::Tx;
use super::fault::{Fault, Result};

/// One subscription, alive for as long as this is.
pub(super) struct Worker {
    pub id: i64,
    pub durable: i64,
    lock: File,
    bell: Arc<Bell>,
}

impl Worker {
    /// A queued call holds its worker weakly, so that it does not prolong the subscription.
    pub fn upgrade(worker: &Weak<Self>) -> Result<Arc<Self>> {
        worker.upgrade().ok_or(Fault::Unsubscribed)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned has a copy of the file.
        drop(self.lock.unlock());
        self.bell.nudge();
    }
}

impl Tx<'_> {
    pub fn enrol(&self, durable: i64) -> Result<Worker> {
        self.reap(durable, None)?;
        self.run("INSERT INTO workers (durable) VALUES (?)", [durable])?;
        let id = self.sql.last_insert_rowid();
        let lock = File::create(self.lock_file(id))?;
        lock.try_lock().map_err(io::Error::from)?;
        Ok(Worker {
            id,
            durable,
            lock,
            bell: Arc::clone(self.bell),
        })
    }

    pub fn require(&self, worker: &Worker) -> Result<()> {
        let enrolled = self.number("SELECT id FROM workers WHERE id = ?", [worker.id])?;
        enrolled.map(drop).ok_or(Fault::Unsubscribed)
    }

    /// Removes the durable's dead workers, and counts the live ones other than `me`.
    pub fn reap(&self, durable: i64, me: Option<i64>) -> Result<usize> {
        let mut alive = 0;
        for (id,) in self.rows(
            "SELECT id FROM workers WHERE durable = ? AND id IS NOT ?",
            (durable, me),
        )? {
            if self.is_alive(id)? {
                alive += 1;
            } else {
                self.dismiss(durable, id)?;
            }
        }
        Ok(alive)
    }

    /// Removes a worker. What it held is due at once.
    pub fn dismiss(&self, durable: i64, id: i64) -> Result<()> {
        if self.run(
            "UPDATE spans SET worker = NULL, due = 0 WHERE durable = ? AND worker = ?",
            [durable, id],
        )? > 0
        {
            self.bell.ring()?;
        }
        self.run("DELETE FROM workers WHERE id = ?", [id])?;
        match fs::remove_file(self.lock_file(id)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn is_alive(&self, id: i64) -> Result<bool> {
        // A shared lock, so that two who look at once do not take each other for the worker.
        match File::open(self.lock_file(id)).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error.into()),
        }
    }

    fn lock_file(&self, id: i64) -> PathBuf {
        self.folder.join(format!("worker-{id}.lock"))
    }
}
