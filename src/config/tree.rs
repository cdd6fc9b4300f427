//! Walks the TOML, and notes each problem with its place instead of stopping at it.
//! A reader that gives `None` has already said why.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use toml::de::DeValue;

use super::error::{Problem, nearest, suggest};
use super::homes;
use super::source::Source;
use super::template::Env;

/// What a walk needs, and what it has found.
pub(super) struct Walk<'a> {
    pub source: &'a Source,
    /// What relative paths start from.
    pub folder: &'a Path,
    pub env: Env<'a>,
    pub found: RefCell<Found>,
}

#[derive(Default)]
pub(super) struct Found {
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// Where each dotted key stands, for the checks that come after the walk.
    pub offsets: BTreeMap<String, usize>,
    /// The variables that went into feeds' secrets and URLs.
    pub hidden_env: BTreeSet<String>,
}

/// One value, and where it stands.
#[derive(Clone)]
pub(super) struct Value<'a> {
    pub walk: &'a Walk<'a>,
    pub raw: &'a DeValue<'a>,
    key: String,
    offset: usize,
}

impl<'a> Value<'a> {
    pub fn root(walk: &'a Walk<'a>, raw: &'a DeValue<'a>) -> Self {
        Self {
            walk,
            raw,
            key: String::new(),
            offset: 0,
        }
    }

    fn problem(&self, message: impl Display) -> Problem {
        Problem {
            place: Some(self.walk.source.place(self.offset)),
            key: self.key.clone(),
            message: message.to_string(),
        }
    }

    pub fn error(&self, message: impl Display) {
        self.walk
            .found
            .borrow_mut()
            .problems
            .push(self.problem(message));
    }

    pub fn warn(&self, message: impl Display) {
        self.walk
            .found
            .borrow_mut()
            .warnings
            .push(self.problem(message));
    }

    pub fn refuse<T>(&self, message: impl Display) -> Option<T> {
        self.error(message);
        None
    }

