//! The frames that a reader sends.

use crate::feed::amqp::stream_consumer::At;

pub(super) const SUBSCRIBE: u16 = 0x07;
pub(super) const DELIVER: u16 = 0x08;
pub(super) const CREDIT: u16 = 0x09;
pub(super) const UNSUBSCRIBE: u16 = 0x0c;
pub(super) const METADATA_UPDATE: u16 = 0x10;
pub(super) const PEER_PROPERTIES: u16 = 0x11;
pub(super) const SASL_HANDSHAKE: u16 = 0x12;
pub(super) const SASL_AUTHENTICATE: u16 = 0x13;
pub(super) const TUNE: u16 = 0x14;
pub(super) const OPEN: u16 = 0x15;
pub(super) const CLOSE: u16 = 0x16;
pub(super) const HEARTBEAT: u16 = 0x17;
pub(super) const STREAM_STATS: u16 = 0x1c;
/// The version of every command, since RabbitMQ 3.10 cannot agree on another.
pub(super) const VERSION: u16 = 1;

/// A frame that is being written.
pub(super) struct Command(Vec<u8>);

impl Command {
    pub fn new(key: u16) -> Self {
        let mut bytes = Vec::with_capacity(16);
        bytes.extend([0; 4]);
        Self(bytes).u16(key).u16(VERSION)
    }

    /// A command whose response will carry `correlation`.
    pub fn request(key: u16, correlation: u32) -> Self {
        Self::new(key).u32(correlation)
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u8(self, number: u8) -> Self {
        self.raw(&[number])
    }

    pub fn u16(self, number: u16) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn u32(self, number: u32) -> Self {
        self.raw(&number.to_be_bytes())
    }

    /// Text is cut at the protocol's limit, which no name that AMQP 0-9-1 accepts comes near.
    pub fn string(self, text: &str) -> Self {
        let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
        self.u16(text.len() as u16).raw(text.as_bytes())
    }

    pub fn long(self, bytes: &[u8]) -> Self {
        self.u32(bytes.len() as u32).raw(bytes)
    }

    pub fn map(self, entries: &[(&str, &str)]) -> Self {
        let counted = self.u32(entries.len() as u32);
        (entries.iter()).fold(counted, |it, (key, value)| it.string(key).string(value))
    }

    pub fn start(self, at: At) -> Self {
        match at {
            At::First => self.u16(1),
            At::Last => self.u16(2),
            At::Next => self.u16(3),
            At::Offset(offset) => self.u16(4).raw(&offset.to_be_bytes()),
            At::Time(seconds) => {
                let milliseconds = i64::try_from(seconds.saturating_mul(1000)).unwrap_or(i64::MAX);
                self.u16(5).raw(&milliseconds.to_be_bytes())
            }
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        let size = self.0.len() as u32 - 4;
        self.0[..4].copy_from_slice(&size.to_be_bytes());
        self.0
    }
}
