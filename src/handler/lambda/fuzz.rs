//! Whatever a Lambda function responds, no record that it names is acknowledged.

use proptest::prelude::*;
use serde::de::IgnoredAny;

use super::event;
use crate::fuzz::{config, json, mutants};
use crate::handler::reply;
use crate::unit::{Answer, Verdict};

const RESPONSES: &[&str] = &[
    r#"{"batchItemFailures":[{"itemIdentifier":"a"},{"itemIdentifier":"c"}]}"#,
    r#"{"statusCode":200,"batchItemFailures":[{"itemIdentifier":"b"}]}"#,
    r#"{"batchItemFailures":[]}"#,
    r#"{"errorType":"KeyError","errorMessage":"total"}"#,
    "null",
];

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_response_acknowledges_no_record_that_it_names(bytes in mutants(RESPONSES)) {
        let ids = ["a", "b", "c"].map(String::from);
        let retried: Vec<_> = match event::answer(&bytes, &ids) {
            Answer::Done => Vec::new(),
            Answer::Each(verdicts) => {
                let failed = verdicts.iter().filter(|(_, verdict)| *verdict != Verdict::Done);
                failed.map(|(index, _)| &ids[*index]).collect()
            }
            other => {
                prop_assert!(matches!(other, Answer::Failed(reason) if !reason.contains(char::is_control)));
                return Ok(());
            }
        };
        let trimmed = reply::trim(&bytes);
        prop_assert!(trimmed.is_empty() || serde_json::from_slice::<IgnoredAny>(trimmed).is_ok());
        let json = json(&bytes).unwrap_or_default();
        for item in json["batchItemFailures"].as_array().into_iter().flatten() {
            prop_assert!(retried.iter().any(|id| item["itemIdentifier"] == **id));
        }
    }
}
