//! How to reach an AMQP or NATS server.

use crate::{Secret, Tls};

/// Where a broker is, and how to log in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Connection {
    /// The nodes of one cluster, tried in turn. A URL may hold a login.
    pub urls: Vec<Secret>,
    /// Overrides the user in the URLs.
    pub username: Option<Secret>,
    /// Overrides the password in the URLs.
    pub password: Option<Secret>,
    /// TLS files. An `amqps://` or `tls://` URL uses TLS without them too.
    pub tls: Option<Tls>,
}

impl Connection {
    /// A connection to one URL.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            urls: vec![url.into()],
            username: None,
            password: None,
            tls: None,
        }
    }
}
