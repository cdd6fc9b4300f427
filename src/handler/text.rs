//! Makes text from a handler fit for a log line or a dead letter's reason.

/// A reason travels in a header of the dead letter, where brokers are short of room.
pub(super) const REASON_LIMIT: usize = 1024;

/// One line of about `limit` bytes at most, with control characters escaped.
pub(super) fn printable(text: &[u8], limit: usize) -> String {
    let text = text.trim_ascii_end();
    let mut shown = String::new();
    // The slack keeps the cut from tearing a character that is still shown.
    for c in String::from_utf8_lossy(&text[..text.len().min(limit + 4)]).chars() {
        if shown.len() >= limit {
            shown.push('…');
            break;
        }
        match c {
            '\t' => shown.push(' '),
            c if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') => {
                shown.extend(c.escape_default())
            }
            c => shown.push(c),
        }
    }
    shown
}

/// A handler's words as a reason.
pub(super) fn reason(text: &str) -> String {
    printable(text.as_bytes(), REASON_LIMIT)
}

/// Says what serde found wrong, without the input that its own messages quote.
pub(super) fn json_fault(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let place = format!(" at line {} column {}", error.line(), error.column());
    let cause = message.strip_suffix(&place).unwrap_or(&message);
    let is = |kind: &&str| cause.starts_with(kind);
    if !error.is_data() || ["missing field `", "duplicate field `"].iter().any(is) {
        return message;
    }
    let kinds = [
        "invalid type",
        "invalid value",
        "invalid length",
        "unknown variant",
        "unknown field",
    ];
    // What follows the last "expected" comes from the type, unless the type expects nothing.
    let expected = cause
        .rsplit_once(", expected ")
        .filter(|(_, rest)| !rest.contains(", there are no "));
    match (kinds.into_iter().find(is), expected) {
        (Some(kind), Some((_, expected))) => format!("{kind}, expected {expected}{place}"),
        (kind, _) => format!("{}{place}", kind.unwrap_or("invalid value")),
    }
}
