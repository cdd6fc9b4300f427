//! A producer that writes its own frames, since lapin refuses to send what it cannot read.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::fixture::Scratch;
use crate::support::within;

pub const NOT_UTF8: &[u8] = b"\xf5\x80\x01\xfe";

pub fn short(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len() as u8], bytes].concat()
}

pub fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Properties, with their flags, that hold only the short string with this place in AMQP's list.
pub fn property(place: u16, bytes: &[u8]) -> Vec<u8> {
    [&(0x8000u16 >> place).to_be_bytes()[..], &short(bytes)].concat()
}

/// Properties that hold one header. `value` begins with its type.
pub fn header(name: &[u8], value: &[u8]) -> Vec<u8> {
    [&[0x20, 0][..], &long(&[&short(name), value].concat())].concat()
}

pub fn binary_correlation_id() -> Vec<u8> {
    property(5, NOT_UTF8)
}

pub async fn publish(scratch: &Scratch, properties: &[u8], body: &[u8]) {
    route(&scratch.url, "", scratch.name.as_bytes(), properties, body).await;
}

/// Publishes one message as `guest`, and waits for its confirm.
pub async fn route(url: &str, exchange: &str, key: &[u8], properties: &[u8], body: &[u8]) {
    let address = url::Url::parse(url).unwrap().socket_addrs(|| None).unwrap()[0];
    let frame = |kind: u8, channel: u8, parts: &[&[u8]]| {
        [&[kind, 0, channel][..], &long(&parts.concat()), &[0xce]].concat()
    };
    let login = long(b"\0guest\0guest");
    let size = (body.len() as u64).to_be_bytes();
    let requests = [
        b"AMQP\0\0\x09\x01".to_vec(),
        frame(
            1,
            0,
            &[
                &[0, 10, 0, 11],
                &long(b""),
                &short(b"PLAIN"),
                &login,
                &short(b"en_US"),
            ],
        ),
        // connection.tune-ok has no answer, so connection.open goes with it.
        [
            frame(
                1,
                0,
                &[&[0, 10, 0, 31, 0, 1], &131_072u32.to_be_bytes(), &[0, 0]],
            ),
            frame(1, 0, &[&[0, 10, 0, 40], &short(b"/"), &[0, 0]]),
        ]
        .concat(),
        frame(1, 1, &[&[0, 20, 0, 10, 0]]), // channel.open
        frame(1, 1, &[&[0, 85, 0, 10, 0]]), // confirm.select
        [
            frame(
                1,
                1,
                &[
                    &[0, 60, 0, 40, 0, 0],
                    &short(exchange.as_bytes()),
                    &short(key),
                    &[1],
                ],
            ),
            frame(2, 1, &[&[0, 60, 0, 0], &size, properties]),
            frame(3, 1, &[body]),
        ]
        .concat(),
    ];
    let mut socket = TcpStream::connect(address).await.unwrap();
    let mut answer = Vec::new();
    for request in requests {
        socket.write_all(&request).await.unwrap();
        let mut head = [0; 7];
        within("the broker's answer", socket.read_exact(&mut head))
            .await
            .unwrap();
        answer.resize(
            u32::from_be_bytes(head[3..].try_into().unwrap()) as usize + 1,
            0,
        );
        socket.read_exact(&mut answer).await.unwrap();
    }
    assert!(
        answer.starts_with(&[0, 60, 0, 80]),
        "no confirm: {}",
        answer.escape_ascii()
    );
}
