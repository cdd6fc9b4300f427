//! The stream that lapin reads and writes.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_rs::Tokio;
use async_rs::traits::Reactor;
use futures_io::{AsyncRead, AsyncWrite};
use lapin::AsyncTcpStream;

use super::frames::Frames;

type Socket = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

/// A plain or TLS socket whose incoming bytes pass through [`Frames`].
pub(super) struct Transport {
    socket: Socket,
    frames: Frames,
}

impl Transport {
    pub fn new(socket: Socket, frames: Frames) -> Self {
        Self { socket, frames }
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, frames } = self.get_mut();
        while !frames.has_output() {
            match ready!(Pin::new(&mut *socket).poll_read(context, frames.space()))? {
                0 => return Poll::Ready(Ok(0)),
                length => frames.filled(length),
            }
        }
        Poll::Ready(Ok(frames.output(into)))
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(context)
    }
}
