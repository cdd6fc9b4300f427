//! Handlers made from closures, typed and not.

use std::error::Error;

use feedmill::pipeline::OrderBy;
use feedmill::{Answer, Batch, Outcome, Unit, Verdict, handler};

use super::{Calls, Feeds, finish};

#[derive(serde::Deserialize)]
struct Order {
    id: u32,
}

const MIXED: [&str; 5] = [
    r#"{"id":1}"#,
    r#"{"id":"private"}"#,
    "{}",
    "private",
    r#"{"id":2}"#,
];

fn assert_only_the_undecodable_are_dead(feeds: &Feeds) {
    assert_eq!(
        feeds.letters(),
        [
            "private: the body does not decode: expected value at line 1 column 1",
            r#"{"id":"private"}: the body does not decode: invalid type, expected u32 at line 1 column 15"#,
            "{}: the body does not decode: missing field `id` at line 1 column 2",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn each_json_rejects_a_body_that_does_not_decode_alone_and_quotes_none_of_it() {
    let (feeds, calls) = (Feeds::with(&MIXED), Calls::default());
    let seen = calls.clone();
    let handler = handler::each_json(async move |order: Order| {
        seen.note(order.id);
    });
    let report = finish(feeds.job(handler)).await;
    assert_eq!((report.outcome, report.retried), (Outcome::Stalled, 0));
    assert_eq!(calls.all(), ["1", "2"]);
    assert_only_the_undecodable_are_dead(&feeds);
}

#[tokio::test(start_paused = true)]
async fn batch_json_gets_the_bodies_that_decode_in_one_call() {
    let (feeds, calls) = (Feeds::with(&MIXED), Calls::default());
    let seen = calls.clone();
    let handler = handler::batch_json(async move |orders: Vec<Order>| {
        seen.note(format!(
            "{:?}",
            Vec::from_iter(orders.iter().map(|it| it.id))
        ));
    });
    assert_eq!(finish(feeds.job(handler)).await.handled, 2);
    assert_eq!(calls.all(), ["[1, 2]"]);
    assert_only_the_undecodable_are_dead(&feeds);
}

#[tokio::test(start_paused = true)]
async fn an_error_from_each_retries_that_unit_only() {
    let (feeds, calls) = (Feeds::with(&["1", "x", "2"]), Calls::default());
    let seen = calls.clone();
    let handler = handler::each(async move |unit: Unit| -> Result<(), Box<dyn Error>> {
        let text = str::from_utf8(&unit.body)?;
        seen.note(format!("{text}:{}", unit.attempt));
        tokio::task::yield_now().await;
        text.parse::<u8>()?;
        Ok(())
    });
    assert_eq!(finish(feeds.job(handler)).await.handled, 2);
    assert_eq!(calls.all().join(" "), "1:1 x:1 2:1 x:2 x:3 x:4 x:5");
    assert_eq!(feeds.letters(), ["x: invalid digit found in string"]);
}

#[tokio::test(start_paused = true)]
async fn under_order_each_does_not_call_the_units_behind_a_failure_before_it() {
    let bodies = [r#"["a",1]"#, r#"["a",2]"#, r#"["b",1]"#, r#"["a",3]"#];
    let (feeds, calls) = (Feeds::with(&bodies), Calls::default());
    let seen = calls.clone();
    let handler = handler::each_json(async move |(key, n): (char, u8)| {
        match (key, n, seen.note(format!("{key}{n}"))) {
            ('a', 1, 1) => Verdict::retry("locked"),
            ('a', 2, _) => Verdict::reject("wrong"),
            _ => Verdict::Done,
        }
    });
    let report = finish(feeds.job(handler).order_by(OrderBy::Json("/0".into()))).await;
    assert_eq!(calls.all(), ["a1", "b1", "a1", "a2", "a3"]);
    assert_eq!((report.handled, report.dead_lettered), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn verdicts_go_to_the_units_in_order() {
    let feeds = Feeds::with(&["1", "not json", "2", "3"]);
    let judge = |n| match n {
        2 => Verdict::reject("even"),
        _ => Verdict::Done,
    };
    let handler = handler::batch_json(async move |numbers: Vec<u8>| {
        Vec::from_iter(numbers.into_iter().map(judge))
    });
    assert_eq!(finish(feeds.job(handler)).await.handled, 2);
    assert_eq!(feeds.letters()[0], "2: even");
}

#[tokio::test(start_paused = true)]
async fn too_few_verdicts_acknowledge_nothing() {
    let feeds = Feeds::with(&["a"]);
    let handler = handler::batch(async |_| Vec::<Verdict>::new());
    assert_eq!(finish(feeds.job(handler)).await.handled, 0);
    assert_eq!(
        feeds.letters(),
        ["a: the handler gave 0 verdicts for 1 units"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failed_batch_and_only_its_cause_is_dead_lettered() {
    let feeds = Feeds::with(&["a", "b", "bomb", "c"]);
    let handler = handler::batch(async |batch: Batch| {
        tokio::task::yield_now().await;
        assert!(
            batch.units.iter().all(|it| it.body != "bomb"),
            "it went off"
        );
    });
    let report = finish(feeds.job(handler)).await;
    assert_eq!((report.outcome, report.handled), (Outcome::Stalled, 3));
    assert_eq!(feeds.letters(), ["bomb: the handler panicked: it went off"]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_can_never_start_fails_the_job_within_a_minute_and_blames_no_unit() {
    let feeds = Feeds::with(&["a"]);
    let broken = handler::each(async |_| Answer::CannotStart("no such module".into()));
    let report = finish(feeds.job(broken)).await;
    assert_eq!((report.outcome, report.dead_lettered), (Outcome::Failed, 0));
    assert!(report.seconds < 62.0 && report.error.unwrap().contains("no such module"));
}

/// Gives its inner handler only the units that are not `skip`.
struct Filtering<H>(H);

#[feedmill::async_trait]
impl<H: feedmill::Handler> feedmill::Handler for Filtering<H> {
    async fn handle(&self, batch: &feedmill::Batch) -> feedmill::Answer {
        let (mut kept, all) = (batch.clone(), batch.units.iter().enumerate());
        kept.units.retain(|unit| unit.body != "skip");
        let places = Vec::from_iter(all.filter(|(_, it)| it.body != "skip").map(|(at, _)| at));
        match self.0.handle(&kept).await {
            feedmill::Answer::Each(named) => {
                let named = named.into_iter().map(|(at, verdict)| (places[at], verdict));
                feedmill::Answer::Each(named.collect())
            }
            answer => answer,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn filtering_an_ordered_batch_skips_only_the_units_behind_a_failure() {
    let (feeds, calls) = (Feeds::with(&[]), Calls::default());
    for (key, body) in [("a", "skip"), ("a", "a1"), ("b", "b1"), ("a", "a2")] {
        feeds.units.publish_unit(Unit::new(body).with_key(key));
    }
    let seen = calls.clone();
    let handler = handler::each(async move |unit: Unit| {
        match (&*unit.body, seen.note(String::from_utf8_lossy(&unit.body))) {
            (b"a1", 1) => Verdict::retry("locked"),
            _ => Verdict::Done,
        }
    });
    let report = finish(feeds.job(Filtering(handler)).order_by(OrderBy::Key)).await;
    assert_eq!(calls.all(), ["a1", "b1", "a1", "a2"]);
    assert_eq!((report.handled, report.retried), (4, 1));
}
