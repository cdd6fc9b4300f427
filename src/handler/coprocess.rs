//! The `coprocess` handler: long-lived processes that answer each line with a line.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::process::ChildStdout;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::process::{BatchProcesses, Exit, LOG_LINE_LIMIT, Pipe, Process};
use super::reply::{self, Number};
use super::{CoprocessOptions, Handler, HandlerError, encode, text};
use crate::unit::{Answer, Batch};

/// How long a process may take to exit by itself once its stdin or stdout is closed.
const EXIT_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Coprocess {
    options: CoprocessOptions,
    pipeline: Arc<str>,
    /// It grows to the most batches that ever ran at once.
    idle: Mutex<Vec<Child>>,
    processes: BatchProcesses,
}

struct Child {
    process: Process,
    replies: mpsc::Receiver<Vec<u8>>,
}

/// How the exchange of one batch went.
enum Exchange {
    Reply(Vec<u8>),
    /// A reply came before the whole batch was written.
    Early,
    /// The process closed its stdout or exited, having read some of the batch.
    Died,
    /// The same, having read none of it.
    Unread,
}

impl Coprocess {
    pub fn new(pipeline: &str, options: CoprocessOptions) -> Self {
        Self {
            pipeline: pipeline.into(),
            options,
            idle: Mutex::default(),
            processes: BatchProcesses::default(),
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Child>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn(&self) -> Result<Child, String> {
        let program = &self.options.program;
        let mut command = program.prepare(&self.pipeline);
        command.args(program.arguments());
        let (process, stdout) =
            Process::spawn(command, &self.pipeline, None).map_err(|e| program.cannot_start(&e))?;
        let (sender, replies) = mpsc::channel(1);
        tokio::spawn(read_stdout(stdout, sender, Arc::clone(&self.pipeline)));
        Ok(Child { process, replies })
    }

    async fn run(&self, batch: &Batch) -> Result<Answer, Answer> {
        let line = encode::batch_object(batch, self.options.body)?;
        loop {
            let waiting = self.idle().pop();
            let is_new = waiting.is_none();
            let mut child = waiting
                .map_or_else(|| self.spawn(), Ok)
                .map_err(Answer::CannotStart)?;
            self.processes.insert(batch, &child.process);
            let exchange = if is_new || child.is_ready() {
                child.exchange(&line).await
            } else {
                Exchange::Unread
            };
            let fault = match exchange {
                Exchange::Reply(reply) => match reply::parse(&reply, batch, Number::Required) {
                    Ok(answer) => {
                        self.idle().push(child);
                        return Ok(answer);
                    }
                    Err(fault) => fault,
                },
                Exchange::Early => "the handler replied before it had read the batch".into(),
                Exchange::Died => {
                    return Err(child.shut_down().await.failure(" before it replied"));
                }
                Exchange::Unread if is_new => return Err(never_read(&child.shut_down().await)),
                Exchange::Unread => {
                    let why = if child.replies.is_empty() {
                        child.shut_down().await.describe(" while it was idle")
                    } else {
                        child.process.end().await;
                        "the handler replied with no batch to reply to".into()
                    };
                    let pipeline = &*self.pipeline;
                    tracing::warn!(
                        event = "coprocess_restarted",
                        pipeline,
                        "{why}; starting another"
                    );
                    continue;
                }
            };
            // Its next line could be taken for the reply to another batch.
            child.process.end().await;
            return Err(Answer::Failed(fault));
        }
    }
}

#[async_trait]
impl Handler for Coprocess {
    async fn handle(&self, batch: &Batch) -> Answer {
        let (Ok(answer) | Err(answer)) = self.run(batch).await;
        self.processes.remove(batch);
        answer
    }

    async fn start(&self, _job: bool) -> Result<(), HandlerError> {
        let mut idle = self.idle();
        if idle.is_empty() {
            idle.push(self.spawn().map_err(HandlerError::Unavailable)?);
        }
        Ok(())
    }

    async fn interrupted(&self, batch: &Batch) -> Option<String> {
        const HINT: &str =
            r#"a coprocess must print a line such as {"batch":N} and flush its stdout"#;
        let last_stderr = self.processes.remove(batch)?.await.last_stderr();
        Some(last_stderr.map_or_else(|| HINT.into(), |words| format!("{HINT}; {words}")))
    }

    async fn stop(&self) {
        let idle = std::mem::take(&mut *self.idle());
        tokio::join!(
            join_all(idle.into_iter().map(Child::shut_down)),
            self.processes.finish()
        );
    }
}

impl Child {
    fn is_ready(&self) -> bool {
        !self.process.has_exited() && !self.replies.is_closed() && self.replies.is_empty()
    }

    async fn exchange(&mut self, line: &[u8]) -> Exchange {
        let written = {
            let mut write = std::pin::pin!(self.process.write(line));
            tokio::select! {
                biased;
                written = &mut write => written,
                reply = self.replies.recv() => {
                    if reply.is_some() {
                        return Exchange::Early;
                    }
                    timeout(EXIT_GRACE, write).await.unwrap_or(line.len())
                }
            }
        };
        match self.replies.recv().await {
            Some(reply) if written == line.len() => Exchange::Reply(reply),
            Some(_) => Exchange::Early,
            None if self.process.unread() >= written => Exchange::Unread,
            None => Exchange::Died,
        }
    }

    /// Closes stdin, which asks the process to exit, and ends it if it does not.
    async fn shut_down(mut self) -> Exit {
        self.process.close_stdin();
        let _ = timeout(EXIT_GRACE, self.process.exit()).await;
        self.process.end().await
    }
}

/// No unit is at fault, whatever the exit code.
fn never_read(exit: &Exit) -> Answer {
    const WHEN: &str = " before it read a batch";
    match exit.failure(WHEN) {
        Answer::Unavailable { reason, .. } => Answer::Unreachable(reason),
        _ => Answer::CannotStart(exit.describe(WHEN)),
    }
}

/// Runs between batches too, so that a process never blocks on what it prints.
async fn read_stdout(
    stdout: Pipe<ChildStdout>,
    replies: mpsc::Sender<Vec<u8>>,
    pipeline: Arc<str>,
) {
    let mut lines = stdout.lines(reply::LIMIT);
    while let Some(line) = lines.next().await {
        if reply::is_reply(&line) {
            let _ = replies.send(line).await;
        } else if !line.trim_ascii().is_empty() {
            let line = text::printable(&line, LOG_LINE_LIMIT);
            tracing::info!(event = "handler_stdout", pipeline = &*pipeline, "{line}");
        }
    }
}
