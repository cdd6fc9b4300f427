//! Runs a feed's database calls off the runtime's threads, one at a time and in the order made.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::database::Database;
use super::error::{Result, StoreError};
use crate::feed::FeedError;

/// Above the wait for another process's lock, which has the better message.
const DEADLINE: Duration = Duration::from_secs(30);

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

type Job = Box<dyn FnOnce(&Store, &mut Option<Database>) + Send>;

pub(super) struct Store {
    pub name: Arc<str>,
    folder: PathBuf,
    queue: Mutex<Queue>,
    database: Mutex<Option<Database>>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    runner: Option<JoinHandle<()>>,
}

impl Store {
    pub fn new(name: &str, dir: &Path) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            // With the suffix, not even `..` names another folder.
            folder: dir.join(format!("{}.feed", utf8_percent_encode(name, ESCAPED))),
            queue: Mutex::default(),
            database: Mutex::default(),
        })
    }

    /// Runs `work` on the database, which is created if need be.
    pub fn creating<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Call<T> {
        self.submit(|store, slot| match store.open(slot)? {
            Some(database) => work(database),
            None => work(slot.insert(Database::create(&store.folder)?)),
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
            *slot = Database::open(&self.folder)?;
        }
        Ok(slot.as_mut())
    }

    /// A queue rather than an async lock, which a caller that is not being polled would keep.
    fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Option<Database>) -> Result<T> + Send + 'static,
    ) -> Call<T> {
        let (reply, answer) = oneshot::channel();
        let mut queue = lock(&self.queue);
        queue.jobs.push_back(Box::new(|store, slot| {
            if !reply.is_closed() {
                let result = work(store, slot).map_err(|error| store.explain(&error));
                drop(reply.send(result));
            }
        }));
        // A runner that is finished and still here was cancelled along with its runtime.
        if queue.runner.as_ref().is_none_or(JoinHandle::is_finished) {
            let store = Arc::clone(self);
            queue.runner = Some(tokio::task::spawn_blocking(move || store.run_jobs()));
        }
        Call {
            store: Arc::clone(self),
            answer,
            deadline: Instant::now() + DEADLINE,
        }
    }

    fn run_jobs(&self) {
        let mut slot = lock(&self.database);
        while let Some(job) = self.next_job() {
            // A user's retention policy may panic. The transaction rolls back, and its caller is told.
            drop(catch_unwind(AssertUnwindSafe(|| job(self, &mut slot))));
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut queue = lock(&self.queue);
        if queue.jobs.is_empty() {
            queue.runner = None;
        }
        queue.jobs.pop_front()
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

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
