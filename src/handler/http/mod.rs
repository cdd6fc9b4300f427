//! The `http` handler: sends each unit or batch, and reads the answer from the response.
//! No reason that is logged quotes the URL, a header or an error page, which may hold secrets.

mod client;
mod endpoint;
mod headers;
mod target;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Response};
use tokio::sync::Mutex;

use super::lambda::event;
use super::reply::{self, Number};
use super::{Handler, HandlerError, HttpFormat, HttpOptions, encode, text};
use crate::unit::{Answer, Batch, Results, Unit, letter};
use client::{Body, Call, Client};
use endpoint::Endpoint;
pub(crate) use headers::check_header_pattern;

/// How often secrets and certificates are read again while all goes well.
const REFRESH: Duration = Duration::from_secs(30);

/// How much of an error response `error_text` keeps.
const ERROR_TEXT_LIMIT: usize = 512;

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

    async fn run(&self, batch: &Batch, results: Option<&mut Results>) -> Answer {
        let (Ok(answer) | Err(answer)) = self.send(batch, results).await;
        if matches!(answer, Answer::Unavailable { .. } | Answer::Unreachable(_)) {
            // The cause may be a token or a certificate that has been replaced since.
            // An endpoint that sheds load is not worth reading them for more than once a second.
            let stale = |(read, _): &mut (Instant, _)| read.elapsed() >= Duration::from_secs(1);
            self.endpoint.lock().await.take_if(stale);
        }
        answer
    }

    async fn send(&self, batch: &Batch, results: Option<&mut Results>) -> Result<Answer, Answer> {
        let options = &*self.options;
        let results = results.filter(|_| options.has_results());
        let mut headers = HeaderMap::new();
        headers.insert("feedmill-batch", batch.number.into());
        let json = HeaderValue::from_static("application/json");
        headers.insert(header::CONTENT_TYPE, json);
        let mut record_ids = None;
        let body = match options.format {
            HttpFormat::Raw => {
                let unit = encode::only(batch)?;
                headers::describe(unit, &options.pass_headers, &mut headers)
                    .map_err(encode::unfit)?;
                unit.body.clone()
            }
            HttpFormat::Batch => {
                encode::batch_object(batch, options.body, results.is_some())?.into()
            }
            HttpFormat::Lambda => {
                let (event, ids) = event::event(batch)?;
                record_ids = Some(ids);
                event.into()
            }
        };
        let endpoint = self.endpoint().await.map_err(Answer::Unreachable)?;
        // Servers refuse a body here. But a DELETE with a fixed URL needs it to say what is meant.
        let has_body = options.method != Method::GET
            && (options.method != Method::DELETE || !endpoint.target.has_placeholders());
        if !has_body {
            headers.remove(header::CONTENT_TYPE);
            headers.remove(header::CONTENT_ENCODING);
        }
        let call = Call {
            method: options.method.clone(),
            uri: endpoint.target.uri(&body).map_err(encode::unfit)?,
            headers,
            body: has_body.then_some(body),
            limit: reply::limit(results.is_some()),
        };
        let response = self.client.send(&endpoint, &call).await?;
        if let Some(answer) = self.by_status(&response) {
            return Ok(answer);
        }
        if !options.reply && results.is_none() {
            return Ok(Answer::Done);
        }

        // What is missing of a body could be a list of failures.
        let (head, body) = response.into_parts();
        let body = body.map_err(|why| Answer::Failed(format!("the response broke off: {why}")))?;
        let is_read =
            record_ids.is_some() || results.is_some() || reply::trim(&body).starts_with(b"{");
        if is_read && body.len() > call.limit {
            return Err(Answer::Failed(format!(
                "the response is longer than {} MiB",
                call.limit >> 20
            )));
        }
        match (record_ids, results) {
            (Some(ids), _) => Ok(match event::answer(&body, &ids) {
                Answer::Done if head.headers.contains_key("x-amz-function-error") => {
                    Answer::failed("the function failed")
                }
                answer => answer,
            }),
            (None, Some(results)) if options.format == HttpFormat::Raw => {
                if !body.is_empty() {
                    results.push(0, result(&head.headers, body));
                }
                Ok(Answer::Done)
            }
            // Any other body is refused, since results that are passed over would be lost in silence.
            (None, Some(results)) if !reply::trim(&body).is_empty() => {
                reply::parse(&body, batch, Number::Optional, Some(results)).map_err(Answer::Failed)
            }
            (None, None) if reply::is_reply(&body) => {
                reply::parse(&body, batch, Number::Optional, None).map_err(|fault| {
                    Answer::Failed(format!(
                        "{fault}; if the endpoint knows nothing of feedmill, set `reply = false`"
                    ))
                })
            }
            (None, _) => Ok(Answer::Done),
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
            let note = match status.as_u16() {
                300..400 => ", and redirects are not followed",
                415 => {
                    r#"; give it the type that it takes, as in `headers = { content-type = "application/json" }`"#
                }
                _ => "",
            };
            format!("the endpoint answered {}{name}{note}", status.as_u16())
        };
        // This one may end in a dead letter.
        let failure = || match response.body().as_deref().map(reply::trim) {
            Ok(page) if self.options.error_text && !page.is_empty() => {
                letter::with_detail(reason(), text::printable(page, ERROR_TEXT_LIMIT))
            }
            _ => reason(),
        };
        let unavailable = || Answer::Unavailable {
            reason: reason(),
            after: retry_after(response.headers()),
        };
        let overrides = &self.options.status;
        Some(match status.as_u16() {
            code if overrides.reject.contains(&code) => Answer::Rejected(failure()),
            code if overrides.retry.contains(&code) => Answer::Failed(failure()),
            code if overrides.unavailable.contains(&code) => unavailable(),
            200..300 => return None,
            code if overrides.done.contains(&code) => Answer::Done,
            400 | 413 | 415 | 422 => Answer::Rejected(failure()),
            300..400 | 401 | 408 | 429 | 502..=504 => unavailable(),
            _ => Answer::Failed(failure()),
        })
    }
}

#[async_trait]
impl Handler for Http {
    async fn handle(&self, batch: &Batch) -> Answer {
        self.run(batch, None).await
    }

    async fn handle_with_results(&self, batch: &Batch, results: &mut Results) -> Answer {
        self.run(batch, Some(results)).await
    }

    async fn start(&self, _job: bool) -> Result<(), HandlerError> {
        self.endpoint().await.map(drop).map_err(HandlerError::Fatal)
    }

    async fn stop(&self) {
        self.client.close();
        self.endpoint.lock().await.take();
    }
}

/// A response's body, with the headers that say how to read it.
fn result(headers: &HeaderMap, mut body: Vec<u8>) -> Unit {
    body.shrink_to_fit();
    let mut result = Unit::new(body);
    for name in ["content-type", "content-encoding"] {
        if let Some(Ok(value)) = headers.get(name).map(HeaderValue::to_str) {
            result.headers.push(name, value);
        }
    }
    result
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
