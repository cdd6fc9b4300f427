//! Whatever bytes arrive, the parsers neither panic nor lose count of the offsets.

use std::io::Write;
use std::ops::Range;

use futures_util::FutureExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::chunk::{Chunk, ChunkHeader};
use super::command::{CLOSE, Command, DELIVER, HEARTBEAT, METADATA_UPDATE, TUNE};
use super::decoder::Decoder;
use super::dialect::Dialect;
use super::frames::{Frame, FrameReader};
use super::records::{Record, Records};
use crate::feed::amqp::fault::{Cause, Result};
use crate::fuzz::config;

const FIRST: u64 = 1000;

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn compound(code: u8, count: usize, items: &[u8]) -> Vec<u8> {
    let content = [&(count as u32).to_be_bytes(), items].concat();
    [vec![code], long(&content)].concat()
}

fn string(code: u8, bytes: &[u8]) -> Vec<u8> {
    [vec![code], long(bytes)].concat()
}

/// Any well-formed AMQP 1.0 value but a character, of which not all numbers are one.
fn value() -> impl Strategy<Value = Vec<u8>> {
    let codes = (0x40..=0x45)
        .chain(0x50..=0x56)
        .chain([0x60, 0x61, 0x70, 0x71, 0x72, 0x74, 0x94, 0x98])
        .chain(0x80..=0x84);
    let fixed =
        (select(codes.collect::<Vec<u8>>()), any::<[u8; 16]>()).prop_map(|(code, bytes)| {
            let size = [0, 1, 2, 4, 8, 16][usize::from(code >> 4) - 4];
            [&[code], &bytes[..size]].concat()
        });
    let text = (select(vec![0xb0, 0xb1, 0xb3]), vec(any::<u8>(), 0..12));
    let array = vec(any::<u8>(), 0..4)
        .prop_map(|items| compound(0xf0, items.len(), &[vec![0x50], items].concat()));
    let text = text.prop_map(|(code, bytes)| string(code, &bytes));
    prop_oneof![fixed, text, array].prop_recursive(3, 8, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|it| compound(0xd0, it.len(), &it.concat())),
            vec(inner.clone(), 4).prop_map(|it| compound(0xd1, 4, &it.concat())),
            inner.prop_map(|it| [vec![0, 0x53, 1], it].concat()),
        ]
    })
}

fn map(key_code: u8) -> impl Strategy<Value = Vec<u8>> {
    let keys = "x-a x-cc x-exchange x-routing-key x-basic-type x-basic-priority x-opt-deaths b";
    let key = select(keys.split(' ').collect::<Vec<_>>());
    let entry = (key, value())
        .prop_map(move |(key, value)| [string(key_code, key.as_bytes()), value].concat());
    vec(entry, 0..3).prop_map(|it| compound(0xd1, 2 * it.len(), &it.concat()))
}

/// A message, and its body.
fn message() -> impl Strategy<Value = (Vec<u8>, Vec<u8>)> {
    let list = |most| vec(value(), 0..most).prop_map(|it| compound(0xd0, it.len(), &it.concat()));
    let sections = (list(4), map(0xb3), list(13), map(0xb1));
    (sections, any::<[bool; 4]>(), vec(any::<u8>(), 0..40)).prop_map(|(it, present, body)| {
        let mut bytes = Vec::new();
        let sections = [(0x70, it.0), (0x72, it.1), (0x73, it.2), (0x74, it.3)];
        for ((code, content), _) in sections.into_iter().zip(present).filter(|it| it.1) {
            bytes.extend([vec![0, 0x53, code], content].concat());
        }
        bytes.extend([vec![0, 0x53, 0x75], string(0xb0, &body)].concat());
        (bytes, body)
    })
}

