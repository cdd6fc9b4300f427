//! A damaged record never seals or unseals a feed by accident.

use proptest::prelude::*;

use super::{Record, companion};
use crate::fuzz::{config, json, mutants};

const RECORDS: &[&str] = &[
    r#"{"version":1,"run":"r7","started":"2026-01-05T10:00:00Z","tail":42}"#,
    r#"{"run":null}"#,
];

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_record_is_refused_or_says_what_it_holds(bytes in mutants(RECORDS)) {
        match companion::decode::<Record>(&bytes) {
            Ok(record) => {
                // Under a key that is ignored there may be a number that no parser can hold.
                if let Some(json) = json(&bytes) {
                    let run = json.get("run").map(|run| run.as_str());
                    prop_assert_eq!(run, Some(record.run.as_deref()));
                    prop_assert_eq!(json["tail"].as_u64(), record.tail);
                }
                let again = companion::decode::<Record>(&companion::encode(&record).unwrap());
                prop_assert_eq!(record, again.unwrap());
            }
            Err(fault) => prop_assert!(fault.is_fatal()),
        }
    }
}
