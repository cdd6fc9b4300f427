//! A file, stdin or a command's output, as chunks of units.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::blocks::{self, Blocks};
use super::lines::{Cutter, Format};
use crate::cli::Failure;
use crate::unit::Unit;

/// The most units that await their confirms at once, and so the most that a crash leaves in doubt.
pub(in crate::cli) const CHUNK_UNITS: usize = 2000;
const CHUNK_BYTES: usize = 4 << 20;

/// Units that are published together.
#[derive(Default)]
pub(in crate::cli) struct Chunk {
    pub units: Vec<Unit>,
    /// The line that each unit is from.
    pub lines: Vec<u64>,
}

impl Chunk {
    /// Keeps the units at the indexes that `keep` picks.
    pub fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        let (mut units, mut lines) = (0.., 0..);
        self.units.retain(|_| units.next().is_some_and(&keep));
        self.lines.retain(|_| lines.next().is_some_and(&keep));
    }
}

/// Input that is being read.
pub(in crate::cli) struct Source {
    /// What messages call it.
    pub name: String,
    /// In bytes, if it is a regular file.
    pub length: Option<u64>,
    blocks: Blocks,
    cutter: Cutter,
    producer: Option<Child>,
    /// Met after the latest chunk's units, which go out first.
    failure: Option<Failure>,
}

/// Opens a file to read. `-` is stdin.
pub(in crate::cli) fn open(path: &Path) -> Result<(File, String), Failure> {
    let (file, name) = if path == Path::new("-") {
        let stdin = io::stdin().as_fd().try_clone_to_owned();
        (stdin.map(File::from), "stdin".to_owned())
    } else {
        (File::open(path), path.display().to_string())
    };
    let file = match file {
        Ok(_) if path != Path::new("-") && path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        other => other,
    };
    let file = file.map_err(|error| Failure::usage(format!("cannot read {name}: {error}")))?;
    if file.is_terminal() {
        tracing::info!(
            event = "reading_terminal",
            "reading from the terminal; Ctrl-D ends the input"
        );
    }
    Ok((file, name))
}

impl Source {
    pub fn file(file: File, name: String, format: Format) -> Result<Self, Failure> {
        let regular = file.metadata().ok().filter(|about| about.is_file());
        let blocks = blocks::read(file, format != Format::Raw)
            .map_err(|error| Failure::failed(format!("cannot read {name}: {error}")))?;
        Ok(Self {
            name,
            length: regular.map(|about| about.len()),
            blocks,
            cutter: Cutter::new(format),
            producer: None,
            failure: None,
        })
    }

    /// Starts a program. Its output counts as whole only if it exits 0.
    pub fn command(program: &OsString, args: &[OsString], format: Format) -> Result<Self, Failure> {
        let start = || {
            let (output, stdout) = io::pipe()?;
            let child = Command::new(program)
                .args(args)
                .stdout(Stdio::from(stdout))
                .spawn()?;
            Ok::<_, io::Error>((child, std::os::fd::OwnedFd::from(output)))
        };
        let program = program.display();
        let (child, output) =
            start().map_err(|error| Failure::usage(format!("cannot run `{program}`: {error}")))?;
        let mut source = Self::file(output.into(), format!("the output of `{program}`"), format)?;
        source.producer = Some(child);
        Ok(source)
    }

    /// About how many bytes the chunks so far took up.
    pub fn position(&self) -> u64 {
        self.cutter.position
    }

    /// A JSON or Markdown file is valid input, but is rarely meant to be cut at each line.
    pub fn warn_of_a_document(&self, chunk: &Chunk) {
        let ([1, ..], [first, ..]) = (&chunk.lines[..], &chunk.units[..]) else {
            return;
        };
        let doubt = match first.body.trim_ascii() {
            b"[" | b"{" => {
                "it looks like one JSON document, yet each line becomes a unit; \
                 `jq -c '.[]'` turns an array into lines"
            }
            [b'`', b'`', b'`', ..] => "it is a Markdown fence, and becomes a unit like any line",
            _ => return,
        };
        tracing::warn!(event = "input_doubtful", "{}, line 1: {doubt}", self.name);
    }

    /// An empty run is valid, but is also what a failed export leaves.
    pub fn warn_of_no_units(&self) {
        tracing::warn!(event = "input_doubtful", "{} holds no units", self.name);
    }

    /// Waits for a unit, and returns it with as many more as have arrived. `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Chunk>, Failure> {
        let mut chunk = Chunk::default();
        if self.failure.is_none() {
            self.failure = self.fill(&mut chunk).await.err();
        }
        if chunk.units.is_empty() {
            self.failure.take().map_or(Ok(None), Err)
        } else {
            Ok(Some(chunk))
        }
    }

    async fn fill(&mut self, chunk: &mut Chunk) -> Result<(), Failure> {
        let mut bytes = 0;
        while chunk.units.len() < CHUNK_UNITS && bytes < CHUNK_BYTES {
            let unit = self.cutter.next().map_err(|cause| {
                Failure::failed(format!("{}, line {}: {cause}", self.name, self.cutter.line))
            })?;
            if let Some(unit) = unit {
                bytes += unit.size();
                chunk.units.push(unit);
                chunk.lines.push(self.cutter.line);
            } else if self.cutter.has_ended() || (self.blocks.is_empty() && !chunk.units.is_empty())
            {
                break;
            } else {
                self.read().await?;
            }
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<(), Failure> {
        let cause = match (self.blocks.recv().await, &mut self.producer) {
            (Some(Ok(block)), _) => {
                self.cutter.push(&block);
                return Ok(());
            }
            (Some(Err(error)), _) => Some(error.to_string()),
            (None, None) => None,
            // A producer that died may have left half a line, which must not become a unit.
            (None, Some(producer)) => match producer.wait().await {
                Ok(status) => (!status.success()).then(|| format!("it ended with {status}")),
                Err(error) => Some(error.to_string()),
            },
        };
        if let Some(cause) = cause {
            return Err(Failure::failed(format!(
                "{} is not whole: {cause}",
                self.name
            )));
        }
        self.cutter.end();
        Ok(())
    }
}

/// A producer that nobody reads any more is told to stop.
impl Drop for Source {
    fn drop(&mut self) {
        let id = self.producer.as_ref().and_then(Child::id);
        if let Some(pid) = id.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}
