//! The results that each kind of handler gives a pipeline with an output.

use feedmill::Unit;

use super::http::server::{Response, Server, message, ok};
use super::job::{Job, ONE_TRY, json_lines};

fn to_feed(keys: &str) -> String {
    format!("{ONE_TRY}\noutput = {{ feed = 'out'{keys} }}\n[feeds.out]\nkind = 'local'")
}

async fn results(job: &Job) -> Vec<String> {
    let text = |unit: Unit| String::from_utf8_lossy(&unit.body).into_owned();
    job.units_of("out").await.into_iter().map(text).collect()
}

/// A coprocess that replies to each batch with these fields, which are its first unit's body.
fn echoing(settings: &str) -> Job {
    let job = Job::new(
        "kind = 'coprocess', command = ['python3', 'echo.py']",
        settings,
    );
    job.write(
        "echo.py",
        r#"import json, sys
for line in sys.stdin:
    batch = json.loads(line)
    with open("batches", "a") as seen:
        seen.write(line)
    print('{"batch": %d, %s}' % (batch["batch"], batch["units"][0]["body"]), flush=True)
"#,
    );
    job
}

#[tokio::test]
async fn each_line_of_a_process_that_succeeded_is_a_result_or_all_of_them_are_one() {
    let script =
        r#"body=$(cat); [ "$body" = quiet ] || printf '%s\r\n\n end' "$body"; [ "$body" != bad ]"#;
    for (keys, expected) in [
        ("", &["a", " end"][..]),
        (", split = false", &["a\r\n\n end"]),
    ] {
        let job = Job::script("kind = 'exec'", &to_feed(keys), script);
        job.publish(["bad", "a", "quiet"]).await;
        assert_eq!(job.ends(3).await.stdout, "");
        assert_eq!(results(&job).await, expected);
    }
}

#[tokio::test]
async fn the_lines_of_a_batch_are_stored_once_however_it_was_split() {
    let script = r#"all=$(cat); echo "$all"; case $all in *bad*) exit 65 ;; esac"#;
    let job = Job::script("kind = 'exec', format = 'lines'", &to_feed(""), script);
    job.publish(["a", "b", "bad", "c"]).await;
    job.ends(3).await;
    let mut results = results(&job).await;
    results.sort();
    assert_eq!(results, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_process_that_prints_too_much_has_its_unit_rejected_alone() {
    let script = r#"case $(cat) in endless) cat /dev/zero ;; many) yes | head -n 1000001 ;; *) echo fine ;; esac"#;
    let job = Job::script("kind = 'exec'", &to_feed(""), script);
    job.publish(["endless", "many", "a"]).await;
    job.ends(3).await;
    job.assert_dead(&[("endless", "64 MiB"), ("many", "1000000 results")])
        .await;
    assert_eq!(results(&job).await, ["fine"]);
}

#[tokio::test]
async fn a_reply_gives_results_with_their_digits_and_their_order_of_keys() {
    let fields = r#""failed": [{"index": 1, "verdict": "reject"}], "results": [
        {"index": 0, "body": {"z": 12345678901234567890.10, "a": ["b \" \\", null]}},
        {"index": 1, "body": "dropped"},
        {"index": 0, "body": "two\nlines", "key": "own", "headers": {"n": 7}},
        {"index": 0, "body": null, "key": null},
        {"index": 0, "body_base64": "/w=="}]"#;
    let job = echoing(&to_feed(""));
    job.publish([&*fields.replace('\n', " "), "b", "c"]).await;
    job.ends(3).await;
    assert_eq!(json_lines(&job.read("batches"))[0]["results"], true);
    let compact = r#"{"z":12345678901234567890.10,"a":["b \" \\",null]}"#;
    assert_eq!(
        results(&job).await,
        [compact, "two\nlines", "null", "\u{fffd}"]
    );
    let second = job.units_of("out").await.remove(1);
    assert_eq!(second.key.as_deref(), Some("own"));
    assert_eq!(second.headers.get("n"), Some(&7.into()));
}

#[tokio::test]
async fn a_reply_with_one_bad_result_stores_none_and_acknowledges_nothing() {
    let cases = [
        (r#"{"index":1,"body":1}"#, "index 1 in a batch of 1"),
        (r#"{"index":0}"#, "no `body`"),
        (r#"{"body":1}"#, "missing field `index`"),
        (r#"{"index":0,"body":1,"id":2}"#, "unknown field"),
        (r#"{"index":0,"body":NaN}"#, "not valid"),
        (r#"{"index":0,"body":"\ud800"}"#, "surrogate"),
        (r#"{"index":0,"body_base64":"?"}"#, "not base64"),
    ]
    .map(|(entry, why)| {
        (
            format!(r#""results":[{{"index":0,"body":1}},{entry}]"#),
            why,
        )
    });
    let job = echoing(&format!("batch.size = 1\n{}", to_feed("")));
    job.publish(cases.iter().map(|it| &it.0)).await;
    job.ends(3).await;
    job.assert_dead(&cases.each_ref().map(|(body, why)| (&**body, *why)))
        .await;
    assert!(results(&job).await.is_empty());
}

#[tokio::test]
async fn without_an_output_results_are_neither_asked_for_nor_taken() {
    let job = echoing(ONE_TRY);
    job.publish([r#""results":[]"#]).await;
    job.ends(3).await;
    assert!(json_lines(&job.read("batches"))[0].get("results").is_none());
    job.assert_dead(&[(r#""results":[]"#, "no `output`")]).await;

    let server = Server::new(|_| ok(r#"{"results":[1]}"#)).await;
    let job = server.job(", format = 'batch'", "");
    job.publish(["a"]).await;
    job.ends(0).await;
}

#[tokio::test]
async fn the_body_of_a_raw_success_is_the_result_and_never_a_reply() {
    let server = Server::new(|request| match request.text() {
        "known" => Response::Send(message(409, "", "an error page")),
        body => Response::Send(message(200, "content-type: text/x\r\n", body)),
    })
    .await;
    let job = server.job(", status.done = [409]", &to_feed(""));
    let body = r#"{"failed": [{"index":0}]}"#;
    job.publish([body, "", "known"]).await;
    job.ends(0).await;
    assert_eq!(results(&job).await, [body]);
    let headers = job.units_of("out").await.remove(0).headers;
    assert_eq!(headers.text("content-type"), Some("text/x"));
}

#[tokio::test]
async fn under_an_output_the_response_to_a_batch_is_a_reply_or_empty() {
    let server = Server::new(|it| ok(it.json()["units"][0]["body"].as_str().unwrap())).await;
    let job = server.job(
        ", format = 'batch'",
        &format!("batch.size = 1\n{}", to_feed("")),
    );
    let dead = [
        (r#"{"result":[]}"#, "unknown field"),
        ("[1]", "not an object"),
    ];
    let good = ["", r#"{"results":[{"index":0,"body":"made"}]}"#];
    job.publish(good.into_iter().chain(dead.map(|it| it.0)))
        .await;
    job.ends(3).await;
    assert_eq!(server.requests()[0].json()["results"], true);
    assert_eq!(results(&job).await, ["made"]);
    job.assert_dead(&dead).await;
}
