//! `http`: the `raw` and `batch` requests, and what each status and body means.

mod apis;
mod connections;
mod lambda;
pub mod server;

use std::time::{Duration, SystemTime};

use feedmill::Unit;

use super::job::{Job, ONE_TRY, assert_says, pauses};
use crate::support::free_port;
use server::{Response, Server, message, ok, status};

#[tokio::test]
async fn a_raw_request_carries_the_body_its_type_its_trace_and_its_id() {
    let server = Server::new(|it| status(if it.number == 0 { 500 } else { 200 })).await;
    let job = server.job(", headers = { Authorization = 'Bearer ours' }", "");
    let unit = Unit::new(&b"\xff\0"[..])
        .with_header("Content-Type", "image/png")
        .with_header("traceparent", "00-abc-def-01")
        .with_header("tracestate", "a\r\nx-injected: 1")
        .with_header("authorization", "Bearer theirs")
        .with_header("tenant", "a");
    job.publish_units(&[unit]).await;
    let id = job.units_of("units").await.remove(0).id.unwrap();
    job.ends(0).await;

    let [first, second] = server.requests().try_into().unwrap();
    assert_eq!(first.line, "POST /hook?a=1 HTTP/1.1");
    assert_eq!(first.body, b"\xff\0");
    let headers = first.headers.iter();
    assert_eq!(
        Vec::from_iter(headers.map(|(name, value)| format!("{name}: {value}"))),
        [
            "authorization: Bearer ours",
            "content-length: 2",
            "content-type: image/png",
            "feedmill-attempt: 1",
            "feedmill-batch: 1",
            &format!("host: 127.0.0.1:{}", server.port),
            &format!("idempotency-key: {id}"),
            "traceparent: 00-abc-def-01",
            concat!("user-agent: feedmill/", env!("CARGO_PKG_VERSION")),
        ]
    );
    assert_eq!(second.headers["idempotency-key"], id.to_string());
    assert_eq!(second.headers["feedmill-attempt"], "2");
}

/// Answers with the status that a body names, three times, and then with 200.
/// Returns what the pipeline made of each status.
async fn meanings(keys: &str, statuses: &[u16]) -> Vec<&'static str> {
    let tries = std::sync::Mutex::new(Vec::new());
    let server = Server::new(move |request| {
        let (code, mut tries) = (request.text().parse().unwrap(), tries.lock().unwrap());
        tries.push(code);
        let is_over = tries.iter().filter(|it| **it == code).count() > 3;
        let code = if is_over { 200 } else { code };
        Response::Send(message(code, "location: /elsewhere\r\n", ""))
    })
    .await;
    // One at a time, so that a success ends each pause before the next status begins one.
    let job = server.job(keys, "breaker = false\norder_by = 'feed'");
    job.publish(statuses.iter().map(u16::to_string)).await;
    job.ends(3).await;

    let (requests, dead) = (server.requests(), job.units_of("units-dead").await);
    assert!(requests.iter().all(|it| it.line.starts_with("POST /hook")));
    let meaning = |code: &u16| {
        let code = code.to_string();
        let tries = requests.iter().filter(|it| it.text() == code).count();
        match (tries, dead.iter().any(|unit| unit.body == code)) {
            (1, false) => "done",
            (1, true) => "reject",
            (2, true) => "failure",
            (4, false) => "unavailable",
            other => panic!("{code} led to {other:?}"),
        }
    };
    statuses.iter().map(meaning).collect()
}

#[tokio::test]
async fn each_status_has_its_meaning_and_no_redirect_is_followed() {
    let classes: [(_, &[u16]); 4] = [
        ("done", &[200, 201, 202, 204]),
        ("reject", &[400, 413, 415, 422]),
        ("failure", &[403, 404, 405, 409, 500, 501]),
        (
            "unavailable",
            &[301, 302, 304, 307, 308, 401, 408, 429, 502, 503, 504],
        ),
    ];
    let pairs = classes.map(|(meaning, codes)| codes.iter().map(move |code| (*code, meaning)));
    let (statuses, expected): (Vec<_>, Vec<_>) = pairs.into_iter().flatten().unzip();
    assert_eq!(meanings("", &statuses).await, expected);
}

#[tokio::test]
async fn status_overrides_the_meanings() {
    let keys = ", status = { done = [409], reject = [404], retry = [202], unavailable = [500] }";
    assert_eq!(
        meanings(keys, &[409, 404, 202, 500, 400]).await,
        ["done", "reject", "failure", "unavailable", "reject"]
    );
}

#[tokio::test]
async fn nothing_is_sent_before_retry_after_in_seconds_or_as_a_date() {
    let forms: [fn() -> String; 2] = [
        || "1".into(),
        || httpdate::fmt_http_date(SystemTime::now() + Duration::from_millis(2100)),
    ];
    for form in forms {
        let server = Server::new(move |request| match request.number {
            0 => Response::Send(message(429, &format!("Retry-After: {}\r\n", form()), "")),
            _ => status(200),
        })
        .await;
        let job = server.job("", "");
        job.publish(["a", "b"]).await;
        job.ends(0).await;
        let requests = server.requests();
        assert!(requests[1].at - requests[0].at >= Duration::from_secs(1));
    }
}

