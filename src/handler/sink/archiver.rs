//! The thread that compresses, so that no batch waits for it.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;

use super::archive;
use super::names::Names;

/// A try can fill the disk again, so tries become rare.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);

pub(super) type Done = oneshot::Sender<io::Result<()>>;

/// Once this is dropped, the thread ends after the work that it has been told of.
pub(super) struct Archiver(mpsc::Sender<Option<Done>>);

impl Archiver {
    /// It begins with what an earlier worker left.
    pub fn start(names: Names) -> io::Result<Self> {
        let (sender, calls) = mpsc::channel();
        thread::Builder::new()
            .name("feedmill-compress".into())
            .spawn(move || run(&names, &calls))?;
        Ok(Self(sender))
    }

    /// Has it finish every file that waits, and then tell `done`.
    pub fn wake(&self, done: Option<Done>) {
        let _ = self.0.send(done);
    }
}

fn run(names: &Names, calls: &Receiver<Option<Done>>) {
    let (mut waiting, mut retry) = (Vec::<Done>::new(), None::<Duration>);
    loop {
        let result = archive::finish_all(names);
        retry = result.as_ref().err().map(|error| {
            tracing::warn!(
                event = "file_not_finished",
                path = &*names.live().to_string_lossy(),
                "{error}; its lines are kept, and it is tried again"
            );
            retry.map_or(FIRST_RETRY, |last| (last * 2).min(LAST_RETRY))
        });
        for done in waiting.drain(..) {
            let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
            let _ = done.send(result.as_ref().copied().map_err(copy));
        }
        match calls.recv_timeout(retry.unwrap_or(Duration::MAX)) {
            Ok(first) => waiting.extend(first.into_iter().chain(calls.try_iter().flatten())),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
