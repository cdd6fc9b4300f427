//! The values of a TOML document, each with its place, and what was found wrong with them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use toml::de::DeValue;

use crate::config::error::{KeyPlaces, Problem};
use crate::config::source::Source;
use crate::config::template::{Env, Template};

/// Says where a key belongs, given the key and the dotted table in which it is unknown.
type Locate = fn(&str, &str) -> Option<String>;

/// One reading of a config.
pub struct Document<'a> {
    source: &'a Source,
    /// What relative paths start from.
    folder: &'a Path,
    env: Env<'a>,
    locate: Locate,
    findings: RefCell<Findings>,
    /// The variables that went into the secrets and URLs of the feeds and the store.
    hidden_env: RefCell<BTreeSet<String>>,
}

#[derive(Default)]
pub struct Findings {
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    pub places: KeyPlaces,
}

impl<'a> Document<'a> {
    pub fn new(source: &'a Source, folder: &'a Path, env: Env<'a>, locate: Locate) -> Self {
        Self {
            source,
            folder,
            env,
            locate,
            findings: RefCell::default(),
            hidden_env: RefCell::default(),
        }
    }

    pub fn root(&'a self, raw: &'a DeValue<'a>) -> Value<'a> {
        Value {
            document: self,
            raw,
            name: "",
            key: String::new(),
            offset: 0,
        }
    }

    pub fn findings(&self) -> Findings {
        self.findings.take()
    }
}

/// One value, and where it stands.
#[derive(Clone)]
pub struct Value<'a> {
    document: &'a Document<'a>,
    raw: &'a DeValue<'a>,
    /// The last word of `key`.
    name: &'a str,
    key: String,
    offset: usize,
}

impl<'a> Value<'a> {
    pub fn raw(&self) -> &'a DeValue<'a> {
        self.raw
    }

    /// The key under which it stands in its table.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The config's folder.
    pub fn folder(&self) -> &'a Path {
        self.document.folder
    }

    fn problem(&self, message: impl Display) -> Problem {
        Problem {
            place: Some(self.document.source.place(self.offset)),
            key: self.key.clone(),
            message: message.to_string(),
        }
    }

    pub fn error(&self, message: impl Display) {
        let mut findings = self.document.findings.borrow_mut();
        findings.problems.push(self.problem(message));
    }

    pub fn warn(&self, message: impl Display) {
        let mut findings = self.document.findings.borrow_mut();
        findings.warnings.push(self.problem(message));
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

    /// A table's values, in file order.
    pub fn entries(&self) -> Option<Vec<Self>> {
        let Some(table) = self.raw.as_table() else {
            return self.expected("a table");
        };
        let (document, dot) = (self.document, if self.key.is_empty() { "" } else { "." });
        let places = &mut document.findings.borrow_mut().places;
        let mut entries = Vec::new();
        for (name, raw) in table {
            let (offset, name, raw) = (name.span().start, &**name.get_ref(), raw.get_ref());
            let key = format!("{}{dot}{}", self.key, name.escape_debug());
            places.insert(key.clone(), document.source.place(offset));
            entries.push(Self {
                document,
                raw,
                name,
                key,
                offset,
            });
        }
        entries.sort_by_key(|value| value.offset);
        Some(entries)
    }

    pub(super) fn items(&self) -> Option<Vec<Self>> {
        let Some(items) = self.raw.as_array() else {
            return self.expected("a list");
        };
        let items = items.iter().enumerate().map(|(index, item)| Self {
            raw: item.get_ref(),
            key: format!("{}[{index}]", self.key),
            offset: item.span().start,
            ..*self
        });
        Some(items.collect())
    }

    /// Says where a key belongs that is unknown in this table.
    pub(super) fn locate(&self, key: &str) -> Option<String> {
        (self.document.locate)(key, &self.key)
    }

    /// A string as it is written, with no substitution.
    pub fn verbatim(&self) -> Option<String> {
        match self.raw.as_str() {
            Some(text) if text.contains('\0') => self.refuse("it must not hold a NUL"),
            Some(text) => Some(text.to_owned()),
            None => self.expected("a string"),
        }
    }

    pub(super) fn template(&self) -> Option<Template> {
        Template::parse(&self.verbatim()?, self.document.env, self.folder())
            .map_err(|problems| problems.iter().for_each(|it| self.error(it)))
            .ok()
    }

    pub fn render(&self, template: &Template) -> Option<String> {
        template.render().map_err(|e| self.error(e)).ok()
    }

    /// A string after substitution. It may be empty.
    pub fn string(&self) -> Option<String> {
        self.render(&self.template()?)
    }

    /// A string that `parse` accepts. The error for any other says that it is not `what`,
    /// and quotes it as the file has it, since a substituted value may be a secret.
    pub fn parsed<T>(&self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let Some(written) = self.raw.as_str() else {
            return self.expected(what);
        };
        parse(&self.string()?).or_else(|| self.refuse(format!("{written:?} is not {what}")))
    }

    /// Keeps the template's variables out of the handlers' environments.
    pub fn hide(&self, template: &Template) {
        let mut hidden = self.document.hidden_env.borrow_mut();
        hidden.extend(template.variables.iter().cloned());
    }

    /// The variables that have been hidden so far.
    pub fn hidden_env(&self) -> Vec<String> {
        self.document.hidden_env.borrow().iter().cloned().collect()
    }
}
