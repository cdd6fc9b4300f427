//! Connects to one node's stream port, and logs in.

use std::time::Duration;

use lapin::uri::SASLMechanism;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::command::{Command, OPEN, PEER_PROPERTIES, SASL_AUTHENTICATE, SASL_HANDSHAKE, TUNE};
use super::fields::Fields;
use super::frames::{Frame, FrameReader, OK, malformed};
use crate::feed::amqp::fault::{Fault, Result, within};
use crate::feed::amqp::node::Node;

const CONNECT: Duration = Duration::from_secs(10);

pub(super) type Reading = FrameReader<Box<dyn AsyncRead + Send + Unpin>>;
pub(super) type Writing = Box<dyn AsyncWrite + Send + Unpin>;

/// A connection that is logged in.
pub(super) struct Opened {
    pub reading: Reading,
    pub writing: Writing,
    pub heartbeat: Duration,
    /// The broker's major and minor version, or zeros if it did not say.
    pub version: (u32, u32),
}

pub(super) async fn open(node: &Node, port: u16) -> Result<Opened> {
    let open = async { Handshake::connect(node, port).await?.log_in(node).await };
    within(CONNECT, open).await.map_err(|fault| {
        // The host may be a part of a badly escaped password.
        let host = if node.is_hidden() { "…" } else { node.host() };
        fault.during(format!("cannot connect to `stream_port` at {host}:{port}"))
    })
}

pub(super) async fn write(writing: &mut Writing, frames: &[u8]) -> Result<()> {
    let written = async {
        writing.write_all(frames).await?;
        writing.flush().await
    };
    written.await.map_err(|error| Fault::transport(&error))
}

struct Handshake {
    reading: Reading,
    writing: Writing,
}

impl Handshake {
    async fn connect(node: &Node, port: u16) -> Result<Self> {
        let tls = node.tls_config().await?;
        let socket = TcpStream::connect((node.host(), port)).await;
        let socket = socket.map_err(|error| {
            Fault::passing(format!(
                "{error}; check that the plugin `rabbitmq_stream` is enabled and listens there"
            ))
        })?;
        _ = socket.set_nodelay(true);
        let Some(config) = tls else {
            let (reading, writing) = socket.into_split();
            return Ok(Self {
                reading: FrameReader::new(Box::new(reading)),
                writing: Box::new(writing),
            });
        };
        let name = ServerName::try_from(node.host().to_owned()).map_err(Fault::fatal)?;
        let connector = TlsConnector::from(std::sync::Arc::new(config));
        let socket = connector.connect(name, socket).await.map_err(|error| {
            let mut fault = Fault::transport(&error);
            fault.message += "; the URL has TLS, so this must be the plugin's TLS port";
            fault
        })?;
        let (reading, writing) = tokio::io::split(socket);
        Ok(Self {
            reading: FrameReader::new(Box::new(reading)),
            writing: Box::new(writing),
        })
    }

    async fn log_in(mut self, node: &Node) -> Result<Opened> {
        let uri = node.uri();
        let about = [
            ("product", "feedmill"),
            ("version", env!("CARGO_PKG_VERSION")),
            ("connection_name", "feedmill"),
        ];
        let broker = self.ask(PEER_PROPERTIES, |it| it.map(&about)).await?;
        let version = Fields::new(&broker).find("version", Fields::string);
        self.ask(SASL_HANDSHAKE, |it| it).await?;
        let user = &uri.authority.userinfo;
        let (mechanism, secret) = match uri.query.auth_mechanism {
            Some(SASLMechanism::External) => ("EXTERNAL", String::new()),
            Some(SASLMechanism::Anonymous) => ("ANONYMOUS", String::new()),
            _ => ("PLAIN", format!("\0{}\0{}", user.username, user.password)),
        };
        let login = |it: Command| it.string(mechanism).long(secret.as_bytes());
        self.ask(SASL_AUTHENTICATE, login).await?;
        let Frame::Tune { frame_max } = self.reading.next().await? else {
            return Err(malformed());
        };
        let seconds = uri.query.heartbeat.unwrap_or_default().max(1);
        let tune = Command::new(TUNE).u32(frame_max).u32(seconds.into());
        write(&mut self.writing, &tune.finish()).await?;
        self.ask(OPEN, |it| it.string(&uri.vhost)).await?;
        Ok(Opened {
            reading: self.reading,
            writing: self.writing,
            heartbeat: Duration::from_secs(seconds.into()),
            version: version.and_then(major_and_minor).unwrap_or_default(),
        })
    }

    /// Makes a request that must succeed, and returns what follows the response's code.
    async fn ask(&mut self, key: u16, fields: impl FnOnce(Command) -> Command) -> Result<Vec<u8>> {
        let request = fields(Command::request(key, 0)).finish();
        write(&mut self.writing, &request).await?;
        loop {
            match self.reading.next().await? {
                Frame::Response(response) if response.code == OK => return Ok(response.rest),
                Frame::Response(response) => return Err(refusal(response.code)),
                Frame::Other => {}
                _ => return Err(malformed()),
            }
        }
    }
}

fn refusal(code: u16) -> Fault {
    Fault::fatal(match code {
        7 => "RabbitMQ does not offer the URL's `auth_mechanism` there",
        8..=10 => "RabbitMQ refused the login; check the user and the password",
        11 => "RabbitMQ refused the login, since that user may connect only from its own machine",
        12 => "RabbitMQ refused the virtual host; check its name and the user's permissions",
        _ => return Fault::passing(format!("RabbitMQ refused the connection with code {code}")),
    })
}

fn major_and_minor(version: &[u8]) -> Option<(u32, u32)> {
    let mut numbers = str::from_utf8(version).ok()?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
