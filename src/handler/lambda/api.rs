//! Lambda's Runtime API, on a loopback port. A request does not say which process sent it,
//! so each process has a port of its own.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::event::{self, ACCOUNT, REGION};
use crate::handler::reply;
use crate::mutex::lock;
use crate::unit::Batch;
use crate::unit::headers::TRACE_HEADER;

/// A runtime puts an error's whole stack trace in a header, of up to 1 MiB.
const HEAD_LIMIT: usize = 2 << 20;

/// A runtime puts the trace id in an environment variable.
const TRACE_LIMIT: usize = 1024;

type Reply = Response<Full<Bytes>>;

/// One event, as the answer to a runtime's poll.
pub(super) struct Invocation {
    id: String,
    headers: HeaderMap,
    event: Bytes,
}

/// What a runtime has asked or said.
pub(super) enum Call {
    Next(oneshot::Sender<Reply>),
    Finished(Outcome),
    InitError(String),
}

/// What became of an event.
pub(super) enum Outcome {
    Response(Bytes),
    /// The error's type and message.
    Error(String),
    TooLong(String),
}

/// Dropping it closes the port and its connections.
pub(super) struct Api {
    address: SocketAddr,
    calls: mpsc::Receiver<Call>,
    routes: Arc<Routes>,
    _server: AbortOnDropHandle<()>,
}

struct Routes {
    calls: mpsc::Sender<Call>,
    /// The id of the event that the runtime has, and has not answered.
    running: Mutex<Option<String>>,
}

impl Invocation {
    pub fn new(batch: &Batch, event: Bytes, timeout: Duration) -> Self {
        let hex = format!("{:032x}", fastrand::u128(..));
        let id = [
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..],
        ]
        .join("-");
        let deadline = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + timeout;
        let deadline = deadline.as_millis().to_string();
        let arn = format!(
            "arn:aws:lambda:{REGION}:{ACCOUNT}:function:{}",
            batch.pipeline
        );
        let trace = (batch.units.iter()).find_map(|unit| unit.headers.text(TRACE_HEADER));
        let mut headers = HeaderMap::new();
        for (name, value) in [
            // AWS's Python client crashes without it.
            ("content-type", Some("application/json")),
            ("lambda-runtime-aws-request-id", Some(&id)),
            ("lambda-runtime-deadline-ms", Some(&deadline)),
            ("lambda-runtime-invoked-function-arn", Some(&arn)),
            (
                "lambda-runtime-trace-id",
                trace.filter(|it| it.is_ascii() && it.len() <= TRACE_LIMIT),
            ),
        ] {
            if let Some(Ok(value)) = value.map(HeaderValue::from_str) {
                headers.insert(name, value);
            }
        }
        Self { id, headers, event }
    }
}

impl Api {
    pub fn serve() -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let (sender, calls) = mpsc::channel(2);
        let routes = Arc::new(Routes {
            calls: sender,
            running: Mutex::default(),
        });
        Ok(Self {
            address: listener.local_addr()?,
            calls,
            routes: Arc::clone(&routes),
            _server: AbortOnDropHandle::new(tokio::spawn(accept(listener, routes))),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// It is safe to drop.
    pub async fn call(&mut self) -> Option<Call> {
        self.calls.recv().await
    }

    /// Answers a poll with an event, or returns false if the runtime has hung up on it.
    pub fn answer(&self, poll: oneshot::Sender<Reply>, invocation: &Invocation) -> bool {
        let mut response = Response::new(Full::new(invocation.event.clone()));
        *response.headers_mut() = invocation.headers.clone();
        *lock(&self.routes.running) = Some(invocation.id.clone());
        poll.send(response).is_ok()
    }
}

async fn accept(listener: TcpListener, routes: Arc<Routes>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // We are out of descriptors, and the connection waits in the backlog.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let routes = Arc::clone(&routes);
        let service = service_fn(move |request| {
            let routes = Arc::clone(&routes);
            async move { Ok::<_, Infallible>(routes.route(request).await.unwrap_or_else(empty)) }
        });
        let mut builder = http1::Builder::new();
        // AWS's clients look headers up by their exact names.
        builder.title_case_headers(true).max_buf_size(HEAD_LIMIT);
        while connections.try_join_next().is_some() {}
        connections.spawn(builder.serve_connection(TokioIo::new(socket), service));
    }
}

impl Routes {
    async fn route(&self, request: Request<Incoming>) -> Result<Reply, StatusCode> {
        let (head, body) = request.into_parts();
        let path = head.uri.path().strip_prefix("/2018-06-01/runtime/");
        let path: Vec<_> = path.unwrap_or_default().split('/').collect();
        let kind = head.headers.get("lambda-runtime-function-error-type");
        let kind = kind.and_then(|kind| kind.to_str().ok());
        let call = match (&head.method, &path[..]) {
            (&Method::GET, ["invocation", "next"]) => {
                let (poll, event) = oneshot::channel();
                let _ = self.calls.send(Call::Next(poll)).await;
                return event.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
            }
            (&Method::POST, ["init", "error"]) => {
                let body = read(body).await?.unwrap_or_default();
                Call::InitError(event::error_words(&body, kind))
            }
            (&Method::POST, ["invocation", id, verb @ ("response" | "error")]) => {
                let body = read(body).await?;
                let running = lock(&self.running).take_if(|running| running == id);
                running.ok_or(StatusCode::BAD_REQUEST)?;
                Call::Finished(match (*verb, body) {
                    ("response", Some(body)) => Outcome::Response(body),
                    ("response", None) => Outcome::TooLong(format!(
                        "the function's response is longer than {} MiB",
                        reply::LIMIT >> 20
                    )),
                    (_, body) => {
                        Outcome::Error(event::error_words(&body.unwrap_or_default(), kind))
                    }
                })
            }
            _ => return Err(StatusCode::NOT_FOUND),
        };
        let _ = self.calls.send(call).await;
        let mut accepted = Response::new(Full::from(r#"{"status":"OK"}"#));
        *accepted.status_mut() = StatusCode::ACCEPTED;
        let json = HeaderValue::from_static("application/json");
        accepted.headers_mut().insert(CONTENT_TYPE, json);
        Ok(accepted)
    }
}

/// The body, or nothing if it is too long.
async fn read(body: Incoming) -> Result<Option<Bytes>, StatusCode> {
    match Limited::new(body, reply::LIMIT).collect().await {
        Ok(body) => Ok(Some(body.to_bytes())),
        Err(error) if error.is::<LengthLimitError>() => Ok(None),
        Err(_) => Err(StatusCode::BAD_REQUEST),
    }
}

fn empty(status: StatusCode) -> Reply {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}