/// A message or a batch as an entry, and the bodies in it.
fn entry() -> impl Strategy<Value = (Vec<u8>, Vec<Vec<u8>>)> {
    let batch = (select(vec![0u8, 1, 4]), vec(message(), 1..3)).prop_map(|(codec, messages)| {
        let plain: Vec<u8> = messages.iter().flat_map(|it| long(&it.0)).collect();
        let packed = match codec {
            0 => plain.clone(),
            1 => {
                let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                gzip.write_all(&plain).unwrap();
                gzip.finish().unwrap()
            }
            _ => zstd::bulk::compress(&plain, 1).unwrap(),
        };
        let start = [0x80 | codec << 4, 0, messages.len() as u8];
        let size = (plain.len() as u32).to_be_bytes();
        let bodies = messages.into_iter().map(|it| it.1).collect();
        ([&start[..], &size, &long(&packed)].concat(), bodies)
    });
    prop_oneof![message().prop_map(|it| (long(&it.0), vec![it.1])), batch]
}

/// A chunk's data, and the bodies in it.
fn entries() -> impl Strategy<Value = (Vec<u8>, Vec<Vec<u8>>)> {
    vec(entry(), 1..3).prop_map(|entries| {
        let (bytes, bodies): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        (bytes.concat(), bodies.concat())
    })
}

fn header(records: usize, data: &[u8]) -> Vec<u8> {
    [
        &[0x50, 0, 0, 1][..],
        &(records as u32).to_be_bytes(),
        &[0; 16],
        &FIRST.to_be_bytes(),
        &crc32fast::hash(data).to_be_bytes(),
        &(data.len() as u32).to_be_bytes(),
        &[0; 8],
    ]
    .concat()
}

fn read(header: &[u8], data: Vec<u8>, from: u64, dialect: Dialect) -> Result<Vec<Record>> {
    let mut decoder = Decoder::new(&"feed".into(), "stream", 200);
    let (header, data) = (ChunkHeader::parse(header).unwrap(), Some(data));
    let mut records = Records::of(Chunk { header, data }, from, dialect, &decoder)?;
    std::iter::from_fn(|| records.next(&mut decoder).transpose()).collect()
}

fn dialect() -> impl Strategy<Value = Dialect> {
    select(vec![Dialect::Old, Dialect::New])
}

/// Places in an input, each with how many bytes to drop there and what to put in.
fn edits() -> impl Strategy<Value = Vec<(Index, usize, Vec<u8>)>> {
    let overwrite = (any::<Index>(), Just(1), vec(any::<u8>(), 1));
    let splice = (any::<Index>(), 0..9usize, vec(any::<u8>(), 0..5));
    vec(prop_oneof![3 => overwrite, 1 => splice], 1..4)
}

fn mutate(mut bytes: Vec<u8>, edits: Vec<(Index, usize, Vec<u8>)>) -> Vec<u8> {
    for (place, dropped, patch) in edits {
        let at = place.index(bytes.len() + 1);
        bytes.splice(at..(at + dropped).min(bytes.len()), patch);
    }
    bytes
}

/// Frames of every kind, with a chunk of this data twice among them.
fn frames(data: &[u8]) -> Vec<u8> {
    let chunk = [&[0, DELIVER as u8, 0, 1, 7][..], &header(1, data), data].concat();
    let response = Command::request(0x8007, 1).u16(1);
    let update = Command::new(METADATA_UPDATE).u16(6).string("stream");
    let close = Command::request(CLOSE, 1).u16(13).string("bye");
    let others = [Command::new(HEARTBEAT), Command::new(TUNE).u32(1).u32(1)];
    let others = others.into_iter().chain([response, update]);
    let others: Vec<u8> = others.flat_map(Command::finish).collect();
    [long(&chunk), others, long(&chunk), close.finish()].concat()
}

