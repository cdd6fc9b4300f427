//! Writes to a file or to stdout, one whole piece after another.
//!
//! Each sink has a thread of its own rather than Tokio's blocking pool, which
//! a runtime waits for: a reader that stops reading must not hold up our exit.

mod archive;
mod archiver;
mod folder;
mod names;
mod open;
mod rotator;
mod target;

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{LazyLock, Mutex};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::handler::file::options::Rotation;
use crate::mutex::lock;
use archiver::Done;
pub(super) use target::Content;
use target::Target;
pub(crate) use target::{after_stdout, before_stdout};

static STDOUT: LazyLock<Sink> = LazyLock::new(|| Sink::new(None, None));
static STDOUT_CLOSED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// The one sink on stdout, which all pipelines share.
pub(super) fn stdout() -> &'static Sink {
    &STDOUT
}

/// Writes to stdout in one piece, in turn with the handlers.
pub(crate) async fn write_stdout(bytes: Vec<u8>) -> io::Result<()> {
    stdout().write(Content::Output(bytes)).await
}

/// Resolves once a handler has found that nobody reads stdout any more, as
/// after `feedmill run | head`. That is for good, so the caller should stop.
pub(crate) async fn stdout_closed() {
    STDOUT_CLOSED.cancelled().await;
}

/// Fails if stdout is known to be closed.
pub(super) fn check_stdout() -> Result<(), &'static str> {
    if STDOUT_CLOSED.is_cancelled() {
        Err("stdout is closed")
    } else {
        Ok(())
    }
}

enum Task {
    Write(Content),
    Drain { with_live: bool },
}

type Job = (Task, Done);

pub(super) struct Sink {
    /// `None` is stdout.
    path: Option<PathBuf>,
    rotation: Option<Rotation>,
    /// The queue of the thread, once it runs. It holds one piece for each running batch.
    jobs: Mutex<Option<mpsc::Sender<Job>>>,
}

impl Sink {
    pub fn new(path: Option<PathBuf>, rotation: Option<Rotation>) -> Self {
        Self {
            path,
            rotation,
            jobs: Mutex::default(),
        }
    }

    /// Returns once this piece and all before it are written. If the future is
    /// dropped, the piece is still written whole or not begun.
    pub async fn write(&self, content: Content) -> io::Result<()> {
        self.call(Task::Write(content)).await
    }

    /// Returns once the files that were rotated have their final names. `with_live` first finishes the live file.
    pub async fn drain(&self, with_live: bool) -> io::Result<()> {
        match self.rotation {
            Some(_) => self.call(Task::Drain { with_live }).await,
            None => Ok(()),
        }
    }

    async fn call(&self, task: Task) -> io::Result<()> {
        let (done, result) = oneshot::channel();
        let written = match self.send((task, done)) {
            Ok(()) => result
                .await
                .unwrap_or_else(|gone| Err(io::Error::other(gone))),
            Err(error) => Err(error),
        };
        written.map_err(|error| {
            let name = self
                .path
                .as_ref()
                .map_or("stdout".into(), |path| path.to_string_lossy());
            if self.path.is_none() && error.kind() == io::ErrorKind::BrokenPipe {
                STDOUT_CLOSED.cancel();
            }
            io::Error::new(error.kind(), format!("cannot write to {name}: {error}"))
        })
    }

    /// Opens the file if it is not open, after every piece before is written.
    pub async fn ready(&self) -> io::Result<()> {
        self.write(Content::Output(Vec::new())).await
    }

    /// Lets the thread finish and close the file. A later write opens it again.
    pub fn close(&self) {
        lock(&self.jobs).take();
    }

    fn send(&self, job: Job) -> io::Result<()> {
        let mut jobs = lock(&self.jobs);
        let queue = match &*jobs {
            Some(queue) => queue,
            None => jobs.insert(start(self.path.clone(), self.rotation)?),
        };
        queue
            .send(job)
            .map_err(|_| io::Error::other("its writer has ended"))
    }
}

fn start(path: Option<PathBuf>, rotation: Option<Rotation>) -> io::Result<mpsc::Sender<Job>> {
    let (queue, jobs) = mpsc::channel::<Job>();
    std::thread::Builder::new()
        .name("feedmill-write".into())
        .spawn(move || {
            let mut target = Target::new(path, rotation);
            loop {
                match jobs.recv_timeout(target.wait()) {
                    Ok((_, done)) if done.is_closed() => {}
                    Ok((Task::Write(content), done)) => drop(done.send(target.write(content))),
                    Ok((Task::Drain { with_live }, done)) => target.drain(with_live, done),
                    Err(RecvTimeoutError::Timeout) => target.finish_if_due(),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
    Ok(queue)
}