    /// Refuses a value of the wrong type, without showing it.
    pub fn expected<T>(&self, what: &str) -> Option<T> {
        let found = match self.raw {
            DeValue::String(_) => "a string",
            DeValue::Integer(_) => "an integer",
            DeValue::Float(_) => "a fraction",
            DeValue::Boolean(_) => "a boolean",
            DeValue::Datetime(_) => "a date",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.refuse(format!("expected {what}, found {found}"))
    }

    /// A table whose keys are the user's own, in file order.
    pub fn entries(&self) -> Option<Vec<(&'a str, Value<'a>)>> {
        let Some(table) = self.raw.as_table() else {
            return self.expected("a table");
        };
        let dot = if self.key.is_empty() { "" } else { "." };
        let mut entries = Vec::new();
        for (name, raw) in table {
            let (offset, name) = (name.span().start, &**name.get_ref());
            let key = format!("{}{dot}{}", self.key, name.escape_debug());
            self.walk
                .found
                .borrow_mut()
                .offsets
                .insert(key.clone(), offset);
            entries.push((
                name,
                Self {
                    walk: self.walk,
                    raw: raw.get_ref(),
                    key,
                    offset,
                },
            ));
        }
        entries.sort_by_key(|(_, value)| value.offset);
        Some(entries)
    }

    /// Reads a table of known keys. Any that `read` does not ask for is an error.
    pub fn table<T>(&self, read: impl FnOnce(&mut Table<'a>) -> Option<T>) -> Option<T> {
        let mut table = Table {
            value: self.clone(),
            entries: self.entries()?,
            known: Vec::new(),
            missing: Vec::new(),
        };
        let result = read(&mut table);
        table.finish();
        result
    }

    /// Reads every item of a list that must not be empty.
    pub fn list<T>(&self, read: impl Fn(&Value<'a>) -> Option<T>) -> Option<Vec<T>> {
        let Some(items) = self.raw.as_array() else {
            return self.expected("a list");
        };
        if items.is_empty() {
            return self.refuse("the list must not be empty");
        }
        let mut results = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let (key, offset) = (format!("{}[{index}]", self.key), item.span().start);
            results.push(read(&Self {
                walk: self.walk,
                raw: item.get_ref(),
                key,
                offset,
            }));
        }
        results.into_iter().collect()
    }

    pub fn one_or_list<T>(&self, read: impl Fn(&Value<'a>) -> Option<T>) -> Option<Vec<T>> {
        if self.raw.is_array() {
            self.list(read)
        } else {
            Some(vec![read(self)?])
        }
    }
}

/// A table that remembers which keys were asked for.
pub(super) struct Table<'a> {
    pub value: Value<'a>,
    entries: Vec<(&'a str, Value<'a>)>,
    known: Vec<&'static str>,
    missing: Vec<(&'static str, String)>,
}

impl<'a> Table<'a> {
    pub fn get(&mut self, key: &'static str) -> Option<Value<'a>> {
        if !self.known.contains(&key) {
            self.known.push(key);
        }
        let entry = self.entries.iter().find(|(name, _)| *name == key);
        entry.map(|(_, value)| value.clone())
    }

    pub fn optional<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&Value<'a>) -> Option<T>,
    ) -> Option<T> {
        read(&self.get(key)?)
    }

    pub fn required<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&Value<'a>) -> Option<T>,
    ) -> Option<T> {
        if self.get(key).is_none() {
            self.lacks(key, "");
        }
        self.optional(key, read)
    }

    /// Replaces a default if the key is there.
    pub fn set<T>(
        &mut self,
        key: &'static str,
        slot: &mut T,
        read: impl FnOnce(&Value<'a>) -> Option<T>,
    ) {
        if let Some(value) = self.optional(key, read) {
            *slot = value;
        }
    }

    /// Reads an inner table, if it is there.
    pub fn section(&mut self, key: &'static str, read: impl FnOnce(&mut Table<'a>)) {
        self.optional(key, |value| {
            value.table(|table| {
                read(table);
                Some(())
            })
        });
    }

    /// Reports a missing key, unless it turns out to be there misspelt.
    pub fn lacks(&mut self, key: &'static str, advice: &str) {
        self.missing
            .push((key, format!("the key `{key}` is missing{advice}")));
    }

    /// Reads `kind`. Without one, nothing can be said about the other keys.
    pub fn kind<T: Copy>(&mut self, kinds: &[(&str, T)]) -> Option<T> {
        if self.get("kind").is_none() {
            let names: Vec<_> = kinds.iter().map(|(name, _)| *name).collect();
            self.lacks(
                "kind",
                &format!("; it is one of {}", super::error::list(&names)),
            );
        }
        let kind = self.optional("kind", |value| value.choice(kinds));
        if kind.is_none() {
            self.entries
                .retain(|(name, _)| matches!(nearest(name, &["kind"]), Some((_, true))));
        }
        kind
    }

    /// Refuses a key that is valid elsewhere, with a better reason than "unknown".
    pub fn forbid(&mut self, key: &str, why: &str) {
        if let Some(index) = self.entries.iter().position(|(name, _)| *name == key) {
            self.entries.remove(index).1.error(why);
        }
    }

    /// Reads the one key that the table must have, out of several.
    pub fn one_of(&mut self, keys: &[&'static str]) -> Option<(&'static str, Value<'a>)> {
        let mut given: Vec<_> = keys
            .iter()
            .filter_map(|key| Some((*key, self.get(key)?)))
            .collect();
        if given.len() > 1 || self.entries.is_empty() {
            let keys = super::error::list(keys);
            return self
                .value
                .refuse(format!("the table must have exactly one of {keys}"));
        }
        given.pop()
    }

    fn finish(mut self) {
        for (name, value) in &self.entries {
            if self.known.contains(name) {
                continue;
            }
            let near = nearest(name, &self.known);
            if let Some((meant, true)) = near {
                self.missing.retain(|(key, _)| *key != meant);
            }
            let advice = match (near, homes::describe(name, &self.value.key)) {
                (Some((best, false)), Some(home)) => {
                    format!("{home}, and the nearest here is `{best}`")
                }
                _ => suggest(name, &self.known),
            };
            value.error(format!("unknown key; {advice}"));
        }
        for (_, message) in self.missing {
            self.value.error(message);
        }
    }
}
