//! Whatever the broker sends in a message, lapin's own parser reads what comes out.

use std::sync::Arc;

use lapin::protocol::basic::parse_properties;
use lapin::protocol::parse_class;
use lapin::types::parsing::parse_field_table;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::frames::{Frames, Shared};

const FRAME_MAX: usize = 4096;

fn short(text: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    text.prop_map(|text| [vec![text.len() as u8], text].concat())
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// A short string. An odd one may be anything.
fn text(odd: bool) -> BoxedStrategy<Vec<u8>> {
    let good = "[a-zé%]{0,20}".prop_map(String::into_bytes);
    if odd {
        short(prop_oneof![2 => good, 1 => vec(any::<u8>(), 0..256)]).boxed()
    } else {
        short(good).boxed()
    }
}

/// A table, with its length.
fn table(odd: bool) -> impl Strategy<Value = Vec<u8>> {
    let fixed = [
        ("V", 0),
        ("tbB", 1),
        ("sUu", 2),
        ("Iif", 4),
        ("D", 5),
        ("LldT", 8),
    ];
    let fixed = (select(fixed.to_vec()), any::<Index>(), any::<[u8; 8]>()).prop_map(
        |((kinds, size), kind, bytes)| [&[*kind.get(kinds.as_bytes())], &bytes[..size]].concat(),
    );
    let string = vec(any::<u8>(), 0..if odd { 3000 } else { 20 })
        .prop_map(|bytes| [&b"S"[..], &long(&bytes)].concat());
    let deep = (0..if odd { 100 } else { 20 }).prop_map(|levels| {
        (0..levels).fold(b"V".to_vec(), |inner, _| {
            [&b"A"[..], &long(&inner)].concat()
        })
    });
    let entries = move |value: BoxedStrategy<Vec<u8>>| {
        vec(
            (text(odd), value).prop_map(|(name, value)| [name, value].concat()),
            0..3,
        )
        .prop_map(|entries| long(&entries.concat()))
    };
    let value = prop_oneof![fixed, string, deep].prop_recursive(2, 8, 2, move |inner| {
        entries(inner).prop_map(|table| [&b"F"[..], &table].concat())
    });
    entries(value.boxed())
}

/// The payloads of a `basic.deliver` and of its content header, for a body of four bytes.
fn message(odd: bool) -> impl Strategy<Value = (Vec<u8>, Vec<u8>)> {
    (vec(text(odd), 16), table(odd), any::<u16>()).prop_map(|(texts, table, flags)| {
        let deliver = [
            &[0, 60, 0, 60, 1, b'c'][..],
            &[0; 9],
            &texts[14],
            &texts[15],
        ]
        .concat();
        let flags = flags & !3;
        let mut header = [
            &[0, 60, 0, 0][..],
            &4u64.to_be_bytes(),
            &flags.to_be_bytes(),
        ]
        .concat();
        for index in (0..14).filter(|index| flags & (0x8000 >> index) != 0) {
            header.extend(match index {
                2 => &table[..],
                3 | 4 => &[2],
                9 => &[0; 8],
                _ => &texts[index],
            });
        }
        (deliver, header)
    })
}

fn framed((deliver, header): &(Vec<u8>, Vec<u8>)) -> Vec<u8> {
    let frame = |kind, payload: &[u8]| [&[kind, 0, 1][..], &long(payload), &[0xce]].concat();
    [frame(1, deliver), frame(2, header), frame(3, b"body")].concat()
}

/// What lapin is given, if the socket brings `step` bytes at a time.
fn pass(input: &[u8], step: usize) -> Vec<u8> {
    let shared = Arc::<Shared>::default();
    shared.frame_max.set(FRAME_MAX).unwrap();
    let (mut frames, mut output, mut part) = (Frames::new(shared), Vec::new(), [0; 1000]);
    for read in input.chunks(step) {
        frames.space()[..read.len()].copy_from_slice(read);
        frames.filled(read.len());
        while frames.has_output() {
            let length = frames.output(&mut part);
            output.extend(&part[..length]);
        }
    }
    output
}

/// Parses the frames as lapin does, and returns the bodies.
fn bodies(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut messages: Vec<(u64, bool, Vec<u8>)> = Vec::new();
    while let Some(&[kind, _, _, size @ ..]) = bytes.first_chunk::<7>() {
        let frame = bytes
            .split_off(..u32::from_be_bytes(size) as usize + 8)
            .unwrap();
        assert!(frame.len() <= FRAME_MAX && frame.ends_with(&[0xce]));
        let payload = &frame[7..frame.len() - 1];
        match kind {
            1 => assert!(parse_class(payload).unwrap().0.is_empty()),
            2 => {
                let (rest, properties) = parse_properties(&payload[12..]).unwrap();
                assert!(rest.is_empty());
                let size = u64::from_be_bytes(payload[4..12].try_into().unwrap());
                messages.push((
                    size,
                    properties.cluster_id() == &Some("\0".into()),
                    Vec::new(),
                ));
            }
            _ => messages.last_mut().unwrap().2.extend(payload),
        }
    }
    let body = |(size, has_headers, body): (u64, bool, Vec<u8>)| {
        assert_eq!(size, body.len() as u64);
        if has_headers {
            parse_field_table(&body[..]).unwrap().0.to_vec()
        } else {
            body
        }
    };
    messages.into_iter().map(body).collect()
}

proptest! {
    #![proptest_config(crate::fuzz::config())]

    #[test]
    fn good_frames_pass_unchanged(messages in vec(message(false), 1..4), step in 1..4096usize) {
        let input: Vec<_> = messages.iter().flat_map(framed).collect();
        prop_assert_eq!(pass(&input, step), input);
    }

    #[test]
    fn any_message_comes_out_readable_with_its_body(
        mut messages in vec(message(true), 1..4),
        damage in vec((any::<Index>(), any::<u8>()), 0..4),
        step in 1..4096usize,
    ) {
        let properties = &mut messages[0].1[12..];
        for (at, byte) in damage {
            *at.get_mut(properties) = byte;
        }
        let input: Vec<_> = messages.iter().flat_map(framed).collect();
        prop_assert_eq!(bodies(&pass(&input, step)), vec![b"body"; messages.len()]);
    }

    #[test]
    fn no_bytes_cause_a_panic(kind in 0..5u8, payload in vec(any::<u8>(), 0..64), step in 1..64usize) {
        let input = [&[kind, 0, 1][..], &long(&payload), &[0xce]].concat();
        prop_assert!(!pass(&input, step).is_empty());
    }
}
