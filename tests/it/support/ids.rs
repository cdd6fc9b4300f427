//! Ids that a test can spell out, although each new local log puts a random mark in them.

/// `text` with the mark of each id left out, so that `orders@k3f9x2:41` becomes `orders:41`.
pub fn unmarked(text: &str) -> String {
    let mut parts = text.split('@');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_at_checked(6) {
            Some((mark, rest))
                if rest.starts_with(':') && mark.bytes().all(|it| it.is_ascii_alphanumeric()) =>
            {
                plain += rest;
            }
            _ => plain.extend(["@", part]),
        }
    }
    plain
}
