//! Runs blocking calls off the runtime's threads, one at a time and in the order made.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::mutex::lock;

type Job<S> = Box<dyn FnOnce(&mut Option<S>) + Send>;

/// A queue rather than an async lock, which a caller that is not being polled would keep.
pub struct Jobs<S> {
    queue: Mutex<Queue<S>>,
    /// What the jobs open, and keep for those that follow.
    state: Mutex<Option<S>>,
}

struct Queue<S> {
    jobs: VecDeque<Job<S>>,
    runner: Option<JoinHandle<()>>,
}

impl<S: Send + 'static> Jobs<S> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            queue: Mutex::new(Queue {
                jobs: VecDeque::new(),
                runner: None,
            }),
            state: Mutex::new(None),
        })
    }

    /// Dropping the receiver cancels the job, unless it has begun. One that panics sends nothing.
    pub fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Option<S>) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        let mut queue = lock(&self.queue);
        queue.jobs.push_back(Box::new(|state| {
            if !reply.is_closed() {
                drop(reply.send(work(state)));
            }
        }));
        // A runner that is finished and still here was cancelled along with its runtime.
        if queue.runner.as_ref().is_none_or(JoinHandle::is_finished) {
            let jobs = Arc::clone(self);
            queue.runner = Some(tokio::task::spawn_blocking(move || jobs.run()));
        }
        answer
    }

    fn run(&self) {
        let mut state = lock(&self.state);
        while let Some(job) = self.next() {
            // A user's retention policy may panic. The transaction rolls back, and its caller is told.
            drop(catch_unwind(AssertUnwindSafe(|| job(&mut state))));
        }
    }

    fn next(&self) -> Option<Job<S>> {
        let mut queue = lock(&self.queue);
        if queue.jobs.is_empty() {
            queue.runner = None;
        }
        queue.jobs.pop_front()
    }
}