/// Reads until the fault, and returns the data of every chunk but the first, which it leaves unread.
fn chunks_in(bytes: &[u8]) -> (Vec<Vec<u8>>, String) {
    let (mut reader, mut chunks, mut is_first) = (FrameReader::new(bytes), Vec::new(), true);
    let read = async {
        loop {
            if let Frame::Deliver { header, .. } = reader.next().await?
                && !std::mem::take(&mut is_first)
            {
                chunks.push(reader.take(header.size().min(bytes.len())).await?);
            }
        }
    };
    let ended: Result<()> = read.now_or_never().unwrap();
    (chunks, ended.unwrap_err().message)
}

fn offsets(count: usize) -> Range<u64> {
    FIRST..FIRST + count as u64
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_chunk_gives_each_body_from_the_offset_asked_for(
        (data, bodies) in entries(), skipped: Index, dialect in dialect(),
    ) {
        let skipped = skipped.index(bodies.len());
        let from = FIRST + skipped as u64;
        let records = read(&header(bodies.len(), &data), data, from, dialect).unwrap();
        let seen = records.into_iter().map(|it| (it.offset, it.unit.body.to_vec(), it.refused));
        let expected = offsets(bodies.len()).zip(bodies).map(|(offset, body)| (offset, body, None));
        prop_assert_eq!(seen.collect::<Vec<_>>(), expected.skip(skipped).collect::<Vec<_>>());
    }

    #[test]
    fn a_damaged_message_is_read_or_refused_whole_and_alone(
        (bytes, _) in message(), edits in edits(), (next, body) in message(), dialect in dialect(),
    ) {
        let bytes = mutate(bytes, edits);
        let data = [long(&bytes), long(&next)].concat();
        let records = read(&header(2, &data), data, 0, dialect).unwrap();
        prop_assert_eq!(records.len(), 2);
        prop_assert!(records[0].refused.is_none() || records[0].unit.body == bytes);
        prop_assert!(records[1].refused.is_none() && records[1].unit.body == body);
    }

    #[test]
    fn damage_fails_the_crc_and_without_it_no_offset_is_passed_in_silence(
        (data, bodies) in entries(), edits in edits(), dialect in dialect(),
    ) {
        let damaged = mutate(data.clone(), edits);
        let checked = read(&header(bodies.len(), &data), damaged.clone(), 0, dialect);
        prop_assert_eq!(checked.is_ok(), damaged == data);
        match read(&header(bodies.len(), &damaged), damaged, 0, dialect) {
            Ok(records) => {
                let mut next = FIRST;
                for Record { offset, refused, .. } in records {
                    prop_assert!(offset == next || (offset > next && refused.is_some()));
                    next = offset + 1;
                }
                prop_assert_eq!(next, offsets(bodies.len()).end);
            }
            Err(fault) => prop_assert!(matches!(fault.cause, Cause::Passing | Cause::Unreadable)),
        }
    }

    #[test]
    fn frames_are_told_apart_and_damaged_ones_end_in_a_fault(
        data in vec(any::<u8>(), 0..60), edits in edits(),
    ) {
        let (chunks, why) = chunks_in(&frames(&data));
        prop_assert!(chunks == [data.clone()] && why.contains("bye"));
        let damaged = mutate(frames(&data), edits);
        prop_assert!(chunks_in(&damaged).0.concat().len() < damaged.len());
    }
}

#[test]
fn headers_built_to_use_up_the_stack_or_the_memory_do_neither() {
    let deep = (0..2000).fold(vec![0x40], |inner, _| compound(0xd0, 1, &inner));
    let described = [[0, 0x53, 1].repeat(50_000), vec![0x40]].concat();
    let endless = compound(0xf0, u32::MAX as usize, &[0x40]);
    for (value, is_read) in [(deep, true), (described, true), (endless, false)] {
        let headers = compound(0xd1, 2, &[string(0xb1, b"name"), value].concat());
        let data = long(&[vec![0, 0x53, 0x74], headers].concat());
        let records = read(&header(1, &data), data, 0, Dialect::New).unwrap();
        assert_eq!(records[0].refused.is_none(), is_read);
    }
}
