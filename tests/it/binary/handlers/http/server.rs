//! An HTTP/1.1 server that records requests and can answer with any bytes.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::binary::handlers::job::Job;

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `POST /path HTTP/1.1`.
    pub line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    /// How many requests came before it.
    pub number: usize,
    /// How many connections came before its own.
    pub connection: usize,
    pub at: Instant,
}

impl Request {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub enum Response {
    /// Sends this and keeps the connection.
    Send(String),
    /// Sends this and closes the connection without notice.
    Close(String),
    /// Never answers.
    Hang,
}

/// A response. Each of `headers` ends in CRLF.
pub fn message(status: u16, headers: &str, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status} Any\r\n{headers}content-length: {length}\r\n\r\n{body}")
}

pub fn status(status: u16) -> Response {
    Response::Send(message(status, "", ""))
}

pub fn ok(body: &str) -> Response {
    Response::Send(message(200, "", body))
}

struct Shared {
    requests: Mutex<Vec<Request>>,
    respond: Box<dyn Fn(&Request) -> Response + Send + Sync>,
}

pub struct Server {
    pub port: u16,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    pub async fn new(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::on(0, None, respond).await
    }

    pub async fn on(
        port: u16,
        tls: Option<TlsAcceptor>,
        respond: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let shared = Arc::new(Shared {
            requests: Mutex::default(),
            respond: Box::new(respond),
        });
        Self {
            port: listener.local_addr().unwrap().port(),
            shared: Arc::clone(&shared),
            _task: AbortOnDropHandle::new(tokio::spawn(accept(listener, tls, shared))),
        }
    }

    /// A job that posts here. `keys` are more of the handler's, each after a comma.
    pub fn job(&self, keys: &str, settings: &str) -> Job {
        let url = format!("http://127.0.0.1:{}/hook?a=1", self.port);
        Job::new(&format!("kind = 'http', url = '{url}'{keys}"), settings)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        let (tls, shared, number) = (tls.clone(), Arc::clone(&shared), connections.len());
        connections.spawn(async move {
            match tls {
                Some(tls) => serve(tls.accept(socket).await?, number, &shared).await,
                None => serve(socket, number, &shared).await,
            }
        });
    }
}

async fn serve(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    connection: usize,
    shared: &Shared,
) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if socket.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, _> = headers
            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            .collect();
        let mut body = vec![
            0;
            headers
                .get("content-length")
                .map_or(0, |it| it.parse().unwrap())
        ];
        socket.read_exact(&mut body).await?;
        let response = {
            let mut requests = shared.requests.lock().unwrap();
            let number = requests.len();
            requests.push(Request {
                line: head.lines().next().unwrap().to_owned(),
                headers,
                body,
                number,
                connection,
                at: Instant::now(),
            });
            (shared.respond)(&requests[number])
        };
        match response {
            Response::Send(text) => socket.write_all(text.as_bytes()).await?,
            Response::Close(text) => return socket.write_all(text.as_bytes()).await,
            Response::Hang => std::future::pending().await,
        }
        socket.flush().await?;
    }
}
