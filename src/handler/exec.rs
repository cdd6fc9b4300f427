//! The `exec` handler: one process for each unit or batch, whose exit code is the answer.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryFutureExt;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdout, Command};

use super::placeholder::{ARGUMENT_LIMIT, Arguments};
use super::process::{BatchProcesses, Exit, Pipe};
use super::sink::{self, Content};
use super::{ExecFormat, ExecOptions, ExitCodes, Handler, encode, reply};
use crate::unit::{Answer, Batch, Results, Unit};

/// Output beyond this waits in a temporary file for the exit code.
const OUTPUT_IN_MEMORY: usize = 1 << 20;

const PLACEHOLDER: &str = "{}";

pub(crate) struct Exec {
    options: ExecOptions,
    pipeline: Arc<str>,
    /// Set under `template`.
    arguments: Option<Arguments>,
    /// Whether each line of stdout is a result, and not all of it one.
    splits: bool,
    processes: BatchProcesses,
}

impl Exec {
    pub fn new(pipeline: &str, options: ExecOptions, splits: bool) -> Self {
        Self {
            arguments: (options.template).then(|| Arguments::new(&options.program.command)),
            splits,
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

    fn pass_body(&self, command: &mut Command, body: &[u8]) -> Result<(), Answer> {
        if let Some(arguments) = &self.arguments {
            command.args(arguments.fill(body).map_err(encode::unfit)?);
            return Ok(());
        }
        for argument in self.options.program.arguments() {
            if argument != PLACEHOLDER {
                command.arg(argument);
            } else if body.len() > ARGUMENT_LIMIT {
                return Err(no_argument("is 128 KiB or longer"));
            } else if body.contains(&0) {
                return Err(no_argument("holds a NUL byte"));
            } else {
                command.arg(OsStr::from_bytes(body));
            }
        }
        Ok(())
    }

    fn pass_unit(&self, command: &mut Command, unit: &Unit) -> Result<(), Answer> {
        self.pass_body(command, &unit.body)?;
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
        if error.kind() == io::ErrorKind::ArgumentListTooLong {
            if self.options.template {
                return encode::unfit(
                    "the unit's values make a longer command than this system allows",
                );
            }
            let has_body = program.arguments().iter().any(|it| it == PLACEHOLDER);
            if has_body && self.options.format == ExecFormat::Raw {
                return no_argument("is longer than this system allows");
            }
        }
        Answer::CannotStart(program.cannot_start(error))
    }

    fn failure(&self, exit: &Exit) -> Answer {
        // A deployment may have taken the script away since the start.
        if let Err(reason) = self.options.program.check_script() {
            return Answer::CannotStart(reason);
        }
        match self.options.exit_codes {
            ExitCodes::Sysexits => exit.failure(""),
            ExitCodes::Plain => Answer::Failed(exit.describe("")),
        }
    }

    /// Runs the batch's process, and gives what `read` made of its stdout if it succeeds.
    async fn run<T, Read: Future<Output = Result<T, Answer>>>(
        &self,
        batch: &Batch,
        read: impl FnOnce(Pipe<ChildStdout>) -> Read,
    ) -> Result<T, Answer> {
        let (command, input) = self.prepare(batch)?;
        let spawned = self.processes.spawn(batch, command, &self.pipeline).await;
        let (mut process, stdout) = spawned.map_err(|error| self.not_started(&error))?;

        let feed = async {
            process.write(&mut &input[..]).await;
            process.close_stdin();
            Ok(process.exit().await)
        };
        match tokio::try_join!(feed, read(stdout)) {
            Ok((exit, output)) if exit.is_success() => Ok(output),
            Ok((exit, _)) => Err(self.failure(&exit)),
            Err(answer) => {
                process.end().await;
                Err(answer)
            }
        }
    }

    async fn print_output(&self, batch: &Batch) -> Result<(), Answer> {
        // The work would only be repeated, since its output has nowhere to go.
        sink::check_stdout().map_err(|why| Answer::Unreachable(why.into()))?;
        let not_kept = |error| {
            Answer::Unreachable(format!(
                "cannot keep the handler's output in {}: {error}",
                std::env::temp_dir().display()
            ))
        };
        match self
            .run(batch, |stdout| collect(stdout).map_err(not_kept))
            .await?
        {
            Content::Output(bytes) if bytes.is_empty() => Ok(()),
            output => sink::stdout()
                .write(output)
                .await
                .map_err(|error| Answer::Unreachable(error.to_string())),
        }
    }

    async fn keep_output(&self, batch: &Batch, results: &mut Results) -> Result<(), Answer> {
        let output = self.run(batch, read_results).await?;
        let bodies = output.split(|byte| self.splits && *byte == b'\n');
        let bodies = bodies.map(|body| match self.splits {
            true => body.strip_suffix(b"\r").unwrap_or(body),
            false => body,
        });
        let bodies = bodies.filter(|body| !body.is_empty());
        if bodies.clone().count() > reply::MOST_RESULTS {
            return Err(Answer::Rejected(format!(
                "the handler printed more than {} results",
                reply::MOST_RESULTS
            )));
        }
        for result in bodies.map(|body| Unit::new(output.slice_ref(body))) {
            match self.options.format {
                ExecFormat::Raw => results.push(0, result),
                ExecFormat::Lines | ExecFormat::Jsonl => results.push_for_batch(result),
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Handler for Exec {
    async fn handle(&self, batch: &Batch) -> Answer {
        let result = self.print_output(batch).await;
        self.processes.remove(batch);
        result.err().unwrap_or(Answer::Done)
    }

    async fn handle_with_results(&self, batch: &Batch, results: &mut Results) -> Answer {
        let result = self.keep_output(batch, results).await;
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
    encode::unfit(format!(
        "the body {why}, so it cannot take the place of `{{}}`; read it from stdin"
    ))
}

async fn read_results(mut stdout: Pipe<ChildStdout>) -> Result<Bytes, Answer> {
    let unread = |error| Answer::Failed(format!("cannot read the handler's output: {error}"));
    let mut bytes = Vec::new();
    while stdout.read(&mut bytes).await.map_err(unread)? {
        if bytes.len() > reply::RESULTS_LIMIT {
            return Err(Answer::Rejected(format!(
                "the handler printed more than {} MiB of results",
                reply::RESULTS_LIMIT >> 20
            )));
        }
    }
    // Results may be held for long, and `hold` counts only their length.
    bytes.shrink_to_fit();
    Ok(bytes.into())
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
