//! Reads a PostgreSQL URL. No error quotes any of it, since any part of a mistyped one may be a password.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use crate::secret::has_misplaced_at;
use crate::tls::Tls;

const EXAMPLE: &str = "postgres://user:password@host:5432/database";

/// As in libpq.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// The client library knows neither the modes that verify nor the files, so those are kept apart.
pub struct Url {
    pub config: Config,
    pub ssl_mode: Option<SslMode>,
    pub files: Tls,
}

/// Says what is wrong with a URL, for the config.
pub(crate) fn check_url(url: &str) -> Result<(), String> {
    Url::parse(url).map(drop)
}

impl Url {
    pub fn parse(url: &str) -> Result<Self, String> {
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(format!("this is not a PostgreSQL URL, such as {EXAMPLE}"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        if base.matches("://").count() > 1 {
            return Err(
                "this holds several URLs; name several hosts in one, as postgres://a,b/database"
                    .into(),
            );
        }
        if has_misplaced_at(url) || url.matches('@').count() > 1 {
            return Err(
                "this has an `@` in an unexpected place; percent-encode each `@`, `/`, `?` and `#` \
                 in the user and the password, or set `password`"
                    .into(),
            );
        }
        let (mut ssl_mode, mut files, mut others) = (None, Tls::default(), Vec::new());
        for parameter in query.split('&').filter(|it| !it.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let value = percent_decode_str(value).decode_utf8_lossy();
            let path = Some(PathBuf::from(&*value));
            match name {
                "sslmode" => ssl_mode = Some(parse_ssl_mode(&value)?),
                "sslrootcert" if value == "system" => {
                    ssl_mode.get_or_insert(SslMode::VerifyFull);
                }
                "sslrootcert" => files.ca = path,
                "sslcert" => files.cert = path,
                "sslkey" => files.key = path,
                _ => others.push(parameter),
            }
        }
        let mut config: Config = base
            .parse()
            .map_err(|_| format!("the host or the port cannot be read; write it as {EXAMPLE}"))?;
        if !others.is_empty() {
            config = format!("{base}?{}", others.join("&"))
                .parse()
                .map_err(|_| "a parameter after the `?` is unknown, or has a wrong value")?;
        }
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(format!("this names no host; write it as {EXAMPLE}"));
        }
        Ok(Self {
            config,
            ssl_mode,
            files,
        })
    }

    /// The hosts and ports, which are safe to show.
    pub fn address(&self) -> String {
        let config = &self.config;
        let mut hosts: Vec<String> = (config.get_hosts().iter())
            .map(|host| match host {
                Host::Tcp(name) => name.clone(),
                Host::Unix(folder) => folder.display().to_string(),
            })
            .collect();
        if hosts.is_empty() {
            hosts.extend(config.get_hostaddrs().iter().map(ToString::to_string));
        }
        let ports = config.get_ports();
        let with_port = |(index, host): (usize, &String)| {
            let port = ports.get(index).or(ports.first()).unwrap_or(&5432);
            match host.contains(':') {
                true => format!("[{host}]:{port}"),
                false => format!("{host}:{port}"),
            }
        };
        let addresses: Vec<_> = hosts.iter().enumerate().map(with_port).collect();
        addresses.join(",")
    }
}

fn parse_ssl_mode(text: &str) -> Result<SslMode, &'static str> {
    match text {
        "disable" => Ok(SslMode::Disable),
        // `allow` differs only in which it tries first.
        "allow" | "prefer" => Ok(SslMode::Prefer),
        "require" => Ok(SslMode::Require),
        "verify-ca" => Ok(SslMode::VerifyCa),
        "verify-full" => Ok(SslMode::VerifyFull),
        _ => Err("`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_urls_are_read() {
        for (url, address) in [
            ("postgres://db/feedmill", "db:5432"),
            (
                "postgresql://u:p%40ss@a:1,b:2/d?connect_timeout=3",
                "a:1,b:2",
            ),
            ("postgres://u@[::1]:6432/d?sslmode=verify-ca", "[::1]:6432"),
            ("postgres:///d?host=/run/postgresql", "/run/postgresql:5432"),
        ] {
            assert_eq!(Url::parse(url).unwrap().address(), address);
        }
    }

    #[test]
    fn a_mistyped_url_is_refused_without_being_shown() {
        for url in [
            "host=db password=hunter2",
            "mysql://u:hunter2@db/d",
            "postgres://u:p@hunter2@db/d",
            "postgres://u:1/hunter2@db/d",
            "postgres://u:hunter2/d",
            "postgres://u:hunter2@/d",
            "postgres://db/d?password=a&hunter2=b",
            "postgres://db/d?sslmode=hunter2",
            "postgres://a/d,postgres://u:hunter2@b/d",
        ] {
            let error = check_url(url).expect_err(url);
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
