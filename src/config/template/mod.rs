//! `${VAR}`, `${VAR:-default}` and `${file:PATH}` inside a string.
//! What is substituted is data: it is never scanned again.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::source::{decode, read_at_most};
use crate::Secret;

/// Enough for a default that names a file in a folder that a variable names.
const MAX_NESTING: usize = 8;
const MAX_FILE_BYTES: u64 = 1 << 20;
const USERINFO: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Looks up an environment variable.
pub(super) type Env<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// A string whose variables are resolved, and whose files are read each time
/// it is rendered. So two are equal even if a file's content has changed.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Template {
    parts: Vec<Part>,
    is_url: bool,
    /// The variables whose values are in the text.
    pub(super) variables: Vec<String>,
}

#[derive(Clone, PartialEq, Eq)]
enum Part {
    Literal(String),
    Value(String),
    File(PathBuf),
}

impl Template {
    /// Gives every problem in the string. None of them quotes it.
    pub(super) fn parse(text: &str, env: Env<'_>, folder: &Path) -> Result<Self, Vec<String>> {
        let mut parser = Parser {
            rest: text,
            env,
            folder,
            problems: Vec::new(),
        };
        let parsed = parser.sequence(0, true);
        match parsed {
            Ok(template) if parser.problems.is_empty() => Ok(template),
            _ => Err(parser.problems.into_iter().chain(parsed.err()).collect()),
        }
    }

    /// Percent-encodes whatever is substituted into the URL's login.
    pub(super) fn into_url(mut self) -> Self {
        self.is_url = true;
        self
    }

    pub(super) fn render(&self) -> io::Result<String> {
        let mut text = String::new();
        for (index, part) in self.parts.iter().enumerate() {
            let value = match part {
                Part::Literal(literal) => {
                    text.push_str(literal);
                    continue;
                }
                Part::Value(value) => value,
                Part::File(path) => &read(path)?,
            };
            if self.is_url && in_userinfo(&text, &self.parts[index + 1..]) {
                text.extend(utf8_percent_encode(value, USERINFO));
            } else {
                text.push_str(value);
            }
        }
        Ok(text)
    }

    pub(super) fn secret(&self) -> Secret {
        let template = self.clone();
        Secret::rotating(move || template.render())
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Template(..)")
    }
}

/// Whether this spot is after `://` and before an `@` that the config itself wrote.
fn in_userinfo(before: &str, after: &[Part]) -> bool {
    const ENDS: [char; 4] = ['@', '/', '?', '#'];
    let next_end = after.iter().find_map(|part| match part {
        Part::Literal(text) => text.chars().find(|c| ENDS.contains(c)),
        _ => None,
    });
    let authority = before.split_once("://").map(|(_, rest)| rest);
    authority.is_some_and(|text| !text.contains(['/', '?', '#'])) && next_end == Some('@')
}

/// A file's text, less the line break that editors and `echo` put at its end.
fn read(path: &Path) -> io::Result<String> {
    let unreadable =
        |why: &dyn fmt::Display| io::Error::other(format!("cannot read {}: {why}", path.display()));
    let bytes = read_at_most(path, MAX_FILE_BYTES).map_err(|e| unreadable(&e))?;
    let (text, true) = decode(&bytes) else {
        return Err(unreadable(&"it is not UTF-8 text"));
    };
    let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n'));
    Ok(line.unwrap_or(&text).to_owned())
}

struct Parser<'a> {
    rest: &'a str,
    env: Env<'a>,
    folder: &'a Path,
    /// Those after which parsing can go on.
    problems: Vec<String>,
}

impl Parser<'_> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    /// Reads to the end, or when nested through the closing brace. A default
    /// that is not `needed` is parsed, but nothing in it is looked up.
    fn sequence(&mut self, depth: usize, needed: bool) -> Result<Template, String> {
        if depth > MAX_NESTING {
            return Err(format!("substitutions nest more than {MAX_NESTING} deep"));
        }
        let mut template = Template::default();
        let mut literal = String::new();
        let part = if depth == 0 {
            Part::Literal
        } else {
            Part::Value
        };
        loop {
            if self.eat("$${") {
                literal.push_str("${");
            } else if self.eat("${") {
                template.parts.push(part(std::mem::take(&mut literal)));
                self.substitution(&mut template, depth + 1, needed)?;
            } else if depth > 0 && self.eat("}") {
                break;
            } else if let Some(next) = self.rest.chars().next() {
                literal.push(next);
                self.rest = &self.rest[next.len_utf8()..];
            } else if depth > 0 {
                return Err("a `${` is never closed; write `$${` for a literal one".to_owned());
            } else {
                break;
            }
        }
        template.parts.push(part(literal));
        Ok(template)
    }

    fn substitution(
        &mut self,
        into: &mut Template,
        depth: usize,
        needed: bool,
    ) -> Result<(), String> {
        if self.eat("file:") {
            let path = self
                .sequence(depth, needed)?
                .render()
                .map_err(|e| e.to_string())?;
            if needed {
                if path.is_empty() && self.problems.is_empty() {
                    self.problems.push("`${file:}` needs a path".to_owned());
                }
                into.parts.push(Part::File(self.folder.join(path)));
            }
            return Ok(());
        }
        let length = self
            .rest
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (name, rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
        self.rest = rest;
        let has_default = self.eat(":-");
        if name.is_empty() || !(has_default || self.eat("}")) {
            return Err(
                "a `${` must begin `${VAR}`, `${VAR:-default}` or `${file:PATH}`; \
                        write `$${` for a literal one"
                    .to_owned(),
            );
        }
        // As in a shell, the default stands in for an empty value too.
        let value = (self.env)(name).filter(|value| !(has_default && value.is_empty()));
        if has_default {
            let default = self.sequence(depth, needed && value.is_none())?;
            if value.is_none() {
                into.parts.extend(default.parts);
                into.variables.extend(default.variables);
                return Ok(());
            }
        }
        match value.map(OsString::into_string) {
            _ if !needed => {}
            Some(Ok(value)) => {
                into.parts.push(Part::Value(value));
                into.variables.push(name.to_owned());
            }
            Some(Err(_)) => self
                .problems
                .push(format!("the variable `{name}` is not UTF-8")),
            None => self
                .problems
                .push(format!("the variable `{name}` is not set")),
        }
        Ok(())
    }
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
