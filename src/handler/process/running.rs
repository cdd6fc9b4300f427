//! A running child, and the children that batches have.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture, Shared};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::exit::Exit;
use super::group::Group;
use super::output::log_stderr;
use super::pipe::Pipe;
use crate::mutex::lock;
use crate::unit::Batch;

/// A running child. Dropping it ends the child's process group.
pub(in crate::handler) struct Process {
    stdin: Option<ChildStdin>,
    /// Takes stdin along: closed before the signal, it would make half an input look whole.
    end: Option<oneshot::Sender<Option<ChildStdin>>>,
    exited: CancellationToken,
    exit: Exited,
}

/// Resolves once the child has exited, its stderr is logged and, unless it
/// succeeded, its group has been ended.
pub(in crate::handler) type Exited = Shared<BoxFuture<'static, Exit>>;

impl Process {
    /// Starts a command from [`Program::prepare`](super::Program::prepare).
    pub fn spawn(
        mut command: Command,
        pipeline: &Arc<str>,
        batch: Option<u64>,
    ) -> io::Result<(Self, Pipe<ChildStdout>)> {
        let mut child = command.spawn()?;
        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let group = Group::new(child);
        let (stdout, stderr) = stdout.zip(stderr).ok_or(io::ErrorKind::NotConnected)?;
        // A child that prints while it cleans up after TERM must not die of SIGPIPE.
        let kept_open = stdout.as_fd().try_clone_to_owned()?;

        let exited = CancellationToken::new();
        let (end, ended) = oneshot::channel();
        let life = supervise(group, ended, exited.clone());
        let log = log_stderr(
            Pipe::new(stderr, exited.clone()),
            Arc::clone(pipeline),
            batch,
        );
        let task = tokio::spawn(async move {
            let (status, last_stderr) = tokio::join!(life, log);
            drop(kept_open);
            Exit::new(status, last_stderr)
        });
        let process = Self {
            stdin,
            end: Some(end),
            exited: exited.clone(),
            exit: task.map(Result::unwrap_or_default).boxed().shared(),
        };
        Ok((process, Pipe::new(stdout, exited)))
    }

    /// Another pipe from the child, which ends soon after the child does.
    pub fn pipe<R: AsyncRead + AsFd + Unpin>(&self, reader: R) -> Pipe<R> {
        Pipe::new(reader, self.exited.clone())
    }

    /// Writes to stdin until the child closes it or exits. Even if the future
    /// is dropped, `rest` is left as what has not gone in.
    pub async fn write(&mut self, rest: &mut &[u8]) {
        if let Some(stdin) = &mut self.stdin {
            let write = stdin.write_all_buf(rest);
            let _ = self.exited.run_until_cancelled(write).await;
        }
    }

    /// How many of the bytes written the child has not read.
    pub fn unread(&self) -> usize {
        let unread = self
            .stdin
            .as_ref()
            .and_then(|stdin| rustix::io::ioctl_fionread(stdin).ok());
        unread.map_or(0, |bytes| bytes as usize)
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    pub fn has_exited(&self) -> bool {
        self.exited.is_cancelled()
    }

    pub fn exit(&self) -> Exited {
        self.exit.clone()
    }

    /// Ends the group, if it still runs, and waits for that.
    pub async fn end(self) -> Exit {
        let exit = self.exit();
        drop(self);
        exit.await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(end) = self.end.take() {
            let _ = end.send(self.stdin.take());
        }
    }
}

async fn supervise(
    mut group: Group,
    ended: oneshot::Receiver<Option<ChildStdin>>,
    exited: CancellationToken,
) -> Option<ExitStatus> {
    let status = tokio::select! {
        status = group.wait() => status.ok(),
        _stdin = ended => {
            group.end().await;
            group.wait().await.ok()
        }
    };
    exited.cancel();
    if status.is_some_and(|status| status.success()) {
        group.release();
    } else {
        // What a failed child left running would overlap with the next try.
        group.end().await;
    }
    status
}

/// The child that works on each batch. An entry outlives a dropped `handle`
/// future, which is how `interrupted` finds what to wait for.
#[derive(Default)]
pub(in crate::handler) struct BatchProcesses(Mutex<HashMap<u64, Exited>>);

impl BatchProcesses {
    pub fn insert(&self, batch: &Batch, process: &Process) {
        lock(&self.0).insert(batch.number, process.exit());
    }

    /// Starts a batch's child on another thread, since the one that does so waits until the program is loaded.
    pub async fn spawn(
        &self,
        batch: &Batch,
        command: Command,
        pipeline: &Arc<str>,
    ) -> io::Result<(Process, Pipe<ChildStdout>)> {
        let (started, exit) = oneshot::channel::<Exited>();
        let exit = async {
            OptionFuture::from(exit.await.ok())
                .await
                .unwrap_or_default()
        };
        lock(&self.0).insert(batch.number, exit.boxed().shared());
        let (pipeline, number) = (Arc::clone(pipeline), batch.number);
        let spawn = move || {
            let spawned = Process::spawn(command, &pipeline, Some(number))?;
            started.send(spawned.0.exit()).ok();
            Ok(spawned)
        };
        tokio::task::spawn_blocking(spawn).await?
    }

    pub fn remove(&self, batch: &Batch) -> Option<Exited> {
        lock(&self.0).remove(&batch.number)
    }

    /// Waits for the children of batches that were dropped and not asked about.
    pub async fn finish(&self) {
        let left = std::mem::take(&mut *lock(&self.0));
        futures_util::future::join_all(left.into_values()).await;
    }
}
