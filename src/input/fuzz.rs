//! Whatever is written comes back as it was, wherever reads end, and no damage makes a reader panic.

use std::io::{self, Read};

use futures_util::FutureExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value;

use super::error::Fault;
use super::format::Choice;
use super::outbox::Outbox;
use super::text::{BYTE_ORDER_MARK, Text};
use super::units::Units;
use super::{csv, json, lines};
use crate::fuzz::{self, config, mutants};

const TABLES: &[&str] = &[
    "a,b,c\r\n1,\"x,\"\"y\"\"\r\nz\",\r\n,,\r\n",
    "sep=;\n\"a\"; b\né;1,5",
];
const ARRAYS: &[&str] = &[r#"[{"a": [1.5, "\" \\"], "b": null},
    [], true, -7]"#];

/// Gives at most so many bytes at a time.
struct Trickle<'a>(&'a [u8], u64);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(self.1).read(buffer)
    }
}

fn bodies(
    bytes: &[u8],
    read: u64,
    cut: impl FnOnce(Text<'_>, &mut Units<'_>) -> Result<(), Fault>,
) -> Result<Vec<Vec<u8>>, Fault> {
    let (name, outbox) = ("in".into(), Outbox::default());
    let mut units = Units::new(&name, &outbox, None, false);
    cut(Text::open(Trickle(bytes, read))?, &mut units)?;
    outbox.close();
    let chunk = outbox.take().now_or_never().flatten().unwrap_or_default();
    Ok(chunk.units.iter().map(|unit| unit.body.to_vec()).collect())
}

fn parsed(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap()
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn bodies_do_not_depend_on_line_ends_or_on_where_reads_end(
        lines in vec(("[ a-zé]{0,9}[a-z] ?", "\r?\n( *\r?\n){0,2}"), 0..20),
        read in 1..30u64,
    ) {
        let text: String = lines.iter().flat_map(|(body, end)| [&**body, end]).collect();
        let text = format!("\u{feff}{}", text.trim_end_matches(['\r', '\n']));
        let found = bodies(text.as_bytes(), read, |text, units| {
            lines::lines(text, Choice::Default, "", units)
        });
        let expected: Vec<_> = lines.into_iter().map(|(body, _)| body.into_bytes()).collect();
        prop_assert_eq!(found.unwrap(), expected);
    }

    #[test]
    fn a_table_that_a_library_wrote_gives_its_cells(
        rows in vec(("[ ,;\t\"\r\né]{0,4}x", "[ ,;\t\"\r\nax]{0,5}"), 0..8),
        separator in select(&b",;\t"[..]),
        read in 1..30u64,
    ) {
        let mut writer = ::csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        writer.write_record(["a", "b"]).unwrap();
        for (a, b) in &rows {
            writer.write_record([a, b]).unwrap();
        }
        let found = bodies(&writer.into_inner().unwrap(), read, csv::rows).unwrap();
        let expected: Vec<_> = rows.iter().map(|(a, b)| serde_json::json!({"a": a, "b": b})).collect();
        prop_assert_eq!(found.iter().map(|body| parsed(body)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_damaged_table_is_refused_or_gives_objects_of_strings(bytes in mutants(TABLES), read in 1..9u64) {
        let found = bodies(&bytes, read, csv::rows).ok();
        prop_assert_eq!(&found, &bodies(&bytes, u64::MAX, csv::rows).ok());
        for body in found.unwrap_or_default() {
            prop_assert!(parsed(&body).as_object().unwrap().values().all(Value::is_string));
        }
    }

    #[test]
    fn an_array_gives_the_elements_that_a_general_parser_finds(bytes in mutants(ARRAYS), read in 1..9u64) {
        let found = bodies(&bytes, read, |text, units| json::elements(text, "", units));
        let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok();
        match fuzz::json(&bytes) {
            Some(Value::Array(elements)) if is_json => {
                let found = found.unwrap();
                prop_assert_eq!(found.len(), elements.len());
                for (body, element) in found.iter().zip(elements) {
                    match element {
                        Value::String(text) => prop_assert_eq!(body, text.as_bytes()),
                        other => prop_assert_eq!(parsed(body), other),
                    }
                }
            }
            // A byte-order mark is no JSON, but is allowed.
            _ => prop_assert!(found.is_err() || is_json || bytes.starts_with(BYTE_ORDER_MARK.as_bytes())),
        }
    }
}
