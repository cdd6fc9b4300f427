//! Logs what a child prints, and finds the line on its stderr that says why it failed.

use std::sync::Arc;

use tokio::process::{ChildStderr, ChildStdout};

use super::pipe::Pipe;
use crate::handler::text;

/// The most of one output line that is logged.
const LINE_LIMIT: usize = 8 << 10;

/// Logs every line of a stdout that holds no replies.
pub(in crate::handler) async fn log_stdout(pipe: Pipe<ChildStdout>, pipeline: Arc<str>) {
    let mut lines = pipe.lines(LINE_LIMIT);
    while let Some(line) = lines.next().await {
        log_stdout_line(&line, &pipeline);
    }
}

pub(in crate::handler) fn log_stdout_line(line: &[u8], pipeline: &str) {
    if !line.trim_ascii().is_empty() {
        let line = text::printable(line, LINE_LIMIT);
        tracing::info!(event = "handler_stdout", pipeline, "{line}");
    }
}

/// Logs each line, and returns the last that says something.
pub(super) async fn log_stderr(
    pipe: Pipe<ChildStderr>,
    pipeline: Arc<str>,
    batch: Option<u64>,
) -> String {
    let mut lines = pipe.lines(LINE_LIMIT);
    let mut words = LastWords::default();
    while let Some(line) = lines.next().await {
        let line = text::printable(&line, LINE_LIMIT);
        if !line.is_empty() {
            let pipeline = &*pipeline;
            tracing::info!(event = "handler_stderr", pipeline, batch, "{line}");
            words.add(line);
        }
    }
    text::reason(words.last.trim_start())
}

/// The last line, leaving out the stack trace that Node, Java and .NET print after an error.
#[derive(Default)]
struct LastWords {
    last: String,
    is_in_trace: bool,
    /// Node points at the source with `^`, and then prints what was thrown.
    is_after_caret: bool,
    thrown: Option<String>,
}

impl LastWords {
    fn add(&mut self, line: String) {
        let is_indented = line.starts_with(' ');
        if std::mem::replace(
            &mut self.is_after_caret,
            line.trim_matches([' ', '^']).is_empty(),
        ) {
            self.thrown = Some(line.clone());
        }
        self.is_in_trace = (is_indented && line.trim_start().starts_with("at "))
            || (self.is_in_trace && (is_indented || line == "}"));
        if line.starts_with("Node.js v") {
            self.last = self.thrown.take().unwrap_or(std::mem::take(&mut self.last));
        } else if !self.is_in_trace && !line.starts_with("note: run with `RUST_BACKTRACE") {
            self.last = line;
        }
    }
}
