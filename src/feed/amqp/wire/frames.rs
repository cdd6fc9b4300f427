//! Cuts the broker's bytes into frames, and replaces those that lapin could not read. It does no I/O.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use lapin::protocol::constants::{
    FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD,
};
use lapin::types::parsing::parse_field_table;

use super::{mend, overflow};

/// The type, the channel and the payload's length.
const HEAD: usize = 7;
/// The head and the end marker.
const OVERHEAD: usize = HEAD + 1;
/// The buffer starts small, since most connections are idle, and grows to read this much at once.
const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 64 << 10;
/// The class and method of `connection.start`, and the protocol's version.
const START: [u8; 6] = [0, 10, 0, 10, 0, 9];

/// What the connection and its frames know of each other.
#[derive(Default)]
pub(super) struct Shared {
    /// The broker's major and minor version, which lapin keeps to itself.
    pub version: OnceLock<(u32, u32)>,
    pub frame_max: OnceLock<usize>,
    /// A message has begun to arrive, and its body is not complete.
    pub is_mid_message: AtomicBool,
}

pub(super) struct Frames {
    shared: Arc<Shared>,
    /// Up to `given` it is spent, up to `checked` ready for lapin, and up to `filled` part of a frame.
    buffer: Vec<u8>,
    given: usize,
    checked: usize,
    filled: usize,
    read_size: usize,
    /// The bytes that the newest message's body still lacks.
    body_left: u64,
    /// The mended form of one payload. It is reused, so that a good frame allocates nothing.
    mended: Vec<u8>,
}

impl Frames {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            buffer: Vec::new(),
            given: 0,
            checked: 0,
            filled: 0,
            read_size: SMALLEST_READ,
            body_left: 0,
            mended: Vec::new(),
        }
    }

    pub fn has_output(&self) -> bool {
        self.given < self.checked
    }

    /// Copies checked bytes out, and says how many.
    pub fn output(&mut self, into: &mut [u8]) -> usize {
        let length = into.len().min(self.checked - self.given);
        into[..length].copy_from_slice(&self.buffer[self.given..][..length]);
        self.given += length;
        length
    }

    /// Room for the next read from the socket.
    pub fn space(&mut self) -> &mut [u8] {
        if self.given > 0 {
            self.buffer.copy_within(self.given..self.filled, 0);
            (self.given, self.checked, self.filled) =
                (0, self.checked - self.given, self.filled - self.given);
        }
        let end = self.filled + self.read_size;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        &mut self.buffer[self.filled..end]
    }

    /// Takes `length` bytes that were read into [`space`](Self::space), and checks each whole frame.
    pub fn filled(&mut self, length: usize) {
        self.filled += length;
        if length == self.read_size {
            self.read_size = LARGEST_READ.min(2 * length);
        }
        while let Some(&[kind, a, b, size @ ..]) =
            self.buffer[self.checked..self.filled].first_chunk::<HEAD>()
        {
            if !matches!(
                kind,
                FRAME_METHOD | FRAME_HEADER | FRAME_BODY | FRAME_HEARTBEAT
            ) {
                // This is no AMQP server, and lapin will say so.
                self.checked = self.filled;
                return;
            }
            let length = (u32::from_be_bytes(size) as usize).saturating_add(OVERHEAD);
            if length > self.filled - self.checked {
                break;
            }
            let frame = self.checked..self.checked + length;
            self.checked = frame.end;
            self.body_left = match kind {
                FRAME_HEADER => {
                    mend::body_size(&self.buffer[frame.start + HEAD..frame.end]).unwrap_or(0)
                }
                FRAME_BODY => self.body_left.saturating_sub((length - OVERHEAD) as u64),
                _ => self.body_left,
            };
            if let Some(replacement) =
                self.replacement(kind, [a, b], frame.start + HEAD..frame.end - 1)
            {
                self.checked = frame.start + replacement.len();
                self.filled = self.filled - length + replacement.len();
                self.buffer.splice(frame, replacement);
            }
        }
        self.shared
            .is_mid_message
            .store(self.body_left > 0, Ordering::Relaxed);
    }

    /// The frames that take the place of one that lapin could not read.
    fn replacement(
        &mut self,
        kind: u8,
        channel: [u8; 2],
        payload: std::ops::Range<usize>,
    ) -> Option<Vec<u8>> {
        let (payload, mended) = (&self.buffer[payload], &mut self.mended);
        mended.clear();
        match kind {
            FRAME_HEADER => mend::content_header(payload, mended)?,
            FRAME_METHOD if payload.starts_with(&START) => {
                _ = self.shared.version.set(version(&payload[START.len()..])?);
                return None;
            }
            FRAME_METHOD => mend::method(payload, mended)?,
            _ => return None,
        }
        let most = self
            .shared
            .frame_max
            .get()
            .map_or(usize::MAX, |max| max - OVERHEAD);
        if mended == payload && payload.len() <= most {
            return None;
        }
        let mut frames = Vec::new();
        let mut write = |kind: u8, payload: &[u8]| {
            frames.push(kind);
            frames.extend(channel);
            frames.extend((payload.len() as u32).to_be_bytes());
            frames.extend(payload);
            frames.push(FRAME_END);
        };
        if mended.len() <= most {
            write(kind, mended);
        } else {
            let (header, table) = overflow::split_off_headers(mended)?;
            write(kind, &header);
            table.chunks(most).for_each(|part| write(FRAME_BODY, part));
        }
        Some(frames)
    }
}

/// The version among the server's properties.
fn version(properties: &[u8]) -> Option<(u32, u32)> {
    let (_, properties) = parse_field_table(properties).ok()?;
    let text = properties
        .inner()
        .get("version")?
        .as_long_string()?
        .to_string();
    let mut numbers = text.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}
