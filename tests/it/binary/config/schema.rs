//! Checks that the printed schema has every key and word that the reader takes. The reader
//! lists what it takes when it meets something that is like nothing it knows.

use std::collections::BTreeSet;

use serde_json::Value;

use super::problems;
use crate::support::Project;

const STRANGE: &str = "zzzzzzzz";

/// A config with a hole in it, and the dotted key of the hole.
struct Spot {
    config: String,
    key: String,
}

impl Spot {
    /// `filling` holds the next hole.
    fn inside(&self, filling: &str, step: &str) -> Self {
        Self {
            config: self.config.replace('@', filling),
            key: format!("{}{step}", self.key),
        }
    }

    fn problems(&self, filling: &str) -> Vec<String> {
        // The braces of the outermost table are the document's own.
        let config = self.config.replace('@', filling);
        problems(&config[1..config.len() - 1])
    }

    /// What the parser offers in its complaint about `step`.
    fn offered(&self, filling: &str, step: &str) -> BTreeSet<String> {
        let key = format!(
            " {}: unknown",
            format!("{}{step}", self.key).trim_start_matches('.')
        );
        let found = self.problems(filling);
        let problem = found
            .iter()
            .find(|it| it.contains(&key))
            .unwrap_or_else(|| panic!("no{key} in {found:#?}"));
        problem
            .split('`')
            .skip(1)
            .step_by(2)
            .map(String::from)
            .collect()
    }
}

fn kind_of(shape: &Value) -> Option<&str> {
    shape["properties"]["kind"]["anyOf"][0]["const"].as_str()
}

fn strings(list: &Value) -> BTreeSet<String> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap().to_owned())
        .collect()
}

/// Gives the number of tables and lists of words that it compared.
fn compare(shape: &Value, spot: &Spot) -> usize {
    let mut compared = 0;
    if let Some(shapes) = shape["anyOf"].as_array() {
        let kinds: BTreeSet<_> = shapes
            .iter()
            .filter_map(kind_of)
            .map(String::from)
            .collect();
        if !kinds.is_empty() {
            assert_eq!(
                spot.offered(&format!("{{kind = '{STRANGE}'}}"), ".kind"),
                kinds,
                "{}",
                spot.key
            );
        }
        compared += shapes
            .iter()
            .map(|shape| compare(shape, spot))
            .sum::<usize>();
    }
    if shape["enum"].is_array() {
        assert_eq!(
            spot.offered(&format!("'{STRANGE}'"), ""),
            strings(&shape["enum"]),
            "{}",
            spot.key
        );
        compared += 1;
    }
    if shape["additionalProperties"].is_object() {
        compared += compare(
            &shape["additionalProperties"],
            &spot.inside("{x = @}", ".x"),
        );
    }
    if let Some(properties) = shape["properties"].as_object() {
        let kind = kind_of(shape).map_or(String::new(), |kind| format!("kind = '{kind}', "));
        let offered = spot.offered(&format!("{{{kind}{STRANGE} = 1}}"), &format!(".{STRANGE}"));
        assert_eq!(
            offered,
            properties.keys().cloned().collect(),
            "{} {kind}",
            spot.key
        );

        let bare = spot.problems(&format!("{{{kind}{STRANGE} = 1}}"));
        let here = format!("{}: the key `", spot.key.trim_start_matches('.'));
        let is_here = |it: &&String| !spot.key.is_empty() || it.starts_with("1:1: the key");
        let missing = bare
            .iter()
            .filter(is_here)
            .filter_map(|it| it.split_once(&here)?.1.split('`').next());
        let mut required = strings(&shape["required"]);
        required.remove("kind");
        assert_eq!(
            missing.map(String::from).collect::<BTreeSet<_>>(),
            required,
            "{} {kind}",
            spot.key
        );

        compared += 1;
        for (name, inner) in properties.iter().filter(|(name, _)| *name != "kind") {
            compared += compare(
                inner,
                &spot.inside(&format!("{{{kind}{name} = @}}"), &format!(".{name}")),
            );
        }
    }
    compared
}

#[tokio::test]
async fn the_schema_and_the_parser_take_the_same_keys_and_words() {
    let printed = Project::empty().run(&["schema"]).await.exited(0).stdout;
    let schema: Value = serde_json::from_str(&printed).unwrap();
    let root = Spot {
        config: "@".into(),
        key: String::new(),
    };
    assert!(compare(&schema, &root) > 40);
    let keep = root.inside("{feeds.x = {kind = 'local', keep = @}}", ".feeds.x.keep");
    assert_eq!(compare(&schema["definitions"]["keep"], &keep), 2);
}
