//! What a value may look like: how to read it, and its JSON Schema.

use std::rc::Rc;

use serde_json::{Value as Json, json};

use super::value::Value;

type Read<'s, T> = dyn Fn(&Value<'_>) -> Option<T> + 's;

/// Reads a `T`. The schema is made only when it is asked for.
pub struct Shape<'s, T> {
    schema: Rc<dyn Fn() -> Json + 's>,
    read: Rc<Read<'s, T>>,
}

impl<'s, T: 's> Shape<'s, T> {
    pub fn new(
        schema: impl Fn() -> Json + 's,
        read: impl Fn(&Value<'_>) -> Option<T> + 's,
    ) -> Self {
        Self {
            schema: Rc::new(schema),
            read: Rc::new(read),
        }
    }

    pub fn schema(&self) -> Json {
        (self.schema)()
    }

    pub fn read(&self, value: &Value<'_>) -> Option<T> {
        (self.read)(value)
    }

    /// Keeps the schema, and leaves the reading to a function that is given this shape.
    pub fn read_with<U>(self, read: impl Fn(&Value<'_>, &Self) -> Option<U> + 's) -> Shape<'s, U> {
        Shape {
            schema: Rc::clone(&self.schema),
            read: Rc::new(move |value| read(value, &self)),
        }
    }

    /// Checks or converts what was read.
    pub fn then<U>(self, check: impl Fn(&Value<'_>, T) -> Option<U> + 's) -> Shape<'s, U> {
        self.read_with(move |value, shape| check(value, shape.read(value)?))
    }

    pub fn map<U>(self, convert: impl Fn(T) -> U + 's) -> Shape<'s, U> {
        self.then(move |_, read| Some(convert(read)))
    }

    /// Warns when the key is written at all.
    pub fn warn_if(self, condition: bool, warning: &'s str) -> Self {
        self.read_with(move |value, shape| {
            if condition {
                value.warn(warning);
            }
            shape.read(value)
        })
    }

    /// Refuses a value whose type is not among those that `fits` accepts, as not being `what`.
    pub fn expecting(self, what: &'s str, fits: fn(&toml::de::DeValue<'_>) -> bool) -> Self {
        self.read_with(move |value, shape| match fits(value.raw()) {
            true => shape.read(value),
            false => value.expected(what),
        })
    }

    /// This shape, or `table` where a table is written.
    pub fn or_table(self, table: Self) -> Self {
        let (this, other) = (Rc::clone(&self.schema), Rc::clone(&table.schema));
        Self::new(
            move || json!({ "anyOf": [this(), other()] }),
            move |value| {
                if value.raw().is_table() {
                    &table
                } else {
                    &self
                }
                .read(value)
            },
        )
    }

    /// A list of these, which may be empty. Every item is read, even after an error.
    pub fn any_list(self) -> Shape<'s, Vec<T>> {
        let item = Rc::clone(&self.schema);
        Shape::new(
            move || json!({ "type": "array", "items": item() }),
            move |value| {
                let items = value.items()?;
                let results: Vec<_> = items.iter().map(|item| self.read(item)).collect();
                results.into_iter().collect()
            },
        )
    }

    /// A list of at least one of these.
    pub fn list(self) -> Shape<'s, Vec<T>> {
        let item = Rc::clone(&self.schema);
        let list = self.any_list();
        Shape::new(
            move || json!({ "type": "array", "items": item(), "minItems": 1 }),
            move |value| {
                let items = Some(list.read(value)?).filter(|items| !items.is_empty());
                items.or_else(|| value.refuse("the list must not be empty"))
            },
        )
    }

    pub fn one_or_list(self) -> Shape<'s, Vec<T>> {
        let (item, one) = (Rc::clone(&self.schema), Rc::clone(&self.read));
        let list = self.list();
        let items = Rc::clone(&list.schema);
        Shape::new(
            move || json!({ "anyOf": [item(), items()] }),
            move |value| match value.raw().is_array() {
                true => list.read(value),
                false => Some(vec![one(value)?]),
            },
        )
    }

    /// A table of these under the user's own names, in file order. Those in error are left out.
    pub fn by_name(self) -> Shape<'s, Vec<(String, T)>> {
        let entry = Rc::clone(&self.schema);
        Shape::new(
            move || json!({ "type": "object", "additionalProperties": entry() }),
            move |table| {
                let read = |value: &Value<'_>| Some((value.name().to_owned(), self.read(value)?));
                Some(table.entries()?.iter().filter_map(read).collect())
            },
        )
    }
}

/// Substitution works only in strings, so one that uses it may stand for any value.
pub(super) fn or_substituted(schema: Json) -> Json {
    json!({ "anyOf": [schema, { "type": "string", "pattern": r"\$\{" }] })
}
