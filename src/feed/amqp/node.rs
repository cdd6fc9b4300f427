//! One node of a cluster: its address and login, and how to connect to it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use lapin::ConnectionProperties;
use lapin::tcp::RustlsConnector;
use lapin::uri::{AMQPScheme, AMQPUri};

use super::alarm::Alarm;
use super::fault::{Cause, Fault, Result, within};
use super::link::Link;
use super::wire::Wire;
use crate::feed::Connection;
use crate::secret::{check_one_url, has_misplaced_at};
use crate::{Secret, Tls};

/// lapin gives a silent link up after two and a half of these, and the broker after three.
const HEARTBEAT_SECONDS: u16 = 10;
const CONNECT: Duration = Duration::from_secs(10);

/// A node's address and login, with the secrets as they are now.
#[derive(Clone, PartialEq)]
pub(super) struct Node {
    uri: AMQPUri,
    tls: Option<Tls>,
    /// The host and the virtual host may be parts of a badly escaped password.
    is_hidden: bool,
}

impl Node {
    /// The cluster's nodes, with every secret read afresh.
    pub async fn all(connection: &Connection) -> Result<Vec<Self>> {
        if connection.urls.is_empty() {
            return Err(Fault::fatal("it has no `url`"));
        }
        let connection = connection.clone();
        let read = move || {
            connection
                .urls
                .iter()
                .map(|url| Self::new(url, &connection))
                .collect()
        };
        read_files(read).await
    }

    fn new(url: &Secret, connection: &Connection) -> Result<Self> {
        let expose = |secret: &Secret| {
            secret
                .expose()
                .map_err(|e| Fault::passing(format!("cannot read a secret: {e}")))
        };
        let url = expose(url)?;
        check_one_url(&url).map_err(Fault::fatal)?;
        // The parser's own message may quote the URL.
        let mut uri: AMQPUri = url.parse().map_err(|_| {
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
            is_hidden: has_misplaced_at(&url),
        })
    }

    pub fn uri(&self) -> &AMQPUri {
        &self.uri
    }

    pub fn is_hidden(&self) -> bool {
        self.is_hidden
    }

    pub fn host(&self) -> &str {
        self.uri.authority.host.trim_matches(['[', ']'])
    }

    /// The same node, with heartbeats at most this many seconds apart.
    pub fn with_heartbeat(mut self, seconds: u16) -> Self {
        self.uri.query.heartbeat = self.uri.query.heartbeat.min(Some(seconds));
        self
    }

    pub async fn connect(&self, feed: &str, alarm: &Arc<Alarm>) -> Result<Arc<Link>> {
        let (host, port, vhost) = (self.host(), self.uri.authority.port, &self.uri.vhost);
        match within(CONNECT, self.open(feed)).await {
            Ok(wire) => Ok(Link::new(wire, alarm)),
            // The broker's own answer may quote the virtual host, so it is left out too.
            Err(fault) if self.is_hidden => Err(Fault::new(
                fault.cause,
                "cannot connect, and its `url` has an `@` after the host; write `/`, `?` and `#` \
                 in a password as %2F, %3F and %23, and `@` in a virtual host as %40",
            )),
            Err(fault) => Err(fault.during(format!(
                "cannot connect to {host}:{port}, virtual host `{vhost}`"
            ))),
        }
    }

    /// `None` if the connection is not to use TLS.
    pub async fn tls_config(&self) -> Result<Option<rustls::ClientConfig>> {
        let Some(tls) = self.tls.clone() else {
            return Ok(None);
        };
        read_files(move || tls.client_config().map(Some).map_err(Fault::fatal)).await
    }

    async fn open(&self, feed: &str) -> Result<Wire> {
        let tls = self.tls_config().await?;
        let found = tokio::net::lookup_host((self.host(), self.uri.authority.port)).await;
        let addresses: Vec<SocketAddr> = found.map_err(Fault::passing)?.collect();
        let name = lapin::types::LongString::from(format!("feedmill {feed}"));
        let properties = ConnectionProperties::default().with_connection_name(name);
        let tls = tls.map(|config| (RustlsConnector::from(config), self.host().to_owned()));
        let opened = Wire::open(self.uri.clone(), addresses, tls, properties).await;
        opened.map_err(|error| match Fault::from(error) {
            // A load balancer may answer in another protocol while the broker is down.
            fault if fault.cause == Cause::Unreadable => Fault::passing(fault.message),
            fault => fault,
        })
    }
}

/// A slow file must not hold up the runtime's thread, which also renews leases.
async fn read_files<T: Send + 'static>(
    read: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::time::timeout(CONNECT, tokio::task::spawn_blocking(read)).await;
    let late = |_| Fault::passing("reading a secret or TLS file takes too long");
    done.map_err(late)?.map_err(Fault::passing)?
}
