//! Reads the broker's frames. A chunk's data is left on the socket until it is asked for.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::chunk::ChunkHeader;
use super::command::{CLOSE, CREDIT, DELIVER, METADATA_UPDATE, TUNE, VERSION};
use super::fields::Fields;
use crate::feed::amqp::fault::{Fault, Result};

/// Marks the key of a response.
const RESPONSE: u16 = 0x8000;
/// Far more than any frame but a chunk needs.
const MAX_CONTROL_FRAME: usize = 1 << 20;
/// One read takes in a few hundred small chunks.
const BUFFER: usize = 64 << 10;
/// The key and the version, which a frame's size includes.
const PREFIX: usize = 4;

/// The code of a request that succeeded.
pub(super) const OK: u16 = 1;

pub(super) enum Frame {
    Response(Response),
    /// The beginning of a chunk.
    Deliver {
        subscription: u8,
        header: ChunkHeader,
    },
    /// The stream was deleted or its replica has stopped, which ends its subscriptions.
    Unavailable {
        stream: Vec<u8>,
    },
    Tune {
        frame_max: u32,
    },
    /// A heartbeat, or something else that needs no action.
    Other,
}

pub(super) struct Response {
    pub correlation: u32,
    pub code: u16,
    /// What follows the code.
    pub rest: Vec<u8>,
}

pub(super) struct FrameReader<R> {
    socket: BufReader<R>,
    /// What is left of the last frame.
    unread: usize,
    has_heard: Arc<AtomicBool>,
}

fn lost(error: io::Error) -> Fault {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Fault::passing("the connection was lost"),
        _ => Fault::transport(&error),
    }
}

/// It passes, since a load balancer may answer in another protocol while the broker is down.
pub(super) fn malformed() -> Fault {
    Fault::passing("the server sent a frame that is not of RabbitMQ's stream protocol")
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(socket: R) -> Self {
        Self {
            socket: BufReader::with_capacity(BUFFER, socket),
            unread: 0,
            has_heard: Arc::default(),
        }
    }

    /// A flag that is set whenever bytes arrive, even in the middle of a long frame.
    pub fn has_heard(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.has_heard)
    }

    /// Drops what is left of the last frame, and reads the next. Not cancel-safe.
    pub async fn next(&mut self) -> Result<Frame> {
        self.skip().await?;
        let mut start = [0; 8];
        self.socket.read_exact(&mut start).await.map_err(lost)?;
        self.heard(1)?;
        let [a, b, c, d, key_high, key_low, version_high, version_low] = start;
        match [a, b, c, d] {
            [b'A', b'M', b'Q', b'P'] => {
                return Err(Fault::fatal(
                    "that port speaks AMQP, not the stream protocol",
                ));
            }
            [0x15, 3, 0..=4, 0] if version_low != 1 => {
                return Err(Fault::fatal("that port expects TLS; use an `amqps` URL"));
            }
            _ => {}
        }
        let size = u32::from_be_bytes([a, b, c, d]) as usize;
        self.unread = size.checked_sub(PREFIX).ok_or_else(malformed)?;
        if u16::from_be_bytes([version_high, version_low]) != VERSION {
            return Err(malformed());
        }
        match u16::from_be_bytes([key_high, key_low]) {
            DELIVER => self.chunk_start().await,
            _ if size > MAX_CONTROL_FRAME => Err(malformed()),
            key => {
                let body = self.take(self.unread).await?;
                control(key, Fields::new(&body)).ok_or_else(malformed)?
            }
        }
    }

    async fn chunk_start(&mut self) -> Result<Frame> {
        let mut start = [0; 1 + ChunkHeader::SIZE];
        self.unread = self.unread.checked_sub(start.len()).ok_or_else(malformed)?;
        self.socket.read_exact(&mut start).await.map_err(lost)?;
        let header = ChunkHeader::parse(&start[1..]).filter(|header| header.size() <= self.unread);
        Ok(Frame::Deliver {
            subscription: start[0],
            header: header.ok_or_else(malformed)?,
        })
    }

    /// The next bytes of the present frame.
    pub async fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        self.unread = self.unread.checked_sub(length).ok_or_else(malformed)?;
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let mut rest = (&mut self.socket).take((length - bytes.len()) as u64);
            let read = rest.read_buf(&mut bytes).await.map_err(lost)?;
            self.heard(read)?;
        }
        Ok(bytes)
    }

    async fn skip(&mut self) -> Result<()> {
        while self.unread > 0 {
            let at_hand = self.socket.fill_buf().await.map_err(lost)?.len();
            self.heard(at_hand)?;
            let skipped = at_hand.min(self.unread);
            self.socket.consume(skipped);
            self.unread -= skipped;
        }
        Ok(())
    }

    fn heard(&self, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Err(lost(io::ErrorKind::UnexpectedEof.into()));
        }
        self.has_heard.store(true, Ordering::Relaxed);
        Ok(())
    }
}

/// Parses any frame but a chunk. The broker's request to close is a fault.
fn control(key: u16, mut fields: Fields<'_>) -> Option<Result<Frame>> {
    Some(Ok(match key {
        METADATA_UPDATE => {
            let (_code, stream) = (fields.u16()?, fields.string()?.to_vec());
            Frame::Unavailable { stream }
        }
        TUNE => Frame::Tune {
            frame_max: fields.u32()?,
        },
        CLOSE => {
            let (_correlation, code) = (fields.u32()?, fields.u16()?);
            let reason = String::from_utf8_lossy(fields.string()?);
            let why = format!("RabbitMQ closed the connection with code {code}: {reason:?}");
            return Some(Err(Fault::passing(why)));
        }
        // Credit is answered only if its subscription has just ended, which is reported otherwise.
        _ if key & RESPONSE == 0 || key == RESPONSE | CREDIT => Frame::Other,
        _ => Frame::Response(Response {
            correlation: fields.u32()?,
            code: fields.u16()?,
            rest: fields.rest().to_vec(),
        }),
    }))
}
