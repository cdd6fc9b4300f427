//! What each placeholder stands for.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde_json::value::RawValue;

use crate::unit::object;

/// Braces with one of these in them are JSON, a glob or a program, and no field's name.
const NOT_IN_A_NAME: &str = "{\"$:,;=|\\`*[]<>";

pub(in crate::handler) enum Placeholder {
    Body,
    WithoutExtension,
    FileName,
    Folder,
    Stem,
    Field(String),
}

impl Placeholder {
    /// Reads what stands between the braces.
    pub(super) fn named(name: &str) -> Option<Self> {
        let is_field = name.trim() == name
            && !name.split('.').any(str::is_empty)
            && !name.contains(|c: char| c.is_control() || NOT_IN_A_NAME.contains(c));
        match name {
            "" => Some(Self::Body),
            "." => Some(Self::WithoutExtension),
            "/" => Some(Self::FileName),
            "//" => Some(Self::Folder),
            "/." => Some(Self::Stem),
            _ => is_field.then(|| Self::Field(name.into())),
        }
    }

    pub(super) fn is_field(&self) -> bool {
        matches!(self, Self::Field(_))
    }

    /// Its value for this body, or a reason that quotes none of the body.
    pub fn value<'a>(&self, body: &'a [u8]) -> Result<Cow<'a, [u8]>, String> {
        Ok(Cow::Borrowed(match self {
            Self::Body => body,
            Self::WithoutExtension => without_extension(body),
            Self::FileName => file_name(body),
            Self::Folder => folder(body),
            Self::Stem => without_extension(file_name(body)),
            Self::Field(name) => {
                let value = field(body, name).map(Cow::Owned);
                return value.map_err(|why| format!("`{self}` has no value, since {why}"));
            }
        }))
    }
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Body => "",
            Self::WithoutExtension => ".",
            Self::FileName => "/",
            Self::Folder => "//",
            Self::Stem => "/.",
            Self::Field(name) => name,
        };
        write!(f, "{{{name}}}")
    }
}

fn file_name(path: &[u8]) -> &[u8] {
    memchr::memrchr(b'/', path).map_or(path, |slash| &path[slash + 1..])
}

fn without_extension(path: &[u8]) -> &[u8] {
    let dot = memchr::memrchr2(b'.', b'/', path).filter(|at| path[*at] == b'.');
    &path[..dot.unwrap_or(path.len())]
}

/// As `dirname` gives it.
fn folder(path: &[u8]) -> &[u8] {
    let without_slashes = |path: &[u8]| path.iter().rposition(|b| *b != b'/').map_or(0, |i| i + 1);
    let parent = memchr::memrchr(b'/', &path[..without_slashes(path)]).unwrap_or(0);
    match without_slashes(&path[..parent]) {
        0 if path.starts_with(b"/") => b"/",
        0 => b".",
        end => &path[..end],
    }
}

/// A string as its text, and any other value as compact JSON with its digits as written.
fn field(body: &[u8], mut path: &str) -> Result<Vec<u8>, &'static str> {
    const MISSING: &str = "the body has no such field";
    let mut json: &RawValue = serde_json::from_slice(body).map_err(|_| "the body is not JSON")?;
    while !path.is_empty() {
        let (first, rest) = path.split_once('.').unwrap_or((path, ""));
        let found = if json.get().starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(json.get()).map_err(|_| MISSING)?;
            let index = first.parse::<usize>().ok();
            index.and_then(|index| Some((*items.get(index)?, rest)))
        } else {
            let fields: HashMap<String, &RawValue> =
                serde_json::from_str(json.get()).map_err(|_| MISSING)?;
            // The name of a CSV column may hold a dot.
            let whole = fields.get(path).map(|value| (*value, ""));
            whole.or_else(|| Some((*fields.get(first)?, rest)))
        };
        (json, path) = found.ok_or(MISSING)?;
    }
    match json.get() {
        "null" => Err("the field is null"),
        json => object::text_or_compact(json).ok_or("the field holds half of a surrogate pair"),
    }
}
