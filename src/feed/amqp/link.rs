//! One connection to one node, and its channels.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lapin::options::{BasicQosOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::tcp::RustlsConnector;
use lapin::types::{FieldTable, ShortString};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{AsyncTcpStream, ConnectionProperties};

use super::fault::{Fault, Result, within};
use crate::feed::Connection;
use crate::{Secret, Tls};

/// lapin gives a silent link up after two and a half of these, and the broker after three.
const HEARTBEAT_SECONDS: u16 = 10;
const CONNECT: Duration = Duration::from_secs(10);
const GOODBYE: Duration = Duration::from_secs(2);

/// A node's address and login, with the secrets as they are now.
#[derive(Clone, PartialEq)]
pub(super) struct Node {
    uri: AMQPUri,
    tls: Option<Tls>,
}

impl Node {
    pub fn all(connection: &Connection) -> Result<Vec<Self>> {
        if connection.urls.is_empty() {
            return Err(Fault::fatal("it has no `url`"));
        }
        connection
            .urls
            .iter()
            .map(|url| Self::new(url, connection))
            .collect()
    }

    fn new(url: &Secret, connection: &Connection) -> Result<Self> {
        let expose = |secret: &Secret| {
            secret
                .expose()
                .map_err(|e| Fault::passing(format!("cannot read a secret: {e}")))
        };
        // The parser's own message may quote the URL.
        let mut uri: AMQPUri = expose(url)?.parse().map_err(|_| {
            Fault::fatal("its `url` is not of the form amqp[s]://user:password@host:port/vhost")
        })?;
        if let Some(username) = &connection.username {
            uri.authority.userinfo.username = expose(username)?;
        }
        if let Some(password) = &connection.password {
            uri.authority.userinfo.password = expose(password)?;
        }
        if uri.vhost.is_empty() {
            uri.vhost.push('/');
        }
        uri.query.heartbeat = uri
            .query
            .heartbeat
            .filter(|&s| s > 0)
            .or(Some(HEARTBEAT_SECONDS));
        let implied = (uri.scheme == AMQPScheme::AMQPS).then(Tls::default);
        Ok(Self {
            uri,
            tls: connection.tls.clone().or(implied),
        })
    }

    fn host(&self) -> &str {
        self.uri.authority.host.trim_matches(['[', ']'])
    }

    pub async fn connect(&self, feed: &str) -> Result<Arc<Link>> {
        let (host, port, vhost) = (self.host(), self.uri.authority.port, &self.uri.vhost);
        within(CONNECT, self.dial(feed))
            .await
            .map(Arc::new)
            .map_err(|fault| {
                fault.during(format!(
                    "cannot connect to {host}:{port}, virtual host `{vhost}`"
                ))
            })
    }

    async fn dial(&self, feed: &str) -> Result<Link> {
        let config = self
            .tls
            .as_ref()
            .map(Tls::client_config)
            .transpose()
            .map_err(Fault::fatal)?;
        let tls = config.map(|config| (RustlsConnector::from(config), self.host().to_owned()));
        let found = tokio::net::lookup_host((self.host(), self.uri.authority.port)).await;
        let addresses: Vec<SocketAddr> = found.map_err(Fault::passing)?.collect();
        let socket = Socket(Arc::default());
        let (handle, upgrade) = (Arc::clone(&socket.0), tls.clone());
        let connection = lapin::Connection::connector(
            self.uri.clone(),
            lapin::runtime::default_runtime()?,
            async move |_, runtime| {
                let stream = AsyncTcpStream::connect(&runtime, addresses.clone()).await?;
                if let AsyncTcpStream::Plain(plain) = &stream {
                    _ = handle.set(plain.get_ref().as_fd().try_clone_to_owned()?.into());
                }
                match &upgrade {
                    Some((connector, host)) => Ok(stream.into_rustls(connector, host).await?),
                    None => Ok(stream),
                }
            },
            ConnectionProperties::default().with_connection_name(format!("feedmill {feed}").into()),
        )
        .await?;
        Ok(Link {
            wire: Arc::new(Wire { connection, socket }),
            tls,
        })
    }
}

/// A second handle on the socket. lapin waits for ever to close a connection
/// that is silent or blocked, while the broker keeps its deliveries and locks.
struct Socket(Arc<OnceLock<TcpStream>>);

impl Socket {
    fn sever(&self) {
        if let Some(socket) = self.0.get() {
            _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.sever();
    }
}

struct Wire {
    connection: lapin::Connection,
    socket: Socket,
}

impl Wire {
    async fn close(&self) {
        _ = tokio::time::timeout(GOODBYE, self.connection.close(200, "OK".into())).await;
        self.socket.sever();
    }
}

/// An open connection. It closes when it and all its channels are dropped.
pub(super) struct Link {
    wire: Arc<Wire>,
    tls: Option<(RustlsConnector, String)>,
}

impl Link {
    pub fn is_alive(&self) -> bool {
        self.wire.connection.status().connected()
    }

