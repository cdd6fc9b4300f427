//! The admin endpoint: health, readiness, status, metrics and held units over HTTP. It only reads.

mod metrics;
mod routes;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::registry::StatusRegistry;

/// Beyond this the oldest connection is closed, so idle clients can neither
/// lock out a probe nor use up the descriptors that the pipelines need.
const CONNECTIONS: usize = 64;
/// For a request and its answer together.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_HEAD: usize = 16 << 10;

/// A listening endpoint. Dropping it closes the listener and its connections.
pub(super) struct Admin {
    address: SocketAddr,
    _server: AbortOnDropHandle<Infallible>,
}

impl Admin {
    /// As configured, so the port may be zero.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn listen(address: SocketAddr, registry: StatusRegistry) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let bound = listener.local_addr()?;
        tracing::info!(event = "admin_listening", address = %bound, "the admin endpoint is up");
        Ok(Self {
            address,
            _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, registry))),
        })
    }
}

async fn serve(listener: TcpListener, registry: StatusRegistry) -> Infallible {
    let mut open: VecDeque<AbortOnDropHandle<()>> = VecDeque::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.retain(|connection| !connection.is_finished());
                if open.len() == CONNECTIONS {
                    open.pop_front();
                }
                open.push_back(AbortOnDropHandle::new(tokio::spawn(answer(
                    stream,
                    registry.clone(),
                ))));
            }
            Err(error) => {
                tracing::warn!(
                    event = "admin_accept_failed",
                    "the admin endpoint cannot accept: {error}"
                );
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn answer(stream: TcpStream, registry: StatusRegistry) {
    let service = service_fn(|request: Request<Incoming>| {
        routes::respond(request.map(drop), &registry).map(Ok::<_, Infallible>)
    });
    let exchange = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(LONGEST_HEAD)
        .serve_connection(TokioIo::new(stream), service);
    // A client that fails or is slow is not worth a log line.
    let _ = timeout(EXCHANGE_TIMEOUT, exchange).await;
}