#[tokio::test]
async fn a_body_is_a_reply_only_if_it_is_an_object_with_batch_or_failed() {
    let server = Server::new(|request| ok(request.text())).await;
    let job = server.job("", ONE_TRY);
    let done = [
        "",
        "OK",
        r#"{"error":"of some other protocol"}"#,
        r#"[{"failed":[{"index":0}]}]"#,
        r#"{"result":{"failed":1}}"#,
        r#"{"failed":[]}"#,
    ];
    let dead = [
        (r#"{"failed":[{"index":0,"reason":"locked"}]}"#, "locked"),
        (r#"{"failed":[{"index":1}]}"#, "index 1"),
        (r#"{"failed":[{"ind"#, "not valid"),
        (r#"{"ok":true,"failed":[]}"#, "unknown field"),
        (r#"{"batch":999}"#, "for batch 999"),
    ];
    job.publish(done.into_iter().chain(dead.map(|(body, _)| body)))
        .await;
    job.ends(3).await;
    job.assert_dead(&dead).await;
}

#[tokio::test]
async fn a_batch_request_is_the_batch_object_and_takes_a_reply() {
    let server = Server::new(|request| match request.number {
        0 => {
            ok(r#"{"batch":1,"failed":[{"index":0},{"index":2,"verdict":"reject","reason":"no"}]}"#)
        }
        _ => status(204),
    })
    .await;
    let job = server.job(", format = 'batch', body = 'json'", "");
    job.publish(["[0]", "[1]", "[2]"]).await;
    job.ends(3).await;
    let [first, second] = server.requests().try_into().unwrap();
    assert_eq!(first.headers["content-type"], "application/json");
    assert_eq!(first.json()["pipeline"], "work");
    assert_eq!(first.json()["units"][2]["body"][0], 2);
    let again = second.json()["units"].take();
    assert!(again[0]["body"][0] == 0 && again[0]["attempt"] == 2 && again[1].is_null());
    job.assert_dead(&[("[2]", "no")]).await;
}

#[tokio::test]
async fn a_batch_that_is_too_large_for_the_endpoint_is_split_and_none_of_it_is_rejected() {
    let fits = |request: &server::Request| request.json()["units"][2].is_null();
    let server = Server::new(move |it| status(if fits(it) { 200 } else { 413 })).await;
    let job = server.job(", format = 'batch'", "");
    job.publish(crate::support::bodies(8)).await;
    job.ends(0).await;
    assert_eq!(server.requests().iter().filter(|it| fits(it)).count(), 4);
}

#[tokio::test]
async fn a_login_in_the_url_is_used_and_no_secret_or_error_page_is_logged() {
    let server = Server::new(|_| Response::Send(message(500, "", "page-secret"))).await;
    let url = format!("http://me:p%40ss@127.0.0.1:{}/path-secret", server.port);
    let job = Job::new(&format!("kind = 'http', url = '{url}'"), ONE_TRY);
    job.publish(["a"]).await;
    let run = job.ends(3).await;
    let request = &server.requests()[0];
    assert_eq!(request.headers["authorization"], "Basic bWU6cEBzcw==");
    assert_says(&run.events("dead_lettered")[0]["reason"], "answered 500");
    assert!(!run.stderr.contains("-secret") && !run.stderr.contains("p%40ss"));
}

#[tokio::test]
async fn a_token_file_is_read_again_after_a_401() {
    let is_new = |request: &server::Request| request.headers["authorization"] == "Bearer new";
    let server = Server::new(move |it| status(if is_new(it) { 200 } else { 401 })).await;
    let job = server.job(", headers = { authorization = 'Bearer ${file:token}' }", "");
    job.write("token", "old\n");
    job.publish(["a"]).await;
    let mut run = job.start();
    super::job::pauses(&mut run, "401").await;
    std::fs::rename(job.write("next", "new\n"), job.path("token")).unwrap();
    run.wait().await.exited(0);
}

#[tokio::test]
async fn an_endpoint_that_cannot_be_reached_pauses_every_key_and_parks_nothing() {
    let port = free_port();
    let handler = format!("kind = 'http', url = 'http://127.0.0.1:{port}'");
    let job = Job::new(&handler, "breaker.by = 'key'\npark.after = '0s'");
    let units = ["a", "b", "c"].map(|key| Unit::new(key).with_key(key));
    job.publish_units(&units).await;
    let mut worker = job.start();
    pauses(&mut worker, "cannot connect").await;
    let parked = job.run(&["parked", "work"]).await.exited(0);
    assert_eq!(parked.stdout, "nothing is parked\n");

    let server = Server::on(port, None, |_| status(200)).await;
    worker.wait().await.exited(0);
    assert_eq!(server.requests().len(), 3);
}
