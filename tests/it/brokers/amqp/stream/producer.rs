//! A producer that speaks RabbitMQ's stream protocol, for entries that AMQP 0-9-1 cannot write.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Broker, within};

const DECLARE_PUBLISHER: u16 = 0x01;
const PUBLISH: u16 = 0x02;
const PUBLISH_CONFIRM: u16 = 0x03;
const STORE_OFFSET: u16 = 0x0a;
const PEER_PROPERTIES: u16 = 0x11;
const SASL_HANDSHAKE: u16 = 0x12;
const SASL_AUTHENTICATE: u16 = 0x13;
const TUNE: u16 = 0x14;
const OPEN: u16 = 0x15;
const PUBLISHER_ID: &[u8] = &[0];

pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// An AMQP 1.0 message whose one data section is this number.
pub fn plain(number: u64) -> Vec<u8> {
    let body = sized(number.to_string().as_bytes());
    sized(&[&[0x00, 0x53, 0x75, 0xb0], &body[..]].concat())
}

/// An entry that is no AMQP 1.0 message.
pub fn not_amqp() -> Vec<u8> {
    sized(b"just text")
}

/// A sub-entry batch of this many messages, as gzip with one stored block.
pub fn gzip_batch(count: u16) -> Vec<u8> {
    let messages = plain(7).repeat(count.into());
    let length = u16::try_from(messages.len()).unwrap();
    let gzip = [
        &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff, 1][..],
        &length.to_le_bytes(),
        &(!length).to_le_bytes(),
        &messages,
        &crc32fast::hash(&messages).to_le_bytes(),
        &u32::from(length).to_le_bytes(),
    ]
    .concat();
    batch(1, count, length.into(), &gzip)
}

/// A sub-entry batch that says it has this codec, count and unpacked size.
pub fn batch(codec: u8, count: u16, size: usize, content: &[u8]) -> Vec<u8> {
    [
        &[0x80 | codec << 4][..],
        &count.to_be_bytes(),
        &(size as u32).to_be_bytes(),
        &sized(content),
    ]
    .concat()
}

pub struct Producer {
    socket: TcpStream,
    published: u64,
}

impl Producer {
    pub async fn to(broker: Broker, stream: &str) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", broker.stream_port()))
            .await
            .unwrap();
        let mut producer = Self {
            socket,
            published: 0,
        };
        producer.request(PEER_PROPERTIES, &[&[0; 4]]).await;
        producer.request(SASL_HANDSHAKE, &[]).await;
        producer
            .request(
                SASL_AUTHENTICATE,
                &[&string("PLAIN"), &sized(b"\0guest\0guest")],
            )
            .await;
        assert_eq!(producer.read().await[..2], TUNE.to_be_bytes());
        // No limit on frames, and no heartbeats.
        producer.write(TUNE, &[0; 8]).await;
        producer.request(OPEN, &[&string("/")]).await;
        producer
            .request(
                DECLARE_PUBLISHER,
                &[PUBLISHER_ID, &string(""), &string(stream)],
            )
            .await;
        producer
    }

    /// Publishes each entry and waits for its confirm, so that each is a chunk.
    pub async fn publish(&mut self, entries: &[Vec<u8>]) {
        for entry in entries {
            self.published += 1;
            let fields = [
                PUBLISHER_ID,
                &1u32.to_be_bytes(),
                &self.published.to_be_bytes(),
                entry,
            ];
            self.write(PUBLISH, &fields.concat()).await;
            assert_eq!(self.read().await[..2], PUBLISH_CONFIRM.to_be_bytes());
        }
    }

    /// Stores a consumer's offset, as other clients do. That may take an offset in the stream.
    pub async fn store_offset(&mut self, stream: &str, offset: u64) {
        let fields = [&string("other")[..], &string(stream), &offset.to_be_bytes()];
        self.write(STORE_OFFSET, &fields.concat()).await;
    }

    async fn request(&mut self, command: u16, fields: &[&[u8]]) {
        let correlation = [0; 4];
        self.write(command, &[&correlation[..], &fields.concat()].concat())
            .await;
        assert_eq!(
            self.read().await[8..10],
            [0, 1],
            "command {command} was refused"
        );
    }

    async fn write(&mut self, command: u16, fields: &[u8]) {
        let frame = [&command.to_be_bytes(), &1u16.to_be_bytes(), fields].concat();
        self.socket.write_all(&sized(&frame)).await.unwrap();
    }

    async fn read(&mut self) -> Vec<u8> {
        let length = within("a frame", self.socket.read_u32()).await.unwrap();
        let mut frame = vec![0; length as usize];
        self.socket.read_exact(&mut frame).await.unwrap();
        frame
    }
}
