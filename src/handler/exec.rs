//! The `exec` handler: one process for each unit or batch, whose exit code is the answer.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdout, Command};

use super::process::{BatchProcesses, Pipe, Process};
use super::sink::{self, Content};
use super::{ExecFormat, ExecOptions, Handler, encode};
use crate::unit::{Answer, Batch, Unit};

/// Linux takes 128 KiB in one argument or variable, with its closing NUL.
const ARGUMENT_LIMIT: usize = (128 << 10) - 1;

/// Output beyond this waits in a temporary file for the exit code.
const OUTPUT_IN_MEMORY: usize = 1 << 20;

const PLACEHOLDER: &str = "{}";

pub(crate) struct Exec {
    options: ExecOptions,
    pipeline: Arc<str>,
    processes: BatchProcesses,
}

impl Exec {
    pub fn new(pipeline: &str, options: ExecOptions) -> Self {
        Self {
            pipeline: pipeline.into(),
            options,
            processes: BatchProcesses::default(),
        }
    }

    /// The command for this batch, and its stdin.
    fn prepare<'a>(&self, batch: &'a Batch) -> Result<(Command, Cow<'a, [u8]>), Answer> {
        let program = &self.options.program;
        let mut command = program.prepare(&self.pipeline);
        let input = match self.options.format {
            ExecFormat::Lines => encode::lines(batch)?,
            ExecFormat::Jsonl => encode::jsonl(batch, self.options.body)?,
            ExecFormat::Raw => {
                let unit = encode::only(batch)?;
                self.pass_unit(&mut command, unit)?;
                return Ok((command, Cow::Borrowed(&unit.body)));
            }
        };
        command.args(program.arguments());
        Ok((command, input.into()))
    }

    fn pass_unit(&self, command: &mut Command, unit: &Unit) -> Result<(), Answer> {
        for argument in self.options.program.arguments() {
            if argument != PLACEHOLDER {
                command.arg(argument);
            } else if unit.body.len() > ARGUMENT_LIMIT {
                return Err(no_argument("is 128 KiB or longer"));
            } else if unit.body.contains(&0) {
                return Err(no_argument("holds a NUL byte"));
            } else {
                command.arg(OsStr::from_bytes(&unit.body));
            }
        }
        command.env("FEEDMILL_ATTEMPT", unit.attempt.to_string());
        // A producer chooses the id, and one that no variable can hold must not fail the spawn.
        let id = unit.id.as_ref().map(ToString::to_string);
        if let Some(id) = id.filter(|id| id.len() <= 4096 && !id.contains('\0')) {
            command.env("FEEDMILL_ID", id);
        }
        Ok(())
    }

    fn not_started(&self, error: &io::Error) -> Answer {
        let program = &self.options.program;
        let has_body = self.options.format == ExecFormat::Raw
            && program
                .arguments()
                .iter()
                .any(|argument| argument == PLACEHOLDER);
        if has_body && error.kind() == io::ErrorKind::ArgumentListTooLong {
            return no_argument("is longer than this system allows");
        }
        Answer::CannotStart(program.cannot_start(error))
    }

    async fn run(&self, batch: &Batch) -> Result<(), Answer> {
        // The work would only be repeated, since its output has nowhere to go.
        sink::check_stdout().map_err(|why| Answer::Unreachable(why.into()))?;
        let (command, input) = self.prepare(batch)?;
        let (mut process, stdout) = Process::spawn(command, &self.pipeline, Some(batch.number))
            .map_err(|error| self.not_started(&error))?;
        self.processes.insert(batch, &process);

        let feed = async {
            process.write(&input).await;
            process.close_stdin();
            Ok(process.exit().await)
        };
        let (exit, output) = match tokio::try_join!(feed, collect(stdout)) {
            Ok(both) => both,
            Err(error) => {
                process.end().await;
                return Err(Answer::Unreachable(format!(
                    "cannot keep the handler's output in {}: {error}",
                    std::env::temp_dir().display()
                )));
            }
        };
        if !exit.is_success() {
            return Err(exit.failure(""));
        }
        match output {
            Content::Output(bytes) if bytes.is_empty() => Ok(()),
            output => sink::stdout()
                .write(output)
                .await
                .map_err(|error| Answer::Unreachable(error.to_string())),
        }
    }
}

#[async_trait]
impl Handler for Exec {
    async fn handle(&self, batch: &Batch) -> Answer {
        let result = self.run(batch).await;
        self.processes.remove(batch);
        result.err().unwrap_or(Answer::Done)
    }

    async fn interrupted(&self, batch: &Batch) -> Option<String> {
        self.processes.remove(batch)?.await.last_stderr()
    }

    async fn stop(&self) {
        self.processes.finish().await;
    }
}

fn no_argument(why: &str) -> Answer {
    let reason =
        format!("the body {why}, so it cannot take the place of `{{}}`; read it from stdin");
    Answer::Unfit(vec![(0, reason)])
}

async fn collect(mut stdout: Pipe<ChildStdout>) -> io::Result<Content> {
    let mut bytes = Vec::new();
    while bytes.len() <= OUTPUT_IN_MEMORY {
        if !stdout.read(&mut bytes).await? {
            return Ok(Content::Output(bytes));
        }
    }
    let file = tokio::task::spawn_blocking(tempfile::tempfile).await??;
    let mut file = tokio::fs::File::from_std(file);
    loop {
        file.write_all(&bytes).await?;
        bytes.clear();
        if !stdout.read(&mut bytes).await? {
            file.flush().await?;
            return Ok(Content::Spilled(file.into_std().await));
        }
    }
}
