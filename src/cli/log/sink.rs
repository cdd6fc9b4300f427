//! Writes to stderr from a thread of its own, so that a reader that has
//! stopped reading cannot stop the pipelines from renewing their leases.

use std::io::{self, Write};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use indicatif::MultiProgress;
use tracing::Level;

use super::line::Fields;

/// Some 20,000 lines may wait. Further ones are dropped, and counted.
const CAPACITY: usize = 4 << 20;
/// How long an exit waits for stderr.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
/// A pipe keeps a write of this size in one piece among other processes' writes.
const PIPE_BUF: usize = 4096;

struct Queue {
    text: String,
    dropped: u64,
    writing: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    text: String::new(),
    dropped: 0,
    writing: false,
});
static CHANGED: Condvar = Condvar::new();
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The progress bars, which stay below the log lines.
pub(in crate::cli) fn bars() -> &'static MultiProgress {
    &BARS
}

pub(super) fn write(line: &str) {
    static WRITER: Once = Once::new();
    WRITER.call_once(|| drop(thread::Builder::new().name("log".into()).spawn(drain)));
    let mut queue = queue();
    if queue.text.len() < CAPACITY {
        queue.text += line;
        CHANGED.notify_all();
    } else {
        queue.dropped += 1;
    }
}

/// Waits until the lines so far are written.
pub(in crate::cli) fn flush() {
    drop(CHANGED.wait_timeout_while(queue(), FLUSH_TIMEOUT, |queue| {
        queue.writing || !queue.text.is_empty()
    }));
}

fn drain() {
    loop {
        let (mut text, dropped) = {
            let mut queue = CHANGED
                .wait_while(queue(), |queue| queue.text.is_empty())
                .unwrap_or_else(PoisonError::into_inner);
            queue.writing = true;
            (mem::take(&mut queue.text), mem::take(&mut queue.dropped))
        };
        if dropped > 0 {
            let message =
                format!("dropped {dropped} log lines, because stderr was not read in time");
            text += &Fields::new("log_lines_dropped", &message)
                .render(Level::WARN, super::settings::style());
        }
        // There is nowhere to report that stderr is closed or full.
        let _ = BARS.suspend(|| write_whole_lines(text.as_bytes()));
        queue().writing = false;
        CHANGED.notify_all();
    }
}

fn write_whole_lines(mut text: &[u8]) -> io::Result<()> {
    while !text.is_empty() {
        let end = memchr::memrchr(b'\n', &text[..text.len().min(PIPE_BUF)])
            .or_else(|| memchr::memchr(b'\n', text))
            .map_or(text.len(), |index| index + 1);
        io::stderr().write_all(&text[..end])?;
        text = &text[end..];
    }
    Ok(())
}
