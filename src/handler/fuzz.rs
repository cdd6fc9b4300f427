//! Whatever a handler replies, only what it clearly called done is acknowledged.

use proptest::prelude::*;

use super::reply::{self, Number};
use crate::fuzz::{config, json, mutants};
use crate::unit::{Answer, Batch, Unit};

const UNITS: usize = 8;
const REPLIES: &[&str] = &[
    r#"{"batch":7}"#,
    r#"{"batch":7,"failed":[{"index":0},{"index":7}]}"#,
    r#"{"batch":7,"failed":[{"index":3,"verdict":"retry","reason":"locked","after":"30s"}]}"#,
    r#"{"failed":[{"index":5,"verdict":"reject","reason":"no such customer"}],"batch":7}"#,
    r#"{"batch":7,"failed":[{"index":2,"verdict":"unavailable","after":"1h"}]}"#,
    r#"{"batch":7,"error":"deadlock"}"#,
    r#"{"batch":7,"unavailable":"down","after":"1h 30m"}"#,
];

fn parse(bytes: &[u8]) -> Result<Answer, String> {
    let batch = Batch::new("p", 7, vec![Unit::new(""); UNITS]);
    reply::parse(bytes, &batch, Number::Required, None)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_reply_acknowledges_only_the_units_that_it_does_not_name(bytes in mutants(REPLIES)) {
        let named: Vec<_> = match parse(&bytes) {
            _ if !reply::is_reply(&bytes) => {
                prop_assert!(json(&bytes).is_none_or(|json| json.get("batch").is_none()));
                return Ok(());
            }
            Ok(Answer::Done) => Vec::new(),
            Ok(Answer::Each(verdicts)) => verdicts.iter().map(|(index, _)| *index).collect(),
            Ok(Answer::Failed(reason) | Answer::Unavailable { reason, .. }) | Err(reason) => {
                prop_assert!(!reason.contains(char::is_control), "{reason:?}");
                return Ok(());
            }
            Ok(other) => panic!("no reply means {other:?}"),
        };
        let json = json(&bytes).expect("only JSON acknowledges");
        prop_assert!(json["batch"] == 7 && json["error"].is_null() && json["unavailable"].is_null());
        let failed = json["failed"].as_array().into_iter().flatten();
        let mut failed: Vec<_> = failed.map(|entry| entry["index"].as_u64().unwrap() as usize).collect();
        failed.sort();
        prop_assert!(failed.iter().all(|index| *index < UNITS));
        prop_assert_eq!(named, failed);
    }

    #[test]
    fn any_delay_is_refused_or_within_a_day(after in "([0-9]{1,20}(\\.[0-9]{1,12})? ?(ns|us|ms|s|m|h|d|w|M|y) ?){1,3}") {
        let reply = format!(r#"{{"batch":7,"unavailable":"down","after":"{after}"}}"#);
        match parse(reply.as_bytes()) {
            Ok(Answer::Unavailable { after: Some(delay), .. }) => prop_assert!(delay <= reply::LONGEST_DELAY),
            other => prop_assert!(other.is_err_and(|fault| fault.contains("`after`"))),
        }
    }
}
