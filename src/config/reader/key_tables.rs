//! Which tables take a key, for the error about one that stands in the wrong table.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

/// Each key of a schema, with a phrase for each table that takes it.
#[derive(Default)]
pub struct KeyTables(BTreeMap<String, BTreeSet<String>>);

impl KeyTables {
    pub fn of(schema: &Json) -> Self {
        let mut tables = Self::default();
        tables.collect(schema, "");
        tables
    }

    /// A clause that says where `key` is valid, since it is not in this dotted `table`.
    pub fn locate(&self, key: &str, table: &str) -> Option<String> {
        let tables = self.0.get(key)?;
        // The user's own name for a feed or a pipeline is the second word of its table's.
        let mut words: Vec<_> = table.split('.').collect();
        if let Some(name) = words.get_mut(1) {
            *name = "NAME";
        }
        if tables.contains(&format!("in [{}]", words.join("."))) {
            return Some(format!("`{key}` belongs to another `kind`"));
        }
        let tables = Vec::from_iter(tables.iter().map(String::as_str));
        Some(format!("`{key}` belongs {}", tables.join(" or ")))
    }

    fn collect(&mut self, schema: &Json, table: &str) {
        for choice in schema["anyOf"].as_array().into_iter().flatten() {
            self.collect(choice, table);
        }
        if schema["additionalProperties"].is_object() {
            self.collect(&schema["additionalProperties"], &format!("{table}.NAME"));
        }
        let phrase = match table.strip_prefix('.') {
            None => "above the first table".to_owned(),
            Some(table) => format!("in [{table}]"),
        };
        for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
            self.0
                .entry(key.clone())
                .or_default()
                .insert(phrase.clone());
            self.collect(inner, &format!("{table}.{key}"));
        }
    }
}
