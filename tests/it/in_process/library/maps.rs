//! Closures whose values are results.

use std::sync::Arc;

use feedmill::memory::MemoryStream;
use feedmill::output::Output;
use feedmill::{Answer, Handler, Outcome, Unit, Verdict, handler};

use super::{Calls, Feeds, finish};

/// Runs a job to its end, and gives the results in the order of their bodies.
async fn results(feeds: &Feeds, handler: impl Handler) -> Vec<Unit> {
    let out = MemoryStream::named("out");
    let job = feeds
        .job(handler)
        .output(Output::feed(Arc::new(out.clone())));
    assert_eq!(finish(job).await.error, None);
    let mut results = out.entries();
    results.sort_by_key(|unit| unit.body.clone());
    results
}

fn bodies(units: &[Unit]) -> Vec<&str> {
    let texts = units.iter().map(|unit| str::from_utf8(&unit.body));
    texts.map(Result::unwrap).collect()
}

#[tokio::test(start_paused = true)]
async fn map_gives_a_result_for_each_unit_that_succeeds() {
    let feeds = Feeds::with(&["[1,2]", "x", "[5]"]);
    let sum = handler::map(async |unit: Unit| {
        let numbers: Vec<u64> = handler::decode(&unit).map_err(Verdict::reject)?;
        Ok::<_, Verdict>(serde_json::json!({ "sum": numbers.iter().sum::<u64>() }))
    });
    assert_eq!(
        bodies(&results(&feeds, sum).await),
        [r#"{"sum":3}"#, r#"{"sum":5}"#]
    );
    assert!(feeds.letters()[0].starts_with("x: the body does not decode"));
}

#[tokio::test(start_paused = true)]
async fn flat_map_gives_each_result_once_through_a_failure() {
    let (feeds, calls) = (Feeds::with(&["a b", "", "c"]), Calls::default());
    let words = handler::flat_map(async move |unit: Unit| {
        let text = String::from_utf8(unit.body.to_vec()).unwrap();
        if calls.note(&text) == 1 && text == "c" {
            return Err("locked");
        }
        Ok(Vec::from_iter(text.split_whitespace().map(String::from)))
    });
    assert_eq!(bodies(&results(&feeds, words).await), ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_result_may_be_the_unit_itself_and_an_outage_counts_as_no_attempt() {
    let (feeds, calls) = (Feeds::with(&["kept", "dropped"]), Calls::default());
    let keep = handler::flat_map(async move |unit: Unit| match calls.note("call") {
        ..10 => Err(Answer::unavailable("down")),
        _ => Ok((unit.body == "kept").then(|| unit.with_key("own").with_header("seen", true))),
    });
    let [kept] = results(&feeds, keep).await.try_into().unwrap();
    assert!(kept.key.as_deref() == Some("own") && kept.headers.get("seen").is_some());
    assert!(feeds.letters().is_empty());
}

#[tokio::test(start_paused = true)]
async fn without_an_output_the_results_are_dropped() {
    let report = finish(Feeds::with(&["a"]).job(handler::map(async |_: Unit| "made"))).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Completed, 1));
}
