//! Mutates samples, for the `fuzz` module beside each parser.
//!
//! `PROPTEST_CASES` lengthens a run, and `PROPTEST_RNG_SEED` gives it other cases.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// Pieces that keep an input nearly valid, which random bytes seldom do.
const PIECES: &str = r#"" \ { } [ ] , : 0 1 7 - . e null true "" [] {} \n \u0000 \ud800 é 1e999 18446744073709551616"#;

/// The same cases on every run, unless the environment names a seed.
pub fn config() -> ProptestConfig {
    let mut config = ProptestConfig::default();
    if matches!(config.rng_seed, RngSeed::Random) {
        config.rng_seed = RngSeed::Fixed(0);
    }
    config.failure_persistence = None;
    config
}

/// One of the samples, with a few stretches replaced, dropped or repeated.
pub fn mutants(samples: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    let pieces: Vec<_> = PIECES.split(' ').chain(["", " ", "\u{feff}"]).collect();
    let patch = prop_oneof![
        3 => select(pieces).prop_map(Vec::<u8>::from),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
        2 => (select(samples), any::<Index>(), 1..24usize).prop_map(|(sample, from, length)| {
            sample.bytes().skip(from.index(sample.len())).take(length).collect::<Vec<u8>>()
        }),
    ];
    let dropped = prop_oneof![6 => 0..2usize, 2 => 2..16usize, 1 => Just(usize::MAX)];
    let edits = vec((any::<Index>(), dropped, patch), 1..4);
    (select(samples), edits).prop_map(|(sample, edits)| {
        let mut bytes = Vec::from(sample);
        for (place, dropped, patch) in edits {
            let at = place.index(bytes.len() + 1);
            let end = at.saturating_add(dropped).min(bytes.len());
            bytes.splice(at..end, patch);
        }
        bytes
    })
}

/// What a general parser makes of the bytes, less a byte-order mark and the space around them.
pub fn json(bytes: &[u8]) -> Option<serde_json::Value> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes.trim_ascii()).ok()
}
