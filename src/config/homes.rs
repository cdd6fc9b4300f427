//! Which tables take a key, for the error about one that stands in the wrong table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde_json::Value;

/// Each key of the schema, with the dotted names of its tables.
type Homes = BTreeMap<String, BTreeSet<String>>;

/// A clause that says where `key` is valid, since it is not in this dotted `table`.
pub(super) fn describe(key: &str, table: &str) -> Option<String> {
    static HOMES: LazyLock<Homes> = LazyLock::new(|| {
        let mut homes = Homes::new();
        collect(&super::schema(), "", &mut homes);
        homes
    });
    let homes = HOMES.get(key)?;
    // The user's own name for a feed or a pipeline is the second word of its table's.
    let mut words: Vec<_> = table.split('.').collect();
    if let Some(name) = words.get_mut(1) {
        *name = "NAME";
    }
    if homes.contains(&format!("in [{}]", words.join("."))) {
        return Some(format!("`{key}` belongs to another `kind`"));
    }
    let tables = homes.iter().map(String::as_str);
    Some(format!(
        "`{key}` belongs {}",
        Vec::from_iter(tables).join(" or ")
    ))
}

fn collect(shape: &Value, table: &str, homes: &mut Homes) {
    for choice in shape["anyOf"].as_array().into_iter().flatten() {
        collect(choice, table, homes);
    }
    if shape["additionalProperties"].is_object() {
        collect(
            &shape["additionalProperties"],
            &format!("{table}.NAME"),
            homes,
        );
    }
    let home = match table.strip_prefix('.') {
        None => "above the first table".to_owned(),
        Some(table) => format!("in [{table}]"),
    };
    for (key, inner) in shape["properties"].as_object().into_iter().flatten() {
        homes.entry(key.clone()).or_default().insert(home.clone());
        collect(inner, &format!("{table}.{key}"), homes);
    }
}
