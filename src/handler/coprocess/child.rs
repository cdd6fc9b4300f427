//! One coprocess: writes it a batch, and picks its reply out of what it prints.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use command_fds::{CommandFdExt, FdMapping};
use tokio::net::unix::pipe;
use tokio::process::ChildStdout;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::handler::process::{Child, Exchange, Exit, Lines, Process, log_stdout, log_stdout_line};
use crate::handler::{CoprocessOptions, ReplyTo, reply};
use crate::unit::{Answer, Batch};

pub(super) const PRINT_CURE: &str =
    r#"if it prints other things too, use one of the SDKs or set `reply = "fd"`"#;

/// How long a process may take to exit by itself once its stdin or stdout is closed.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// A shell can redirect only to a descriptor of one digit.
const REPLY_FD: RawFd = 3;

/// A process may print this before it first reads, to say that nothing so far was a reply.
const READY: &[u8] = br#"{"feedmill":"ready"}"#;

/// A process that has read from stdin has printed [`READY`] already, so only our own reading is waited for.
const READY_GRACE: Duration = Duration::from_millis(500);

pub(super) struct LineChild {
    process: Process,
    lines: mpsc::Receiver<Line>,
    pipeline: Arc<str>,
    /// What looks like a reply may still be something that its imports printed.
    is_starting: bool,
}

enum Line {
    Reply(Vec<u8>),
    Ready,
}

impl LineChild {
    pub fn spawn(
        options: &CoprocessOptions,
        pipeline: &Arc<str>,
        reply_limit: usize,
    ) -> io::Result<Self> {
        let mut command = options.program.prepare(pipeline);
        command.args(options.program.arguments());
        let mut reply_pipe = None;
        if options.reply == ReplyTo::Fd {
            let (reader, writer) = io::pipe()?;
            let mapping = FdMapping {
                parent_fd: writer.into(),
                child_fd: REPLY_FD,
            };
            (command.as_std_mut().fd_mappings(vec![mapping])).map_err(io::Error::other)?;
            command.env("FEEDMILL_REPLY_FD", REPLY_FD.to_string());
            reply_pipe = Some(pipe::Receiver::from_owned_fd(reader.into())?);
        }
        let (process, stdout) = Process::spawn(command, pipeline, None)?;
        let (sender, lines) = mpsc::channel(1);
        if let Some(replies) = reply_pipe {
            tokio::spawn(log_stdout(stdout, Arc::clone(pipeline)));
            tokio::spawn(read_fd(process.pipe(replies).lines(reply_limit), sender));
        } else {
            let stdout = stdout.lines(reply_limit);
            tokio::spawn(read_stdout(stdout, sender, Arc::clone(pipeline)));
        }
        Ok(Self {
            process,
            lines,
            pipeline: Arc::clone(pipeline),
            is_starting: options.reply == ReplyTo::Stdout,
        })
    }

    /// Whether this was printed before the process had read any of its first batch.
    async fn is_from_start(&mut self, line: &[u8], batch: &Batch, written: usize) -> bool {
        if !self.is_starting || reply::is_for(line, batch) {
            return false;
        }
        if self.process.unread() >= written {
            return true;
        }
        while let Ok(Some(line)) = timeout(READY_GRACE, self.lines.recv()).await {
            match line {
                Line::Reply(line) if reply::is_for(&line, batch) => break,
                Line::Reply(line) => log_stdout_line(&line, &self.pipeline),
                Line::Ready => {
                    self.is_starting = false;
                    return true;
                }
            }
        }
        false
    }
}

impl Child for LineChild {
    type Request = Vec<u8>;
    type Reply = Vec<u8>;

    const RESTARTED: &str = "coprocess_restarted";

    fn process(&self) -> &Process {
        &self.process
    }

    fn is_usable(&mut self) -> bool {
        while self.is_starting
            && let Ok(line) = self.lines.try_recv()
        {
            match line {
                Line::Reply(line) => log_stdout_line(&line, &self.pipeline),
                Line::Ready => self.is_starting = false,
            }
        }
        let is_quiet = self.is_starting || self.lines.is_empty();
        !self.process.has_exited() && !self.lines.is_closed() && is_quiet
    }

    fn idle_fault(&self) -> Option<&'static str> {
        let has_replied = !self.is_starting && !self.lines.is_empty();
        has_replied.then_some("the handler replied with no batch to reply to")
    }

    async fn exchange(&mut self, batch: &Batch, request: &Vec<u8>) -> Exchange<Vec<u8>> {
        let mut rest = &request[..];
        loop {
            let line = tokio::select! {
                biased;
                () = self.process.write(&mut rest) => self.lines.recv().await,
                line = self.lines.recv() => line,
            };
            if line.is_none() {
                // It may have closed only its stdout, and still be reading.
                let _ = timeout(EXIT_GRACE, self.process.write(&mut rest)).await;
            }
            let written = request.len() - rest.len();
            match line {
                Some(Line::Ready) => self.is_starting = false,
                Some(Line::Reply(line)) => {
                    if self.is_from_start(&line, batch, written).await {
                        log_stdout_line(&line, &self.pipeline);
                        continue;
                    }
                    self.is_starting = false;
                    const EARLY: &str = "the handler replied before it had read the batch";
                    return match rest.is_empty() {
                        true => Exchange::Reply(line),
                        false => Exchange::Broken(Answer::failed(EARLY)),
                    };
                }
                None if self.process.unread() >= written => return Exchange::Unread,
                None => return Exchange::Died,
            }
        }
    }

    /// Closing stdin asks the process to exit.
    async fn shut_down(mut self) -> Exit {
        self.process.close_stdin();
        let _ = timeout(EXIT_GRACE, self.process.exit()).await;
        self.process.end().await
    }
}

/// Runs between batches too, so that a process never blocks on what it prints.
async fn read_stdout(mut lines: Lines<ChildStdout>, to: mpsc::Sender<Line>, pipeline: Arc<str>) {
    while let Some(line) = lines.next().await {
        if reply::is_reply(&line) {
            let _ = to.send(Line::Reply(line)).await;
        } else if reply::trim(&line) == READY {
            let _ = to.send(Line::Ready).await;
        } else {
            log_stdout_line(&line, &pipeline);
        }
    }
}

async fn read_fd(mut lines: Lines<pipe::Receiver>, to: mpsc::Sender<Line>) {
    while let Some(line) = lines.next().await {
        if !matches!(reply::trim(&line), b"" | READY) {
            let _ = to.send(Line::Reply(line)).await;
        }
    }
}
