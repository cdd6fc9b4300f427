//! Tables of declared keys. Any other key in one is an error.

use std::path::Path;
use std::rc::Rc;

use serde_json::{Value as Json, json};
use toml::de::{DeTable, DeValue};

use super::scalars::words;
use super::shape::{Shape, or_substituted};
use super::value::{Document, Value};
use crate::config::error::{list, nearest, suggest};
use crate::config::source::Source;

/// A table whose keys `read` declares.
pub fn table<'s, T: 's>(read: impl Fn(&mut Table<'_>) -> Option<T> + 's) -> Shape<'s, T> {
    let read = Rc::new(read);
    let declare = Rc::clone(&read);
    Shape::new(
        move || Table::describe(|table| drop(declare(table))),
        move |value| Table::read(value, &*read)?,
    )
}

/// A table whose `kind` decides which other keys it has. `read` is given what the kind stands for.
pub fn by_kind<'s, K: Copy, T: 's>(
    kinds: &'s [(&'static str, K)],
    read: impl Fn(&mut Table<'_>, K) -> T + Copy + 's,
) -> Shape<'s, T> {
    let describe = move |&(name, kind): &(&'static str, K)| {
        Table::describe(|table| {
            let schema = move || or_substituted(json!({ "const": name }));
            let key = table.key("kind", "Decides which other keys there are.");
            key.required(Shape::new(schema, |_| Some(())));
            read(table, kind);
        })
    };
    Shape::new(
        move || json!({ "anyOf": Vec::from_iter(kinds.iter().map(describe)) }),
        move |value| {
            Table::read(value, |table| {
                table.kind(kinds).map(|kind| read(table, kind))
            })?
        },
    )
}