    /// Whether a memory or disk alarm has stopped the broker from reading.
    pub fn is_blocked(&self) -> bool {
        self.wire.connection.status().blocked()
    }

    /// The most bytes in one frame, which must hold all of a message's headers.
    pub fn frame_max(&self) -> usize {
        self.wire.connection.configuration().frame_max() as usize
    }

    pub async fn close(&self) {
        self.wire.close().await;
    }

    pub async fn channel(self: &Arc<Self>) -> Result<Channel> {
        let inner = self.wire.connection.create_channel().await?;
        Ok(Channel {
            inner,
            link: Arc::clone(self),
        })
    }

    /// A channel on which the broker confirms each publish.
    pub async fn confirming(self: &Arc<Self>) -> Result<Channel> {
        let channel = self.channel().await?;
        channel
            .confirm_select(ConfirmSelectOptions::default())
            .await?;
        Ok(channel)
    }

    /// Looks at a queue on a channel of its own, since a refusal closes the channel.
    pub async fn inspect(self: &Arc<Self>, queue: &ShortString) -> Result<lapin::Queue> {
        let channel = self.channel().await?;
        let found = channel.inspect(queue).await?;
        channel.finish().await?;
        Ok(found)
    }

    /// Whether quorum queues here have a delivery limit by default, as from RabbitMQ 4.
    /// lapin keeps the server's greeting to itself, so this asks for another.
    pub async fn limits_deliveries(&self) -> Result<bool> {
        let socket = self.wire.socket.0.get().ok_or_else(Fault::closed)?;
        let address = socket.peer_addr().map_err(|e| Fault::transport(&e))?;
        let tls = self.tls.clone();
        let greeting = tokio::task::spawn_blocking(move || {
            let socket = TcpStream::connect_timeout(&address, CONNECT)?;
            socket.set_read_timeout(Some(CONNECT))?;
            match tls {
                Some((connector, host)) => greet(
                    connector
                        .connect(&host, socket)
                        .map_err(|_| io::ErrorKind::ConnectionAborted)?,
                ),
                None => greet(socket),
            }
        });
        let greeting = greeting
            .await
            .map_err(Fault::passing)?
            .map_err(|e| Fault::transport(&e))?;
        Ok(major_version(&greeting).is_some_and(|major| major >= 4))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let wire = Arc::clone(&self.wire);
            runtime.spawn(async move { wire.close().await });
        }
    }
}

/// Sends the protocol header, and returns the payload of `connection.start`.
fn greet(mut socket: impl Read + Write) -> io::Result<Vec<u8>> {
    socket.write_all(b"AMQP\0\0\x09\x01")?;
    socket.flush()?;
    let mut header = [0; 7];
    socket.read_exact(&mut header)?;
    // A greeting is under a kilobyte, so the low half of its length is all of it.
    let mut payload = vec![0; usize::from(u16::from_be_bytes([header[5], header[6]]))];
    socket.read_exact(&mut payload)?;
    Ok(payload)
}

fn major_version(greeting: &[u8]) -> Option<u32> {
    // The class, the method and the protocol's version come before the server's properties.
    let (_, properties) = lapin::types::parsing::parse_field_table(greeting.get(6..)?).ok()?;
    let version = properties
        .inner()
        .get("version")?
        .as_long_string()?
        .to_string();
    version.split('.').next()?.parse().ok()
}

/// A channel that keeps its connection open.
#[derive(Clone)]
pub(super) struct Channel {
    inner: lapin::Channel,
    pub link: Arc<Link>,
}

impl Channel {
    pub fn is_open(&self) -> bool {
        self.status().connected()
    }

    pub async fn inspect(&self, queue: &ShortString) -> Result<lapin::Queue> {
        let passive = QueueDeclareOptions {
            passive: true,
            ..QueueDeclareOptions::default()
        };
        Ok(self
            .queue_declare(queue.clone(), passive, FieldTable::default())
            .await?)
    }

    /// Sets the prefetch of the consumers that start after this.
    pub async fn prefetch(&self, units: u16) -> Result<()> {
        Ok(self.basic_qos(units, BasicQosOptions::default()).await?)
    }

    pub async fn finish(&self) -> Result<()> {
        Ok(self.close(200, "OK".into()).await?)
    }
}

impl Deref for Channel {
    type Target = lapin::Channel;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}
