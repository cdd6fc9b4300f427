//! Finds the placeholders in a piece of text.

use super::value::Placeholder;

/// Text in which placeholders have been found.
pub(in crate::handler) struct Pattern(Vec<Piece>);

pub(in crate::handler) enum Piece {
    Text(String),
    Value(Placeholder),
}

impl Pattern {
    /// Any text is a pattern: braces that hold no placeholder stay as they are.
    /// People close `{{` with `}` or with `}}`, so it takes the reading in which the braces balance.
    pub fn parse(text: &str) -> Self {
        match scan(text, false) {
            (pieces, true) => Self(pieces),
            (_, false) => Self(scan(text, true).0),
        }
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn first_placeholder(&self) -> Option<&Placeholder> {
        self.0.iter().find_map(|piece| match piece {
            Piece::Value(placeholder) => Some(placeholder),
            Piece::Text(_) => None,
        })
    }
}

/// The pieces, and whether every `}` closed something.
fn scan(mut rest: &str, closes_in_pairs: bool) -> (Vec<Piece>, bool) {
    let (mut pieces, mut text) = (Vec::new(), String::new());
    // For each open brace, whether it was written twice.
    let (mut open, mut is_balanced) = (Vec::new(), true);
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        if next == '{' {
            if let Some((placeholder, after)) = placeholder(&text, rest) {
                pieces.extend((!text.is_empty()).then(|| Piece::Text(std::mem::take(&mut text))));
                pieces.push(Piece::Value(placeholder));
                rest = after;
                continue;
            }
            open.push(rest.starts_with('{'));
            rest = rest.strip_prefix('{').unwrap_or(rest);
        } else if next == '}' {
            match open.pop() {
                Some(true) if closes_in_pairs => rest = rest.strip_prefix('}').unwrap_or(rest),
                Some(_) => {}
                None => is_balanced = false,
            }
        }
        text.push(next);
    }
    pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
    (pieces, is_balanced)
}

/// The placeholder that begins at the brace between these two, and the text after it.
fn placeholder<'a>(before: &str, after: &'a str) -> Option<(Placeholder, &'a str)> {
    let (name, rest) = after.split_once('}')?;
    let placeholder = Placeholder::named(name)?;
    // A shell's `${HOME}` and curl's `%{http_code}`.
    let is_foreign = placeholder.is_field() && before.ends_with(['$', '%']);
    (!is_foreign).then_some((placeholder, rest))
}
