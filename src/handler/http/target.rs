//! The path and query of a request. A unit's values are percent-encoded, and cannot climb the path.

use http::Uri;
use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode, utf8_percent_encode,
};
use url::{Position, Url};

use crate::handler::placeholder::{Pattern, Piece};

/// The most that the `http` crate takes.
const LIMIT: usize = (64 << 10) - 2;

const ESCAPED_IN_VALUE: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

const ESCAPED_IN_TEXT: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'}');

pub(super) enum Target {
    Fixed(Uri),
    Filled(Pattern),
}

impl Target {
    pub fn fixed(url: &Url) -> Result<Self, &'static str> {
        let path = url[Position::BeforePath..Position::AfterQuery].parse();
        Ok(Self::Fixed(
            path.map_err(|_| "the path of `url` is not valid")?,
        ))
    }

    /// Takes the URL as it is written, since parsing it would encode its braces.
    pub fn template(url: &str) -> Result<Self, &'static str> {
        let (_, rest) = url.trim().split_once("://").unwrap_or_default();
        let (host, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (path, fragment) = rest.split_once('#').unwrap_or((rest, ""));
        if host.contains('{') || fragment.contains('{') || host.is_empty() {
            return Err("a placeholder may stand only in the path or the query of `url`");
        }
        let slash = if path.starts_with('/') { "" } else { "/" };
        Ok(Self::Filled(Pattern::parse(&format!("{slash}{path}"))))
    }

    pub fn has_placeholders(&self) -> bool {
        matches!(self, Self::Filled(pattern) if pattern.first_placeholder().is_some())
    }

    /// The target for this body, or why it can have none.
    pub fn uri(&self, body: &[u8]) -> Result<Uri, String> {
        let pattern = match self {
            Self::Fixed(uri) => return Ok(uri.clone()),
            Self::Filled(pattern) => pattern,
        };
        let (mut uri, mut in_path) = (String::new(), Vec::new());
        for piece in pattern.pieces() {
            match piece {
                Piece::Text(text) => uri.extend(utf8_percent_encode(text, ESCAPED_IN_TEXT)),
                Piece::Value(placeholder) => {
                    in_path.extend((!uri.contains('?')).then_some((uri.len(), placeholder)));
                    let value = placeholder.value(body)?;
                    let value = &value[..value.len().min(LIMIT)];
                    uri.extend(percent_encode(value, ESCAPED_IN_VALUE));
                }
            }
        }
        if uri.len() > LIMIT {
            return Err("the unit's values make a URL of 64 KiB or more".into());
        }
        if let Some((_, placeholder)) = in_path.iter().find(|(at, _)| leaves_place(&uri, *at)) {
            return Err(format!(
                "the value of `{placeholder}` is empty or `.`, or holds `..`, so the URL would name another path"
            ));
        }
        (uri.parse()).map_err(|_| "the unit's values make a URL that is not valid".into())
    }
}

/// Whether the path's segment at this byte names its own folder, or one above.
fn leaves_place(uri: &str, at: usize) -> bool {
    let start = uri[..at].rfind('/').map_or(0, |slash| slash + 1);
    let end = uri[at..].find(['/', '?']).map_or(uri.len(), |end| at + end);
    // Some servers decode `%2F` and `%5C` before they resolve dots, and some ignore what follows `;`.
    let segment = percent_decode_str(&uri[start..end]).decode_utf8_lossy();
    let parts = || (segment.split(['/', '\\'])).map(|it| it.split(';').next().unwrap_or(it));
    parts().any(|part| part == "..") || parts().all(|part| matches!(part, "" | "."))
}
