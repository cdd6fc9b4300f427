//! Text that must stay out of logs, and that may change while we run,
//! and the checks that keep a mistyped URL from showing it.

use std::fmt;
use std::io;
use std::sync::Arc;

/// A password, a token, or a URL that may hold one. It never prints.
#[derive(Clone)]
pub struct Secret(Arc<dyn Fn() -> io::Result<String> + Send + Sync>);

impl Secret {
    /// A secret that is fetched again for each connection, so that it can be
    /// rotated. An error from `fetch` is logged, and must not hold the secret.
    pub fn rotating(fetch: impl Fn() -> io::Result<String> + Send + Sync + 'static) -> Self {
        Self(Arc::new(fetch))
    }

    /// The current value.
    pub(crate) fn expose(&self) -> io::Result<String> {
        (self.0)()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self::rotating(move || Ok(text.clone()))
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Refuses several URLs or hosts in one string. A parser would take all after the first for a
/// path or a virtual host, passwords included. The error quotes nothing.
pub(crate) fn check_one_url(url: &str) -> Result<(), &'static str> {
    let is_separator = |c: char| matches!(c, ',' | ';') || c.is_whitespace();
    let Some((scheme, mut rest)) = url.trim().split_once("://") else {
        return Ok(());
    };
    let is_web = scheme.to_ascii_lowercase().starts_with("http");
    if is_web {
        // A web address may well have others in its query.
        rest = rest.split('?').next().unwrap_or(rest);
    }
    let has_second_url = rest.match_indices("://").any(|(at, _)| {
        let before = rest[..at].trim_end_matches(|c: char| c.is_ascii_alphabetic());
        before.ends_with(is_separator)
    });
    let (authority, _) = split_authority(rest);
    let hosts = authority.rsplit('@').next().unwrap_or(authority);
    match (has_second_url || hosts.contains([',', ';']), is_web) {
        (false, _) => Ok(()),
        (true, true) => Err("this holds several URLs, and only one is allowed"),
        (true, false) => Err(
            r#"this holds several URLs or hosts; write them as a list: url = ["first", "second"]"#,
        ),
    }
}

/// Whether an `@` follows the host. If a password has an unescaped `/`, `?` or `#`, its parts
/// are taken for the host, the port and the path, so no part of such a URL may be shown.
#[cfg(any(
    feature = "amqp",
    feature = "jetstream",
    feature = "postgres",
    feature = "sqs",
    test
))]
pub(crate) fn has_misplaced_at(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    split_authority(rest).1.contains('@')
}

/// Splits what follows `://` after the port.
fn split_authority(rest: &str) -> (&str, &str) {
    rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_urls_and_hosts_are_refused() {
        for url in [
            "amqp://u:p@a/%2f;amqp://u:p@b/%2f",
            "amqp://a,amqps://u:p@b",
            "amqp://a/?heartbeat=5, amqp://u:p@b",
            "nats://a:4222 nats://b:4222",
            "nats://token@a,b",
            "amqp://u:p@a:5672;b:5672/",
            "https://a/hook;https://u:p@b/hook",
        ] {
            assert!(check_one_url(url).is_err(), "{url}");
        }
    }

    #[test]
    fn a_separator_within_one_url_is_allowed() {
        for url in [
            "amqp://u:p,q;r@a/one,two",
            "https://a/hook?to=x,https://b",
            "https://a/fetch/https://b",
        ] {
            assert_eq!(check_one_url(url), Ok(()), "{url}");
        }
    }

    #[test]
    fn a_password_that_ends_the_authority_early_is_noticed() {
        assert!(has_misplaced_at("amqp://user:12/34@host"));
        assert!(has_misplaced_at("nats://user:p@ss?word@host"));
        assert!(!has_misplaced_at("amqp://user:p@ss@host/%2f"));
    }
}
