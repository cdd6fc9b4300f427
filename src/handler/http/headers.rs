//! The headers that a `raw` request takes from its unit.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::unit::{self, Unit};

/// Servers commonly refuse a request with 8 KiB of headers.
const VALUE_LIMIT: usize = 2048;

/// The most that `pass_headers` adds to one request. Hardly any server takes more.
const PASSED_BYTES: usize = 32 << 10;
const PASSED_COUNT: usize = 100;

/// The headers of a unit that every `raw` request carries.
const ALWAYS: [&str; 12] = [
    "content-type",
    "traceparent",
    "tracestate",
    "baggage",
    "b3",
    "x-b3-traceid",
    "x-b3-spanid",
    "x-b3-parentspanid",
    "x-b3-sampled",
    "x-b3-flags",
    "uber-trace-id",
    "x-amzn-trace-id",
];

/// AMQP producers also put `utf-8` or `binary` in `content-encoding`, which a server would refuse.
const CODINGS: [&str; 6] = ["gzip", "x-gzip", "deflate", "br", "zstd", "compress"];

/// These frame or route a request, so no unit may set them.
const NEVER: [&str; 12] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "keep-alive",
    "upgrade",
    "te",
    "trailer",
    "expect",
    "proxy-*",
    "feedmill-attempt",
    "feedmill-batch",
];

/// These say who asks for what, or change the response's form, so a `*` does not stand for them.
const ONLY_BY_NAME: [&str; 12] = [
    "authorization",
    "cookie",
    "idempotency-key",
    "content-encoding",
    "accept-encoding",
    "forwarded",
    "x-forwarded-*",
    "x-real-ip",
    "x-http-method*",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// With `%` escaped too, different ids stay different.
const ESCAPED_IN_ID: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// Says why this cannot be an entry of `pass_headers`, if it cannot.
pub(crate) fn check_header_pattern(pattern: &str) -> Result<(), &'static str> {
    let start = pattern.strip_suffix('*').unwrap_or(pattern);
    if pattern != "*" && (start.contains('*') || HeaderName::try_from(start).is_err()) {
        return Err(
            r#"it must be a header's name, or the start of one and then `*`, as in "ce-*""#,
        );
    }
    match is_among(&NEVER, pattern) {
        true => Err("feedmill sets this header itself, and never takes it from a unit"),
        false => Ok(()),
    }
}

/// Adds the headers of a `raw` request. A value that cannot be a header is left out,
/// unless `patterns` asks for it: then the unit cannot be sent, and the error says why.
pub(super) fn describe(
    unit: &Unit,
    patterns: &[String],
    headers: &mut HeaderMap,
) -> Result<(), String> {
    let fit = |text: &str| {
        let value = HeaderValue::from_str(text).ok();
        value.filter(|value| value.len() <= VALUE_LIMIT)
    };
    let bytes = HeaderValue::from_static("application/octet-stream");
    headers.insert(header::CONTENT_TYPE, bytes);
    headers.insert("feedmill-attempt", unit.attempt.into());
    let id = unit.id.as_ref().map(ToString::to_string);
    if let Some(key) = id.and_then(|id| fit(&utf8_percent_encode(&id, ESCAPED_IN_ID).to_string())) {
        headers.insert("idempotency-key", key);
    }
    let (mut passed, mut passed_bytes) = (HeaderMap::new(), 0);
    for (name, value) in unit.headers.iter() {
        if let Some(known) = always_sent(name, value) {
            if let Some(value) = value.as_str().and_then(fit) {
                headers.insert(known, value);
            }
        } else if is_passed(name, patterns) {
            let (name, value) = convert(name, value)?;
            passed_bytes += name.as_str().len() + value.len();
            if passed_bytes > PASSED_BYTES || passed.len() == PASSED_COUNT {
                return Err(format!(
                    "`pass_headers` matches more than {PASSED_COUNT} headers or {} KiB of them",
                    PASSED_BYTES >> 10
                ));
            }
            passed.append(name, value);
        }
    }
    headers.extend(passed);
    Ok(())
}

fn always_sent(name: &str, value: &unit::HeaderValue) -> Option<&'static str> {
    let is_coded = |text: &str| text.split(',').all(|it| is_among(&CODINGS, it.trim()));
    if name.eq_ignore_ascii_case("content-encoding") && value.as_str().is_some_and(is_coded) {
        return Some("content-encoding");
    }
    ALWAYS.into_iter().find(|it| it.eq_ignore_ascii_case(name))
}

fn is_passed(name: &str, patterns: &[String]) -> bool {
    let asks = |pattern: &String| {
        matches(pattern, name) && !(pattern.ends_with('*') && is_among(&ONLY_BY_NAME, name))
    };
    patterns.iter().any(asks) && !is_among(&NEVER, name)
}

fn convert(name: &str, value: &unit::HeaderValue) -> Result<(HeaderName, HeaderValue), String> {
    let name = HeaderName::try_from(name)
        .map_err(|_| "`pass_headers` matches a header whose name HTTP does not allow")?;
    let value = match value {
        unit::HeaderValue::Bytes(bytes) => HeaderValue::from_bytes(bytes),
        other => HeaderValue::from_str(&other.to_text()),
    };
    let value = value.map_err(|_| {
        format!("the header `{:.64}` holds a line break or a control character, which HTTP does not allow", name.as_str())
    })?;
    Ok((name, value))
}

fn is_among(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => (name.get(..start.len())).is_some_and(|it| it.eq_ignore_ascii_case(start)),
        None => name.eq_ignore_ascii_case(pattern),
    }
}
