//! What can go wrong with PostgreSQL, and what the caller should do about it.

use std::error::Error as _;
use std::io;

use tokio_postgres::error::DbError;

use crate::store::error::StoreError;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Postgres(#[from] tokio_postgres::Error),
    #[error(transparent)]
    Explained(#[from] StoreError),
}

impl Failure {
    /// `server` names it, as the subject of a sentence.
    pub fn explain(self, server: &str) -> StoreError {
        match self {
            Self::Postgres(error) => match error.as_db_error() {
                Some(refusal) => explain_refusal(refusal, server),
                None => explain_link(&error, server),
            },
            Self::Explained(error) => error,
        }
    }
}

/// Only the message is shown, since the detail may quote a row.
fn explain_refusal(error: &DbError, server: &str) -> StoreError {
    let message = error.message();
    let retry = |what, cure| StoreError::retry(format!("{server} {what}: {message}{cure}"));
    let fatal = |what, cure| StoreError::fatal(format!("{server} {what}: {message}; {cure}"));
    match error.code().code() {
        "28000" | "28P01" => fatal(
            "refused the login",
            "check the user, the password, `sslmode` and the server's pg_hba.conf",
        ),
        "3D000" => fatal("lacks the database", "create it, or correct `url`"),
        "3F000" => fatal("has no schema for the tables", "set `schema`"),
        "42501" => fatal(
            "refused a permission",
            "the user needs CREATE on the schema at first use, and then USAGE on it and \
             SELECT, INSERT, UPDATE and DELETE on its feedmill_ tables",
        ),
        "22023" | "42601" | "42704" | "42939" => fatal(
            "refused a setting",
            "check `schema`, and `options` in `url`",
        ),
        "53100" => retry("is full", "; free some space on its disk"),
        "53300" => retry(
            "is busy",
            "; raise its max_connections, or run fewer workers",
        ),
        "55P03" => retry(
            "is busy",
            "; another session keeps this pipeline's records locked",
        ),
        "57014" => retry("is too slow", ""),
        "57P01" | "57P02" | "57P03" => retry("is down", ""),
        "25006" => retry("is read-only", "; is it a standby, or is its disk full?"),
        "26000" | "42P05" => retry(
            "mixed up two sessions",
            "; a pooler in front of it must be in session mode",
        ),
        _ => retry("failed a call", ""),
    }
}

/// The client library tells these apart only in words.
fn explain_link(error: &tokio_postgres::Error, server: &str) -> StoreError {
    let (what, source) = (error.to_string(), error.source());
    let cause = source.map_or_else(|| what.clone(), ToString::to_string);
    let io_kind = source.and_then(|it| it.downcast_ref().map(io::Error::kind));
    // rustls reports a verdict on a certificate as invalid data, unlike a broken link.
    let is_verdict = matches!(io_kind, None | Some(io::ErrorKind::InvalidData));
    if cause == "password missing" {
        StoreError::fatal(format!("{server} asks for a password; set `password`"))
    } else if is_verdict && (what.contains("TLS") || cause.contains("fatal alert")) {
        StoreError::fatal(format!(
            "TLS with {server} failed: {cause}; check `sslmode` and `tls`"
        ))
    } else if what.contains("authentication") || what.contains("configuration") {
        StoreError::fatal(format!("cannot log in to {server}: {cause}"))
    } else {
        StoreError::retry(format!("{server} is down or out of reach: {cause}"))
    }
}
