//! Turns what SQS and the SDK report into a remedy and one plain clause.

use std::error::Error;

use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::BatchResultErrorEntry;

use crate::feed::{FeedError, Remedy};

/// Parts of the codes that blame the caller, and yet pass with time.
const TRANSIENT: [&str; 9] = [
    "Throttl",
    "RequestLimitExceeded",
    "RequestTimeout",
    "PriorRequestNotComplete",
    "OverLimit",
    "ExpiredToken",
    "RequestExpired",
    "QueueDeletedRecently",
    "PurgeQueueInProgress",
];
/// Parts of the codes for a key that AWS does not accept.
const BAD_KEY: [&str; 5] = [
    "Signature",
    "InvalidClientTokenId",
    "UnrecognizedClient",
    "InvalidSecurity",
    "MissingAuthenticationToken",
];
/// Parts of the other codes with which STS and sign-in refuse to give credentials.
const LOGIN_REFUSED: [&str; 3] = ["AccessDenied", "RegionDisabled", "ValidationError"];

/// A failed call. Only the caller knows whether a missing queue is an error.
pub(super) enum CallError {
    NoQueue,
    Other(FeedError),
}

pub(super) fn is_missing_queue(error: &SdkError<impl ProvideErrorMetadata>) -> bool {
    mentions(
        error.code().unwrap_or_default(),
        &["NonExistentQueue", "QueueDoesNotExist"],
    )
}

/// Whether other credentials might succeed.
pub(super) fn is_about_credentials<E>(error: &SdkError<E>) -> bool
where
    E: ProvideErrorMetadata + Error + 'static,
{
    match error.code() {
        Some(code) => code.contains("ExpiredToken") || mentions(code, &BAD_KEY),
        None => causes(error)
            .iter()
            .any(|cause| cause.contains("credential")),
    }
}

/// The SDK exports no types for these, so they are known by their text.
fn causes(error: &dyn Error) -> Vec<String> {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.map(ToString::to_string).collect()
}

pub(super) fn of_call<E>(error: &SdkError<E>, has_answered: bool) -> (Remedy, String)
where
    E: ProvideErrorMetadata + Error + 'static,
{
    if let Some(response) = error.raw_response() {
        return of_answer(response.status().as_u16(), error.code(), error.message());
    }
    let causes = causes(error);
    let cause = first_line(
        causes
            .last()
            .map_or("the request timed out", String::as_str),
    );
    let any = |parts: &[&str]| causes.iter().any(|cause| mentions(cause, parts));
    if any(&["invalid peer certificate"]) {
        let cure = "install CA certificates, or name a file of them in SSL_CERT_FILE";
        (
            Remedy::GiveUp,
            format!("the server's certificate is not trusted ({cause}); {cure}"),
        )
    } else if let Some(code) = BAD_KEY.iter().find(|code| any(&[code])) {
        (Remedy::GiveUp, refused_key(code))
    } else if any(&LOGIN_REFUSED) && any(&["credential"]) {
        let cure = "check the role's trust policy and the profile, or log in again";
        (
            Remedy::GiveUp,
            format!("AWS refused to give credentials ({cause}); {cure}"),
        )
    } else if !has_answered
        && any(&[
            "no credentials found",
            "provider was not enabled",
            "not properly configured",
            "failed to read `",
            "UnauthorizedException",
        ])
    {
        let cure = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or `profile`, or log in, or give the machine a role";
        (
            Remedy::GiveUp,
            format!("there are no usable AWS credentials ({cause}); {cure}"),
        )
    } else if matches!(error, SdkError::ConstructionFailure(_))
        || any(&["failed to resolve endpoint"])
    {
        (Remedy::GiveUp, cause)
    } else {
        (Remedy::Retry, cause)
    }
}

fn of_answer(status: u16, code: Option<&str>, message: Option<&str>) -> (Remedy, String) {
    let refused = (400..500).contains(&status) && !matches!(status, 408 | 429);
    let remedy = if refused {
        Remedy::GiveUp
    } else {
        Remedy::Retry
    };
    match code {
        None => (
            remedy,
            format!("the answer, with HTTP status {status}, is cut off or is not SQS's"),
        ),
        Some(code) if mentions(code, &TRANSIENT) => (Remedy::Retry, describe(code, message)),
        Some(code) if mentions(code, &BAD_KEY) => (remedy, refused_key(code)),
        Some(code) => (remedy, describe(code, message)),
    }
}

/// Leaves out AWS's message, which quotes the signed request with its session token.
fn refused_key(code: &str) -> String {
    format!(
        "the credentials were refused ({}); check the key, the profile and this machine's clock",
        first_line(code)
    )
}

/// Classes one failed entry of a batch that SQS answered with 200.
pub(super) fn of_entry(entry: &BatchResultErrorEntry) -> (Remedy, String) {
    let remedy = if mentions(&entry.code, &TRANSIENT) {
        Remedy::Retry
    } else if mentions(&entry.code, &["AccessDenied", "KMS", "Kms"]) {
        Remedy::GiveUp
    } else if entry.sender_fault
        || mentions(
            &entry.code,
            &["ReceiptHandleIsInvalid", "MessageNotInflight"],
        )
    {
        Remedy::Skip
    } else {
        Remedy::Retry
    };
    (remedy, describe(&entry.code, entry.message()))
}

fn mentions(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

fn describe(code: &str, message: Option<&str>) -> String {
    first_line(&message.map_or_else(|| code.to_owned(), |message| format!("{code}: {message}")))
}

/// A server's text, cut down to what belongs in one log line.
fn first_line(text: &str) -> String {
    text.chars()
        .take_while(|c| !c.is_control())
        .take(800)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_that_cannot_pass_is_fatal() {
        for (status, code, remedy) in [
            (400, Some("AccessDeniedException"), Remedy::GiveUp),
            (403, Some("InvalidClientTokenId"), Remedy::GiveUp),
            (404, None, Remedy::GiveUp),
            (403, Some("RequestThrottled"), Remedy::Retry),
            (400, Some("KMS.ThrottlingException"), Remedy::Retry),
            (403, Some("ExpiredToken"), Remedy::Retry),
            (400, Some("RequestTimeout"), Remedy::Retry),
            (500, Some("InternalError"), Remedy::Retry),
            (429, None, Remedy::Retry),
            (200, None, Remedy::Retry),
        ] {
            assert_eq!(of_answer(status, code, None).0, remedy, "{status} {code:?}");
        }
    }

    #[test]
    fn a_refused_signature_does_not_quote_the_request() {
        let (_, why) = of_answer(403, Some("SignatureDoesNotMatch"), Some("token:hunter2"));
        assert!(why.contains("credentials were refused") && !why.contains("hunter2"));
    }
}
