//! What only the inside can show: the chunk codec under fuzzing, and a full disk.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::chunk::ChunkWriter;
use super::*;
use crate::feed::{Failures, Remedy};
use crate::unit::{HeaderValue, Headers};

fn values() -> impl Strategy<Value = HeaderValue> {
    let leaf = prop_oneof![
        Just(HeaderValue::Null),
        ".{0,4}".prop_map(HeaderValue::Text),
        vec(any::<u8>(), 0..4).prop_map(HeaderValue::Bytes),
        any::<bool>().prop_map(HeaderValue::Bool),
        any::<i64>().prop_map(HeaderValue::Int),
        any::<f64>().prop_map(HeaderValue::Float),
        any::<u64>().prop_map(HeaderValue::Time),
        any::<(u8, u32)>().prop_map(|(scale, value)| HeaderValue::Decimal { scale, value }),
    ];
    leaf.prop_recursive(3, 8, 3, |value| {
        prop_oneof![
            vec(value.clone(), 0..3).prop_map(HeaderValue::List),
            headers(value).prop_map(HeaderValue::Table),
        ]
    })
}

fn headers(value: impl Strategy<Value = HeaderValue>) -> impl Strategy<Value = Headers> {
    vec((".{0,3}", value), 0..3).prop_map(Headers::from_iter)
}

fn units() -> impl Strategy<Value = Vec<Unit>> {
    let unit = (
        vec(any::<u8>(), 0..9),
        proptest::option::of("[ab]?"),
        headers(values()),
    );
    let unit = unit.prop_map(|(body, key, headers)| Unit {
        key: key.map(Into::into),
        headers,
        ..Unit::new(body)
    });
    vec(unit, 1..6)
}

fn pack(units: &[Unit]) -> Vec<u8> {
    let mut writer = ChunkWriter::default();
    units.iter().for_each(|unit| writer.push(unit).unwrap());
    writer.chunks.remove(0).data
}

fn unpack(data: &[u8], wanted: std::ops::Range<usize>) -> Option<Vec<Unit>> {
    let mut budget = Budget::new(PEEK_PAGE);
    let mut units = Vec::new();
    chunk::unpack(
        data,
        wanted.start as i64..wanted.end as i64,
        &mut budget,
        |unit| units.push(unit),
    )?;
    Some(units)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_units_come_back_from_any_place_in_a_chunk(units in units(), first: prop::sample::Index) {
        let wanted = first.index(units.len())..units.len();
        prop_assert_eq!(unpack(&pack(&units), wanted.clone()), Some(units[wanted].to_vec()));
    }

    #[test]
    fn a_mangled_chunk_is_refused_or_gives_as_many_units(units in units(), byte: u8) {
        let data = pack(&units);
        for place in 0..data.len() {
            prop_assert_eq!(unpack(&data[..place], 0..units.len()), None);
            let mut mangled = data.clone();
            mangled[place] = byte;
            prop_assert!(unpack(&mangled, 0..units.len()).is_none_or(|read| read.len() == units.len()));
        }
    }
}

#[test]
fn endless_nesting_is_refused_without_overflowing_the_stack() {
    let one_unnamed_header = [0, 1, 0, 0, 0, 0, 0, 0, 0];
    let details = [
        &one_unnamed_header[..],
        &[8, 1, 0, 0, 0].repeat(100_000),
        &[0],
    ]
    .concat();
    let data = [&(details.len() as u32).to_le_bytes()[..], &[0; 4], &details].concat();
    assert_eq!(unpack(&data, 0..1), None);
}

#[test]
fn bodies_that_are_read_together_share_one_buffer() {
    let units = unpack(&pack(&vec![Unit::new("body"); 3]), 0..3).unwrap();
    let starts: Vec<_> = units.iter().map(|unit| unit.body.as_ptr().addr()).collect();
    assert_eq!([starts[1] - starts[0], starts[2] - starts[1]], [12, 12]);
}

#[tokio::test]
async fn a_full_disk_confirms_nothing_and_is_survived() {
    let dir = tempfile::tempdir().unwrap();
    let feed = LocalFeed::new("log", LocalOptions::new(dir.path()));
    let limit = async |pages: u32| {
        let sql = format!("PRAGMA max_page_count = {pages}");
        let mut call = feed
            .store
            .creating(move |database| database.read(|tx| tx.number(&sql, [])));
        call.answer().await.unwrap();
    };
    let publisher = feed.publisher().await.unwrap();
    let units = vec![Unit::new(vec![0; 1000]); 1000];

    limit(100).await;
    let error = publisher.publish(&units).await.unwrap_err();
    assert_eq!(error.remedy(), Remedy::Retry);
    assert!(error.to_string().contains("is full"), "{error}");

    limit(100_000).await;
    assert_eq!(publisher.publish(&units).await, Ok(Failures::new()));
    assert_eq!(feed.depth(&Durable::new("d")).await.unwrap().visible, 1000);
}