/// A table with exactly one of these keys, each given with its meaning and its shape.
pub fn one_of<'s, T: 's, const N: usize>(
    keys: [(&'static str, &'static str, Shape<'s, T>); N],
) -> Shape<'s, T> {
    let names = keys.each_ref().map(|(name, ..)| *name);
    let any = Rc::new(table(move |table| {
        let given = names.iter().filter(|name| table.get(name).is_some());
        if table.schema.is_none() && (given.count() > 1 || table.entries.is_empty()) {
            table.known.extend(names);
            let message = format!("the table must have exactly one of {}", list(&names));
            return table.value.refuse(message);
        }
        let read = keys
            .iter()
            .filter_map(|(name, meaning, shape)| table.key(name, meaning).read(shape));
        read.last()
    }));
    let described = Rc::clone(&any);
    let schema = move || {
        let mut schema = described.schema();
        (schema["minProperties"], schema["maxProperties"]) = (json!(1), json!(1));
        schema
    };
    Shape::new(schema, move |value| any.read(value))
}

/// A table that remembers which keys were declared.
pub struct Table<'a> {
    value: Value<'a>,
    entries: Vec<Value<'a>>,
    known: Vec<&'static str>,
    missing: Vec<(&'static str, String)>,
    /// Set on the empty table from which a schema is made.
    schema: Option<Json>,
}

impl<'a> Table<'a> {
    fn new(value: Value<'a>, entries: Vec<Value<'a>>, schema: Option<Json>) -> Self {
        Self {
            value,
            entries,
            known: Vec::new(),
            missing: Vec::new(),
            schema,
        }
    }

    fn read<T>(value: &Value<'a>, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let mut table = Self::new(value.clone(), value.entries()?, None);
        let result = read(&mut table);
        table.report_unknown_and_missing();
        Some(result)
    }

    /// The schema of the keys that `declare` declares.
    fn describe(declare: impl FnOnce(&mut Table<'_>)) -> Json {
        let (source, empty) = (Source::new(""), DeValue::Table(DeTable::new()));
        let document = Document::new(&source, Path::new(""), &|_| None, |_, _| None);
        let schema = json!({ "type": "object", "properties": {}, "required": [], "additionalProperties": false });
        let mut table = Table::new(document.root(&empty), Vec::new(), Some(schema));
        declare(&mut table);
        table.schema.unwrap_or_default()
    }

    /// The table itself, for an error about the whole of it.
    pub fn value(&self) -> &Value<'a> {
        &self.value
    }

    /// Declares a key. Editors show its `meaning`.
    pub fn key(&mut self, name: &'static str, meaning: &'static str) -> Key<'_, 'a> {
        self.known.push(name);
        Key {
            table: self,
            name,
            meaning,
        }
    }

    /// Looks at a key without declaring it.
    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        self.entries.iter().find(|it| it.name() == name).cloned()
    }

    /// Reports a missing key, unless it turns out to be there misspelt.
    pub fn lacks(&mut self, name: &'static str, advice: &str) {
        let message = format!("the key `{name}` is missing{advice}");
        self.missing.push((name, message));
    }

    /// Refuses a key that is valid elsewhere, with a better reason than "unknown".
    pub fn forbid(&mut self, name: &str, why: &str) {
        if let Some(index) = self.entries.iter().position(|it| it.name() == name) {
            self.entries.remove(index).error(why);
        }
    }

    /// Reads `kind`. Without one, nothing can be said about the other keys.
    fn kind<K: Copy>(&mut self, kinds: &[(&'static str, K)]) -> Option<K> {
        if self.get("kind").is_none() {
            let names: Vec<_> = kinds.iter().map(|(name, _)| *name).collect();
            self.lacks("kind", &format!("; it is one of {}", list(&names)));
        }
        let kind = self.key("kind", "").optional(words(kinds));
        if kind.is_none() {
            let is_kind = |it: &Value<'_>| matches!(nearest(it.name(), &["kind"]), Some((_, true)));
            self.entries.retain(is_kind);
        }
        kind
    }

    fn report_unknown_and_missing(mut self) {
        for value in &self.entries {
            let name = value.name();
            if self.known.contains(&name) {
                continue;
            }
            let near = nearest(name, &self.known);
            if let Some((meant, true)) = near {
                self.missing.retain(|(key, _)| *key != meant);
            }
            let advice = match (near, self.value.locate(name)) {
                (Some((best, false)), Some(location)) => {
                    format!("{location}, and the nearest here is `{best}`")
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

/// A key that is being declared.
#[must_use = "a key needs a shape"]
pub struct Key<'t, 'a> {
    table: &'t mut Table<'a>,
    name: &'static str,
    meaning: &'static str,
}

impl Key<'_, '_> {
    pub fn optional<'s, T: 's>(self, shape: Shape<'s, T>) -> Option<T> {
        self.read(&shape)
    }

    pub fn required<'s, T: 's>(self, shape: Shape<'s, T>) -> Option<T> {
        if let Some(Json::Array(required)) =
            self.table.schema.as_mut().map(|it| &mut it["required"])
        {
            required.push(json!(self.name));
        } else if self.table.get(self.name).is_none() {
            self.table.lacks(self.name, "");
        }
        self.read(&shape)
    }

    /// Replaces a default if the key is there.
    pub fn set<'s, T: 's>(self, slot: &mut T, shape: Shape<'s, T>) {
        if let Some(value) = self.read(&shape) {
            *slot = value;
        }
    }

    /// Reads an inner table, if it is there.
    pub fn section(mut self, read: impl FnOnce(&mut Table<'_>)) {
        if self.table.schema.is_some() {
            self.describe(|| Table::describe(read));
        } else if let Some(value) = self.table.get(self.name) {
            Table::read(&value, read);
        }
    }

    fn read<'s, T: 's>(mut self, shape: &Shape<'s, T>) -> Option<T> {
        self.describe(|| shape.schema());
        shape.read(&self.table.get(self.name)?)
    }

    fn describe(&mut self, schema: impl FnOnce() -> Json) {
        if let Some(table) = &mut self.table.schema {
            table["properties"][self.name] = schema();
            table["properties"][self.name]["description"] = json!(self.meaning);
        }
    }
}
