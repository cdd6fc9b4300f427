//! Works out how to connect. Secrets and certificates are read for each connection, so that they can be rotated.

use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{self, Host, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::options::PostgresOptions;
use super::tls;
use super::url::{SslMode, Url};
use crate::secret::Secret;
use crate::store::error::StoreError;
use crate::tls::Tls;

/// For each host, so that a call has time to try several.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Keeps a firewall from forgetting an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub struct Login {
    pub address: String,
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Login {
    /// It may block on files.
    pub fn read(options: &PostgresOptions) -> Result<Self, StoreError> {
        let url = Url::parse(&expose(&options.url, "url")?)
            .map_err(|why| StoreError::fatal(format!("`url`: {why}")))?;
        let address = url.address();
        let mut config = url.config;
        if let Some(password) = &options.password {
            config.password(expose(password, "password")?);
        }
        if config.get_application_name().is_none() {
            config.application_name("feedmill");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        config.keepalives_idle(config.get_keepalives_idle().min(KEEPALIVE));
        // A standby lags, and could tell a job that nothing is parked.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);

        let is_socket = |host: &Host| matches!(host, Host::Unix(_));
        let mode = match (url.ssl_mode, &options.tls) {
            (Some(SslMode::Disable), Some(_)) => {
                let why = "`tls` is set, but `url` has sslmode=disable; remove one of them";
                return Err(StoreError::fatal(why));
            }
            // PostgreSQL offers no TLS on a socket, and libpq ignores the mode there.
            _ if config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(is_socket) => {
                SslMode::Disable
            }
            (Some(mode), _) => mode,
            (None, Some(_)) => SslMode::VerifyFull,
            (None, None) => SslMode::Prefer,
        };
        config.ssl_mode(match mode {
            SslMode::Disable => config::SslMode::Disable,
            SslMode::Prefer => config::SslMode::Prefer,
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => config::SslMode::Require,
        });
        let set = options.tls.clone().unwrap_or_default();
        let files = Tls {
            ca: set.ca.or(url.files.ca),
            cert: set.cert.or(url.files.cert),
            key: set.key.or(url.files.key),
        };
        Ok(Self {
            address,
            config,
            tls: tls::connector(mode, &files).map_err(StoreError::fatal)?,
        })
    }
}

fn expose(secret: &Secret, name: &str) -> Result<String, StoreError> {
    let unreadable = |error| StoreError::retry(format!("cannot read `{name}`: {error}"));
    secret.expose().map_err(unreadable)
}
