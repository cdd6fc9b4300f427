//! The thread on which programs run. It has a large stack, starts on first use, and ends with its owner.

use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::mutex::lock;

/// What a program's recursion may use.
pub(super) const STACK_LIMIT: usize = 32 << 20;
/// The rest is for dropping what a stopped program has built. Only pages that are used take memory.
const STACK_SIZE: usize = 256 << 20;
const PAUSE: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce() + Send>;

/// Clones share the thread.
#[derive(Clone, Debug, Default)]
pub(super) struct StepThread(Arc<Mutex<Option<mpsc::Sender<Job>>>>);

/// It is no part of its owner's value, so all are equal.
impl PartialEq for StepThread {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

pub(super) fn builder() -> std::thread::Builder {
    std::thread::Builder::new()
        .name("feedmill-steps".into())
        .stack_size(STACK_SIZE)
}

impl StepThread {
    /// Dropping the future drops the result. A job that has not begun by then is skipped.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        // A machine with no thread to spare is no fault of the units, so they wait.
        let jobs = loop {
            match self.jobs() {
                Ok(jobs) => break jobs,
                Err(error) => {
                    tracing::warn!(event = "steps_waiting", %error, "cannot start a thread for the steps");
                    tokio::time::sleep(PAUSE).await;
                }
            }
        };
        let (reply, result) = oneshot::channel();
        let _ = jobs.send(Box::new(move || {
            if !reply.is_closed() {
                let _ = reply.send(job());
            }
        }));
        result.await.expect("a job catches its units' panics")
    }

    fn jobs(&self) -> io::Result<mpsc::Sender<Job>> {
        let mut slot = lock(&self.0);
        if let Some(jobs) = &*slot {
            return Ok(jobs.clone());
        }
        let (jobs, queue) = mpsc::channel::<Job>();
        builder().spawn(move || queue.into_iter().for_each(|job| job()))?;
        Ok(slot.insert(jobs).clone())
    }
}
