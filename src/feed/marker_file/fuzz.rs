//! A damaged marker file never seals a run that it does not name.

use proptest::prelude::*;

use super::decode;
use crate::fuzz::{config, json, mutants};

const MARKERS: &[&str] = &[
    r#"{"version":1,"run":"nightly-42","started":"2026-01-05T10:00:00Z"}"#,
    "\u{feff}{\"run\": \"a\"}\r\n",
];

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_marker_is_refused_in_one_line_or_names_its_run(bytes in mutants(MARKERS)) {
        match decode(&bytes) {
            Ok(marker) => {
                let json = json(&bytes).expect("a marker is JSON");
                prop_assert!(json["run"] == marker.run);
                prop_assert!(json["version"].is_null() || json["version"] == 1);
                prop_assert_eq!(json["started"].is_null(), marker.started.is_none());
            }
            Err(cause) => prop_assert!(!cause.contains(char::is_control), "{cause:?}"),
        }
    }
}
