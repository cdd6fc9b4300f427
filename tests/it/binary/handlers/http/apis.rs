//! The keys for an API that knows nothing of feedmill.

use feedmill::{HeaderValue, Unit};

use super::server::{Response, Server, message, ok, status};
use crate::binary::handlers::job::{Job, ONE_TRY, assert_says};

fn templated(server: &Server, path: &str, keys: &str) -> Job {
    let url = format!("http://127.0.0.1:{}{path}", server.port);
    Job::new(
        &format!("kind = 'http', url = '{url}', template = true{keys}"),
        "",
    )
}

#[tokio::test]
async fn a_value_is_percent_encoded_and_cannot_leave_its_place_in_the_url() {
    let server = Server::new(|_| status(200)).await;
    let job = templated(&server, "/é/{id}/tags?q={q}&{{x}", ", method = 'PUT'");
    let body = |id: &str| serde_json::json!({"id": id, "q": "../&b=#"}).to_string();
    let long = "x".repeat(64 << 10);
    let dead = ["..", ".", "", "../admin", r"a\..\b", "..;", "/"].map(body);
    let mut dead = Vec::from_iter(dead.iter().map(|it| (&**it, "another path")));
    let (too_long, good) = (body(&long), body("a/b?c @%2e\r\n"));
    dead.extend([("{}", "no such field"), (&too_long, "64 KiB")]);
    job.publish(dead.iter().map(|it| it.0).chain([&*good]))
        .await;
    job.ends(3).await;
    let [request] = server.requests().try_into().unwrap();
    assert_eq!(
        request.line,
        "PUT /%C3%A9/a%2Fb%3Fc%20%40%252e%0D%0A/tags?q=..%2F%26b%3D%23&%7Bx%7D HTTP/1.1"
    );
    assert_eq!(request.text(), good);
    job.assert_dead(&dead).await;
}

#[tokio::test]
async fn a_get_has_no_body_and_a_delete_only_if_its_url_is_fixed() {
    for (method, path, line, body) in [
        ("GET", "?q={}", "GET /?q=7 HTTP/1.1", ""),
        ("DELETE", "/{}", "DELETE /7 HTTP/1.1", ""),
        ("DELETE", "/all", "DELETE /all HTTP/1.1", "7"),
    ] {
        let server = Server::new(|_| status(200)).await;
        let job = templated(&server, path, &format!(", method = '{method}'"));
        job.publish(["7"]).await;
        job.ends(0).await;
        let [request] = server.requests().try_into().unwrap();
        assert_eq!((&*request.line, request.text()), (line, body));
        assert_eq!(
            request.headers.contains_key("content-type"),
            !body.is_empty()
        );
    }
}

#[tokio::test]
async fn keys_that_cannot_work_are_refused_by_check() {
    for (keys, code, words) in [
        (
            "url = 'http://{tenant}.localhost/', template = true",
            2,
            "path or the query",
        ),
        (
            "url = 'http://127.0.0.1/#{a}', template = true",
            2,
            "path or the query",
        ),
        (
            "url = 'http://127.0.0.1/', template = true, format = 'batch'",
            2,
            "one unit",
        ),
        (
            "url = 'http://127.0.0.1/', method = 'GET', format = 'batch'",
            2,
            "one unit",
        ),
        (
            "url = 'http://127.0.0.1/', reply = false, format = 'lambda'",
            2,
            "must be read",
        ),
        (
            "url = 'http://127.0.0.1/', pass_headers = ['Host']",
            2,
            "never takes it",
        ),
        (
            "url = 'http://127.0.0.1/', pass_headers = ['*-id']",
            2,
            "ce-*",
        ),
        ("url = 'http://127.0.0.1/{id}'", 0, "template = true"),
        (
            "url = 'http://127.0.0.1/', method = 'GET'",
            0,
            "has no body",
        ),
    ] {
        let job = Job::new(&format!("kind = 'http', {keys}"), "");
        assert_says(&job.run(&["check"]).await.exited(code).stderr.into(), words);
    }
}

#[tokio::test]
async fn a_content_coding_is_sent_and_a_charset_in_its_place_is_not() {
    let server = Server::new(|_| status(200)).await;
    let job = server.job("", "");
    let unit = |coding: &str| Unit::new("").with_header("content-encoding", coding);
    job.publish_units(&["gzip", "utf-8"].map(unit)).await;
    job.ends(0).await;
    let [zipped, plain] = server.requests().try_into().unwrap();
    assert_eq!(zipped.headers["content-encoding"], "gzip");
    assert!(!plain.headers.contains_key("content-encoding"));
}

#[tokio::test]
async fn pass_headers_adds_those_that_it_names_and_none_becomes_syntax() {
    let unit = Unit::new("good")
        .with_header("CE-Type", "order")
        .with_header("ce-sequence", 7)
        .with_header("ce-raw", HeaderValue::Bytes(b"bytes".into()))
        .with_header("tenant", "a")
        .with_header("authorization", "theirs")
        .with_header("transfer-encoding", "chunked");
    let forged = Unit::new("forged").with_header("ce-id", "1\r\nx-forged: 1");
    let large = Unit::new("large").with_header("ce-id", "x".repeat(33 << 10));
    for (patterns, passed) in [
        ("'ce-*'", "ce-raw=bytes ce-sequence=7 ce-type=order"),
        ("'*'", "ce-raw=bytes ce-sequence=7 ce-type=order tenant=a"),
        ("'ce-id', 'Authorization'", "authorization=theirs"),
    ] {
        let server = Server::new(|_| status(200)).await;
        let job = server.job(&format!(", pass_headers = [{patterns}]"), "");
        job.publish_units(&[unit.clone(), forged.clone(), large.clone()])
            .await;
        job.ends(3).await;
        let [mut request] = server.requests().try_into().unwrap();
        request.headers.retain(|name, _| {
            unit.headers
                .iter()
                .any(|it| it.0.eq_ignore_ascii_case(name))
        });
        let headers = request
            .headers
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        assert_eq!(Vec::from_iter(headers).join(" "), passed);
        job.assert_dead(&[("forged", "line break"), ("large", "32 KiB")])
            .await;
    }
}

#[tokio::test]
async fn a_body_that_only_looks_like_a_reply_is_done_with_reply_false_which_the_error_names() {
    let server = Server::new(|_| ok(r#"{"ok":1,"failed":0}"#)).await;
    let (unset, set) = (
        server.job("", ONE_TRY),
        server.job(", reply = false", ONE_TRY),
    );
    for (job, code) in [(&unset, 3), (&set, 0)] {
        job.publish(["a"]).await;
        job.ends(code).await;
    }
    unset.assert_dead(&[("a", "set `reply = false`")]).await;
}

#[tokio::test]
async fn error_text_goes_into_the_dead_letter_and_never_into_the_log() {
    let page = format!("no such\ncustomer-secret{}end", " x".repeat(1000));
    let server =
        Server::new(move |it| Response::Send(message(it.text().parse().unwrap(), "", &page))).await;
    let job = server.job(", error_text = true", "");
    job.publish(["422", "500", "415"]).await;
    let run = job.ends(3).await;
    assert!(
        !run.stderr.contains("-secret") && !run.stdout.contains("-secret"),
        "{}",
        run.stderr
    );
    job.assert_dead(&[
        ("422", r"422 Unprocessable Entity: no such\ncustomer-secret"),
        ("500", "x…"),
        ("415", "headers = { content-type ="),
    ])
    .await;
}
