//! `format = "lambda"`: AWS Lambda's SQS event, and its rules for a partial batch response.

use feedmill::{HeaderValue, Unit};
use serde_json::{Value, json};

use super::ONE_TRY;
use super::server::{Request, Response, Server, message, ok};

const LAMBDA: &str = ", format = 'lambda'";

fn records(request: &Request) -> Vec<Value> {
    serde_json::from_value(request.json()["Records"].take()).unwrap()
}

#[tokio::test]
async fn the_event_has_the_fields_of_an_sqs_trigger() {
    let server = Server::new(|_| ok("null")).await;
    let job = server.job(LAMBDA, "");
    let unit = Unit::new("hello")
        .with_key("group")
        .with_header("text", "a")
        .with_header("number", 7)
        .with_header("bytes", HeaderValue::Bytes(vec![0xff]));
    job.publish_units(&[unit, Unit::new(&b"\xff"[..])]).await;
    let stored = job.units_of("units").await.remove(0);
    job.ends(3).await;
    job.assert_dead(&[("\u{fffd}", "not UTF-8")]).await;

    let [mut record] = records(&server.requests()[0]).try_into().unwrap();
    assert!(record["receiptHandle"].take().is_string());
    let received = record["attributes"]["ApproximateFirstReceiveTimestamp"].take();
    let sent = stored.timestamp.unwrap().as_millisecond();
    assert!(received.as_str().unwrap().parse::<i64>().unwrap() >= sent);
    let attribute = |kind: &str, field: &str, value: &str| json!({"dataType": kind, field: value, "stringListValues": [], "binaryListValues": []});
    let expected = json!({
        "messageId": stored.id.unwrap().to_string(),
        "receiptHandle": null,
        "body": "hello",
        "md5OfBody": "5d41402abc4b2a76b9719d911017c592",
        "attributes": {
            "ApproximateReceiveCount": "1",
            "ApproximateFirstReceiveTimestamp": null,
            "SentTimestamp": sent.to_string(),
            "SenderId": "000000000000",
            "MessageGroupId": "group",
            "SequenceNumber": stored.offset.unwrap().to_string(),
        },
        "messageAttributes": {
            "text": attribute("String", "stringValue", "a"),
            "number": attribute("Number", "stringValue", "7"),
            "bytes": attribute("Binary", "binaryValue", "/w=="),
        },
        "eventSource": "aws:sqs",
        "eventSourceARN": "arn:aws:sqs:us-east-1:000000000000:work",
        "awsRegion": "us-east-1",
    });
    assert_eq!(record, expected);
}

#[tokio::test]
async fn a_trace_header_and_a_deduplication_id_are_among_a_records_attributes() {
    let server = Server::new(|_| ok("null")).await;
    let job = server.job(LAMBDA, "");
    let unit = Unit::new("hello")
        .with_header("x-amzn-trace-id", "Root=1-a-b")
        .with_header("sqs-deduplication-id", "order-7");
    job.publish_units(&[unit]).await;
    job.ends(0).await;
    let attributes = &records(&server.requests()[0])[0]["attributes"];
    assert_eq!(attributes["AWSTraceHeader"], "Root=1-a-b");
    assert_eq!(attributes["MessageDeduplicationId"], "order-7");
}

#[tokio::test]
async fn only_the_records_in_batch_item_failures_come_again() {
    let server = Server::new(|request| {
        let bad = records(request)
            .into_iter()
            .filter(|it| it["body"] == "bad");
        let failures = Vec::from_iter(bad.map(|it| json!({"itemIdentifier": it["messageId"]})));
        ok(&json!({"batchItemFailures": failures}).to_string())
    })
    .await;
    let job = server.job(LAMBDA, "");
    job.publish(["a", "bad", "b"]).await;
    job.ends(3).await;
    let [first, second] = server.requests().try_into().unwrap();
    let [again] = records(&second).try_into().unwrap();
    assert_eq!(again["messageId"], records(&first)[1]["messageId"]);
    assert_eq!(again["attributes"]["ApproximateReceiveCount"], "2");
    job.assert_dead(&[("bad", "batchItemFailures")]).await;
}

#[tokio::test]
async fn a_response_is_a_whole_success_or_a_whole_failure_as_on_lambda() {
    let server = Server::new(
        |request| match records(request)[0]["body"].as_str().unwrap() {
            "flagged" => Response::Send(message(200, "X-Amz-Function-Error: Unhandled\r\n", "{}")),
            response => ok(response),
        },
    )
    .await;
    let job = server.job(LAMBDA, &format!("batch.size = 1\n{ONE_TRY}"));
    let successes = [
        r#"{"batchItemFailures":[]}"#,
        r#"{"batchItemFailures":null}"#,
        "{}",
        "null",
        "",
        r#"{"statusCode":200}"#,
        r#""Processed 1 record""#,
    ];
    let failures = [
        ("not json", "not valid"),
        (r#"{"batchItemFailures":["#, "not valid"),
        (
            r#"{"batchItemFailures":[{"itemIdentifier":""}]}"#,
            "any record",
        ),
        (
            r#"{"batchItemFailures":[{"itemIdentifier":"other"}]}"#,
            "any record",
        ),
        (
            r#"{"batchItemFailures":[{"itemIdentifier":null}]}"#,
            "invalid type",
        ),
        (r#"{"batchItemFailures":[{"id":"1"}]}"#, "missing field"),
        (r#"{"batch_item_failures":[]}"#, "misspelt"),
        (r#"{"errorType":"KeyError","errorMessage":"x"}"#, "KeyError"),
        ("flagged", "the function failed"),
    ];
    job.publish(successes.into_iter().chain(failures.map(|(body, _)| body)))
        .await;
    job.ends(3).await;
    job.assert_dead(&failures).await;
}
