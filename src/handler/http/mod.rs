//! The `http` handler: posts each unit or batch, and reads the answer from the response.
//! A reason never quotes the URL, a header or an error page, which may hold secrets.

mod client;
mod endpoint;
#[cfg(test)]
mod fuzz;
mod lambda;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use http::Response;
use http::header::{self, HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::sync::Mutex;

use super::reply::{self, Number};
use super::{Handler, HandlerError, HttpFormat, HttpOptions, encode};
use crate::unit::{Answer, Batch, Unit};
use client::{Body, Client};
use endpoint::Endpoint;

/// How often secrets and certificates are read again while all goes well.
const REFRESH: Duration = Duration::from_secs(30);

/// Servers commonly refuse a request with 8 KiB of headers.
const HEADER_LIMIT: usize = 2048;

/// The only headers of a unit that a `raw` request carries.
const PASSED_ON: [&str; 12] = [
    "content-type",
    "traceparent",
    "tracestate",
    "baggage",
    "b3",
    "x-b3-traceid",
    "x-b3-spanid",
    "x-b3-parentspanid",
    "x-b3-sampled",
    "x-b3-flags",
    "uber-trace-id",
    "x-amzn-trace-id",
];

/// With `%` escaped too, different ids stay different.
const ESCAPED_IN_ID: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub(crate) struct Http {
    options: Arc<HttpOptions>,
    endpoint: Mutex<Option<(Instant, Arc<Endpoint>)>>,
    client: Client,
}

impl Http {
    pub fn new(options: HttpOptions) -> Self {
        Self {
            options: Arc::new(options),
            endpoint: Mutex::default(),
            client: Client::default(),
        }
    }

    async fn endpoint(&self) -> Result<Arc<Endpoint>, String> {
        let mut cached = self.endpoint.lock().await;
        if let Some((_, endpoint)) = cached.as_ref().filter(|(read, _)| read.elapsed() < REFRESH) {
            return Ok(Arc::clone(endpoint));
        }
        let options = Arc::clone(&self.options);
        let read = tokio::task::spawn_blocking(move || Endpoint::read(&options)).await;
        let endpoint = Arc::new(read.map_err(|error| error.to_string())??);
        *cached = Some((Instant::now(), Arc::clone(&endpoint)));
        Ok(endpoint)
    }

    async fn post(&self, batch: &Batch) -> Result<Answer, Answer> {
        let mut headers = HeaderMap::new();
        headers.insert("feedmill-batch", batch.number.into());
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        let (body, record_ids): (Bytes, _) = match self.options.format {
            HttpFormat::Raw => {
                let unit = encode::only(batch)?;
                describe(unit, &mut headers);
                (unit.body.clone(), None)
            }
            HttpFormat::Batch => (encode::batch_object(batch, self.options.body)?.into(), None),
            HttpFormat::Lambda => {
                lambda::event(batch).map(|(event, ids)| (event.into(), Some(ids)))?
            }
        };
        let endpoint = self.endpoint().await.map_err(Answer::Unreachable)?;
        let response = self.client.post(&endpoint, &headers, &body).await?;
        if let Some(answer) = self.by_status(&response) {
            return Ok(answer);
        }

        // What is missing of a body could be a list of failures.
        let body = response.body().as_ref();
        let body = body.map_err(|why| Answer::Failed(format!("the response broke off: {why}")))?;
        let may_be_reply = record_ids.is_some() || reply::trim(body).starts_with(b"{");
        if may_be_reply && body.len() > reply::LIMIT {
            return Err(Answer::Failed(format!(
                "the response is longer than {} MiB",
                reply::LIMIT >> 20
            )));
        }
        match record_ids {
            Some(ids) => Ok(match lambda::answer(body, &ids) {
                Answer::Done if response.headers().contains_key("x-amz-function-error") => {
                    Answer::failed("the function failed")
                }
                answer => answer,
            }),
            None if reply::is_reply(body) => {
                reply::parse(body, batch, Number::Optional).map_err(Answer::Failed)
            }
            None => Ok(Answer::Done),
        }
    }

    /// `None` for a success, where the body has the last word.
    fn by_status(&self, response: &Response<Body>) -> Option<Answer> {
        let status = response.status();
        let reason = || {
            let name = status
                .canonical_reason()
                .map(|name| format!(" {name}"))
                .unwrap_or_default();
            let note = if status.is_redirection() {
                ", and redirects are not followed"
            } else {
                ""
            };
            format!("the endpoint answered {}{name}{note}", status.as_u16())
        };
        let unavailable = || Answer::Unavailable {
            reason: reason(),
            after: retry_after(response.headers()),
        };
        let overrides = &self.options.status;
        Some(match status.as_u16() {
            code if overrides.reject.contains(&code) => Answer::Rejected(reason()),
            code if overrides.retry.contains(&code) => Answer::Failed(reason()),
            code if overrides.unavailable.contains(&code) => unavailable(),
            200..300 => return None,
            code if overrides.done.contains(&code) => Answer::Done,
            400 | 413 | 415 | 422 => Answer::Rejected(reason()),
            300..400 | 401 | 408 | 429 | 502..=504 => unavailable(),
            _ => Answer::Failed(reason()),
        })
    }
}

#[async_trait]
impl Handler for Http {
    async fn handle(&self, batch: &Batch) -> Answer {
        let (Ok(answer) | Err(answer)) = self.post(batch).await;
        if matches!(answer, Answer::Unavailable { .. } | Answer::Unreachable(_)) {
            // The cause may be a token or a certificate that has been replaced since.
            // An endpoint that sheds load is not worth reading them for more than once a second.
            let stale = |(read, _): &mut (Instant, _)| read.elapsed() >= Duration::from_secs(1);
            self.endpoint.lock().await.take_if(stale);
        }
        answer
    }

    async fn start(&self, _job: bool) -> Result<(), HandlerError> {
        self.endpoint().await.map(drop).map_err(HandlerError::Fatal)
    }

    async fn stop(&self) {
        self.client.close();
        self.endpoint.lock().await.take();
    }
}

/// Adds the headers of a `raw` request. A value that cannot be a header is left out.
fn describe(unit: &Unit, headers: &mut HeaderMap) {
    let fit = |text: &str| {
        HeaderValue::from_str(text)
            .ok()
            .filter(|value| value.len() <= HEADER_LIMIT)
    };
    headers.insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/octet-stream"),
    );
    headers.insert("feedmill-attempt", unit.attempt.into());
    for (name, value) in unit.headers.iter() {
        let known = PASSED_ON
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(name));
        if let Some((name, value)) = known.and_then(|name| Some((name, fit(value.as_str()?)?))) {
            headers.insert(name, value);
        }
    }
    let id = unit.id.as_ref().map(ToString::to_string);
    if let Some(key) = id.and_then(|id| fit(&utf8_percent_encode(&id, ESCAPED_IN_ID).to_string())) {
        headers.insert("idempotency-key", key);
    }
}

/// `Retry-After` is a number of seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let delay = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()?,
    };
    Some(delay.min(reply::LONGEST_DELAY))
}
