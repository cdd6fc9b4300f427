//! Runs a feed's database calls off the runtime's threads, one at a time and in the order made.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::database::Database;
use super::error::{Result, StoreError};
use crate::feed::FeedError;
use crate::sqlite::Jobs;

/// Above the wait for another process's lock, which has the better message.
const DEADLINE: Duration = Duration::from_secs(30);

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) struct Store {
    pub name: Arc<str>,
    folder: PathBuf,
    jobs: Arc<Jobs<Database>>,
}

impl Store {
    pub fn new(name: &str, dir: &Path) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            // With the suffix, not even `..` names another folder.
            folder: dir.join(format!("{}.feed", utf8_percent_encode(name, ESCAPED))),
            jobs: Jobs::new(),
        })
    }

    /// Runs `work` on the database, which is created if need be.
    pub fn creating<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Call<T> {
        self.submit(|store, slot| match store.open(slot)? {
            Some(database) => work(database),
            None => work(slot.insert(Database::create(&store.name, &store.folder)?)),
        })
    }

    /// Runs `work` on the database, if there is one.
    pub async fn existing<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>, FeedError> {
        self.submit(|store, slot| store.open(slot)?.map(work).transpose())
            .answer()
            .await
    }

    pub async fn close(self: &Arc<Self>) -> Result<(), FeedError> {
        let mut call = self.submit(|_, slot| {
            *slot = None;
            Ok(())
        });
        call.answer().await
    }

    pub fn explain(&self, error: &StoreError) -> FeedError {
        error.explain(&self.name, &self.folder)
    }

    fn open<'a>(&self, slot: &'a mut Option<Database>) -> Result<Option<&'a mut Database>> {
        if slot.is_none() {
            *slot = Database::open(&self.name, &self.folder)?;
        }
        Ok(slot.as_mut())
    }

    fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Option<Database>) -> Result<T> + Send + 'static,
    ) -> Call<T> {
        let store = Arc::clone(self);
        let answer = self
            .jobs
            .submit(move |slot| work(&store, slot).map_err(|error| store.explain(&error)));
        Call {
            store: Arc::clone(self),
            answer,
            deadline: Instant::now() + DEADLINE,
        }
    }
}

/// A call that goes ahead whether or not it is awaited. Dropping it cancels it, unless it has begun.
pub(super) struct Call<T> {
    store: Arc<Store>,
    answer: oneshot::Receiver<Result<T, FeedError>>,
    deadline: Instant,
}

impl<T> Call<T> {
    pub fn is_answered(&self) -> bool {
        self.answer.is_terminated()
    }

    /// Cancel-safe. After a timeout it may be called again, to wait some more.
    pub async fn answer(&mut self) -> Result<T, FeedError> {
        let Store { name, folder, .. } = &*self.store;
        let folder = folder.display();
        match timeout_at(self.deadline, &mut self.answer).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(FeedError::fatal(
                name,
                format!("a call on {folder} panicked"),
            )),
            Err(_) => {
                self.deadline = Instant::now() + DEADLINE;
                let why = format!(
                    "{folder} did not answer in {DEADLINE:?}; the disk or another process is stuck"
                );
                Err(FeedError::retry(name, why))
            }
        }
    }
}
