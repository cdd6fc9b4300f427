//! Sends requests over kept-alive HTTP/1.1 connections.
//!
//! The pool is ours because the answer depends on what a general client hides:
//! whether the request left, and whether its connection had been idle.

use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::{Address, Endpoint};
use crate::mutex::lock;
use crate::unit::Answer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Firewalls and load balancers forget an idle connection without a word, from about a minute on.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Client {
    idle: Mutex<Vec<Connection>>,
}

/// Dropping it closes the socket, which tells the server that a batch was interrupted.
struct Connection {
    address: Address,
    sender: SendRequest<Full<Bytes>>,
    used: Instant,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

/// A response's body, or why it broke off. One that is too long is cut just past the call's limit.
pub(super) type Body = Result<Vec<u8>, String>;

/// One request, without the headers that every request to the endpoint has.
pub(super) struct Call {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// How much of the response's body to read.
    pub limit: usize,
}

impl Client {
    pub async fn send(&self, endpoint: &Endpoint, call: &Call) -> Result<Response<Body>, Answer> {
        let request = || {
            let mut request = Request::new(Full::new(call.body.clone().unwrap_or_default()));
            *request.method_mut() = call.method.clone();
            *request.uri_mut() = call.uri.clone();
            let headers = request.headers_mut();
            *headers = call.headers.clone();
            headers.extend(endpoint.headers.clone());
            // hyper leaves it out for an empty body, which some servers answer with 411.
            if let Some(body) = &call.body {
                headers.insert(http::header::CONTENT_LENGTH, body.len().into());
            }
            request
        };

        // A server may close an idle connection just as we use it, so a new one gets a second try.
        let mut lost = None;
        if let Some(mut connection) = self.take_idle(&endpoint.address).await {
            match connection.sender.try_send_request(request()).await {
                Ok(response) => return Ok(self.finish(connection, response, call.limit).await),
                Err(unsent) if unsent.message().is_some() => {}
                Err(error) => lost = Some(unanswered(&error.into_error())),
            }
        }
        let connected = timeout(CONNECT_TIMEOUT, connect(endpoint)).await;
        let mut connection = connected
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            // If the server went down with our request, the batch may be what killed it.
            .map_err(|error| lost.unwrap_or_else(|| unreachable(&error)))?;
        match connection.sender.try_send_request(request()).await {
            Ok(response) => Ok(self.finish(connection, response, call.limit).await),
            Err(error) => Err(match error.message() {
                Some(_) => unreachable(&error.into_error()),
                None => unanswered(&error.into_error()),
            }),
        }
    }

    pub fn close(&self) {
        lock(&self.idle).clear();
    }

    async fn take_idle(&self, address: &Address) -> Option<Connection> {
        lock(&self.idle)
            .retain(|idle| idle.address == *address && idle.used.elapsed() < IDLE_LIMIT);
        loop {
            let mut connection = lock(&self.idle).pop()?;
            // It is not ready while it still sends a request that was answered early.
            if let Ok(Ok(())) = timeout(Duration::from_secs(1), connection.sender.ready()).await {
                return Some(connection);
            }
        }
    }

    /// Reads the body, and keeps the connection if that went well.
    async fn finish(
        &self,
        mut connection: Connection,
        response: Response<Incoming>,
        limit: usize,
    ) -> Response<Body> {
        let (head, mut incoming) = response.into_parts();
        let mut body = Vec::new();
        while body.len() <= limit {
            match incoming.frame().await {
                Some(Ok(frame)) => body.extend_from_slice(&frame.into_data().unwrap_or_default()),
                Some(Err(error)) => return Response::from_parts(head, Err(explain(&error))),
                None => {
                    connection.used = Instant::now();
                    lock(&self.idle).push(connection);
                    break;
                }
            }
        }
        Response::from_parts(head, Ok(body))
    }
}

async fn connect(endpoint: &Endpoint) -> io::Result<Connection> {
    let address = &endpoint.address;
    let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
    socket.set_nodelay(true)?;
    let Some(config) = &endpoint.tls else {
        return handshake(address, socket).await;
    };
    let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
    handshake(
        address,
        TlsConnector::from(Arc::clone(config))
            .connect(name, socket)
            .await?,
    )
    .await
}

async fn handshake(
    address: &Address,
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<Connection> {
    let (sender, driver) = http1::handshake(TokioIo::new(socket))
        .await
        .map_err(io::Error::other)?;
    Ok(Connection {
        address: address.clone(),
        sender,
        used: Instant::now(),
        _driver: AbortOnDropHandle::new(tokio::spawn(driver)),
    })
}

fn unreachable(error: &(dyn Error + 'static)) -> Answer {
    Answer::Unreachable(cannot_connect(error))
}

fn cannot_connect(error: &(dyn Error + 'static)) -> String {
    format!("cannot connect to the endpoint: {}", explain(error))
}

/// The request left and no response came, as when a unit crashes the server.
fn unanswered(error: &hyper::Error) -> Answer {
    // Under TLS 1.3 a server refuses our certificate only after the handshake looks complete.
    let mut inner = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref());
    if inner.any(|cause| cause.is::<rustls::Error>()) {
        return unreachable(error);
    }
    // Something answered, and it may garble its response for one key alone.
    if error.is_parse() {
        return Answer::unavailable(cannot_connect(error));
    }
    Answer::Failed(format!("the endpoint did not answer: {}", explain(error)))
}

fn explain(error: &(dyn Error + 'static)) -> String {
    causes(error)
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
