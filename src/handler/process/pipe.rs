//! Reads a child's output, to its end or until soon after the child has exited.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// How long a pipe may stay open after the child has exited. It is enough for
/// a `tee` to finish, and a grandchild that lives on does not hang the batch.
const LINGER: Duration = Duration::from_millis(250);

/// What a Linux pipe holds.
const CHUNK: usize = 64 << 10;

pub(in crate::handler) struct Pipe<R> {
    reader: R,
    exited: CancellationToken,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Running,
    Lingering(Instant),
    /// These many bytes were in the pipe when the time was up. They are still
    /// read, so that our own slowness never cuts the child's output short.
    Closing(u64),
}

impl<R: AsyncRead + AsFd + Unpin> Pipe<R> {
    pub(super) fn new(reader: R, exited: CancellationToken) -> Self {
        Self {
            reader,
            exited,
            state: State::Running,
        }
    }

    /// Appends some bytes to `buffer`, or returns false at the end.
    pub async fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<bool> {
        buffer.reserve(buffer.len().clamp(4096, CHUNK));
        loop {
            self.state = match self.state {
                State::Running => tokio::select! {
                    read = self.reader.read_buf(buffer) => return Ok(read? > 0),
                    () = self.exited.cancelled() => State::Lingering(Instant::now() + LINGER),
                },
                State::Lingering(until) => tokio::select! {
                    read = self.reader.read_buf(buffer) => return Ok(read? > 0),
                    () = sleep_until(until) => State::Closing(rustix::io::ioctl_fionread(&self.reader)?),
                },
                State::Closing(left) => {
                    let read = (&mut self.reader).take(left).read_buf(buffer).await?;
                    self.state = State::Closing(left - read as u64);
                    return Ok(read > 0);
                }
            };
        }
    }

    /// Reads line by line. A line longer than `limit` is cut to `limit + 1` bytes.
    pub fn lines(self, limit: usize) -> Lines<R> {
        Lines {
            pipe: self,
            limit,
            chunk: Vec::new(),
            taken: 0,
            skipping: false,
        }
    }
}

pub(in crate::handler) struct Lines<R> {
    pipe: Pipe<R>,
    limit: usize,
    chunk: Vec<u8>,
    taken: usize,
    /// The line was cut, and its end is still to come.
    skipping: bool,
}

impl<R: AsyncRead + AsFd + Unpin> Lines<R> {
    /// The next line, without its break. A line that is cut comes at once.
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        let mut line = Vec::new();
        loop {
            if self.taken == self.chunk.len() {
                self.chunk.clear();
                self.taken = 0;
                if !self.pipe.read(&mut self.chunk).await.unwrap_or(false) {
                    return (!line.is_empty()).then_some(line);
                }
            }
            let rest = &self.chunk[self.taken..];
            let end = memchr::memchr(b'\n', rest);
            let part = &rest[..end.unwrap_or(rest.len())];
            self.taken += part.len() + usize::from(end.is_some());
            if self.skipping {
                self.skipping = end.is_none();
                continue;
            }
            line.extend_from_slice(&part[..part.len().min(self.limit + 1 - line.len())]);
            if end.is_some() || line.len() > self.limit {
                self.skipping = end.is_none();
                return Some(line);
            }
        }
    }
}
