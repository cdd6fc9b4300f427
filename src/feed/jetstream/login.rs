//! One server's address and credentials as they are now, and the client's options for them.

use std::io;
use std::path::PathBuf;

use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions};
use percent_encoding::percent_decode_str;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use url::Url;

use super::fault::{DEADLINE, Fault, Result};
use super::options::JetStreamOptions;
use crate::secret::{check_one_url, has_misplaced_at};
use crate::{Secret, Tls};

/// It has no `Debug`, since it holds secrets.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Login {
    /// The URL without its credentials, which async-nats would log.
    pub address: String,
    user: Option<(String, String)>,
    token: Option<String>,
    creds: Option<PathBuf>,
    tls: Option<Tls>,
}

impl Login {
    /// One for each URL, with every secret read afresh.
    pub async fn all(options: &JetStreamOptions) -> Result<Vec<Self>> {
        if options.connection.urls.is_empty() {
            return Err(Fault::fatal("it has no URL"));
        }
        let options = options.clone();
        read_files(move || {
            let urls = options.connection.urls.iter();
            urls.map(|url| Self::new(url, &options)).collect()
        })
        .await
    }

    fn new(url: &Secret, options: &JetStreamOptions) -> Result<Self> {
        let unusable =
            || Fault::fatal("its URL is not of the form nats://HOST:PORT or tls://HOST:PORT");
        let text = expose(url)?;
        check_one_url(&text).map_err(Fault::fatal)?;
        // Errors show the host and port, which would then be part of the login.
        if has_misplaced_at(&text) {
            return Err(Fault::fatal(
                "its URL has an `@` after the host; percent-encode each `/`, `?` and `#` in the login",
            ));
        }
        let url = Url::parse(&text).map_err(|_| unusable())?;
        let (scheme @ ("nats" | "tls"), Some(host)) = (url.scheme(), url.host_str()) else {
            return Err(unusable());
        };
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let read = |secret: &Option<Secret>| secret.as_ref().map(expose).transpose();
        let connection = &options.connection;
        let named = Some(url.username()).filter(|name| !name.is_empty());
        let password = read(&connection.password)?.or(url.password().map(decode));
        let mut token = read(&options.token)?;
        let user = match (read(&connection.username)?, named.map(decode), password) {
            // By NATS's convention, a name alone in a URL is a token.
            (None, Some(alone), None) => {
                token.get_or_insert(alone);
                None
            }
            (set, named, password) => set.or(named).zip(Some(password.unwrap_or_default())),
        };
        let tls = connection.tls.clone();
        Ok(Self {
            address: format!("{scheme}://{host}:{}", url.port().unwrap_or(4222)),
            user,
            token,
            creds: options.creds.clone(),
            tls: tls.or((scheme == "tls").then(Tls::default)),
        })
    }

    pub async fn options(&self) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new();
        if let Some((user, password)) = self.user.clone() {
            options = options.user_and_password(user, password);
        }
        if let Some(token) = self.token.clone() {
            options = options.token(token);
        }
        if let Some(path) = &self.creds {
            let path = path.clone();
            options = read_files(move || {
                let creds = std::fs::read_to_string(&path);
                creds
                    .and_then(|it| options.credentials(&it))
                    .map_err(|error| {
                        Fault::fatal(format!("cannot use {} as `creds`: {error}", path.display()))
                    })
            })
            .await?;
        }
        match self.tls.clone() {
            Some(tls) => read_files(move || secure(options.require_tls(true), &tls)).await,
            None => Ok(options),
        }
    }

    pub fn refused(&self, error: &ConnectError) -> Fault {
        let source = std::error::Error::source(error).and_then(|e| e.downcast_ref::<io::Error>());
        // rustls reports a verdict on a certificate as invalid data, unlike a broken link.
        let is_verdict = source.map(|error| error.kind() == io::ErrorKind::InvalidData);
        let fault = match error.kind() {
            ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
                Fault::fatal("the server refused the login; check the feed's credentials")
            }
            ConnectErrorKind::Tls if is_verdict != Some(false) => Fault::fatal(error),
            ConnectErrorKind::Io if is_verdict == Some(true) => Fault::fatal(error),
            ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => Fault::fatal(error),
            _ => Fault::passing(error),
        };
        fault.during(format!("cannot connect to {}", self.address))
    }
}

/// Reads on another thread, since a slow file must not hold up the renewal of leases.
async fn read_files<T: Send + 'static>(
    read: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let Ok(done) = timeout(DEADLINE, spawn_blocking(read)).await else {
        return Err(Fault::passing(format!(
            "its secrets or certificates could not be read within {DEADLINE:?}"
        )));
    };
    done.map_err(Fault::passing)?
}

fn secure(mut options: ConnectOptions, tls: &Tls) -> Result<ConnectOptions> {
    let config = tls.client_config().map_err(Fault::fatal)?;
    // Given a whole config, async-nats still fails where the system's roots cannot be read.
    let lacks_roots = || !rustls_native_certs::load_native_certs().errors.is_empty();
    let Some(ca) = tls.ca.clone().filter(|_| lacks_roots()) else {
        return Ok(options.tls_client_config(config));
    };
    if let Some((cert, key)) = tls.cert.clone().zip(tls.key.clone()) {
        options = options.add_client_certificate(cert, key);
    }
    Ok(options.add_root_certificates(ca))
}

/// A secret's file may be missing for a moment while it is replaced.
fn expose(secret: &Secret) -> Result<String> {
    secret.expose().map_err(Fault::passing)
}
