//! Calls in SQS's JSON protocol, made without the SDK.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use crate::support::sqs_endpoint;

pub const JSON: &str = "application/x-amz-json-1.0";
/// moto checks no signature, but reads the service and the region from it.
const AUTHORIZATION: &str = "AWS4-HMAC-SHA256 Credential=testing/20260101/us-east-1/sqs/aws4_request, SignedHeaders=host, Signature=0";

pub struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        let body = json!({"__type": format!("com.amazonaws.sqs#{code}"), "message": message});
        Self { status, body }
    }
}

/// Calls moto itself.
pub async fn call(action: &str, request: &Value) -> Reply {
    call_at(&sqs_endpoint(), action, request).await
}

pub async fn call_at(endpoint: &str, action: &str, request: &Value) -> Reply {
    let request = Request::post(endpoint)
        .header("authorization", AUTHORIZATION)
        .header("content-type", JSON)
        .header("x-amz-target", format!("AmazonSQS.{action}"))
        .body(Full::<Bytes>::from(request.to_string()))
        .unwrap();
    let client = Client::builder(TokioExecutor::new()).build_http();
    let response = client.request(request).await.unwrap();
    let status = response.status().as_u16();
    let body = response.collect().await.unwrap().to_bytes();
    Reply {
        status,
        body: serde_json::from_slice(&body).unwrap_or(json!({})),
    }
}
