//! Substitution against generated texts whose meaning is known, and against damaged ones.

use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;

use super::Template;
use crate::fuzz::{config, mutants};

/// It would change any text in which it was scanned again.
const VALUE: &str = "hunter2${UNSET}}$${";

const TEXTS: &[&str] = &[
    "amqp://worker:${SET}@rabbit:5672/%2f",
    "${UNSET:-a${SET:-${UNSET}}b}$${SET}",
    "${EMPTY:-${UNSET:-${UNSET:-é}}}",
];

fn substitute(text: &str) -> Result<String, Vec<String>> {
    let env = |name: &str| match name {
        "SET" => Some(VALUE.into()),
        "EMPTY" => Some("".into()),
        _ => None,
    };
    let template = Template::parse(text, &env, Path::new("/nonexistent"))?;
    Ok(template.render().expect("no text here names a file"))
}

/// A text, and what it must become.
fn texts() -> impl Strategy<Value = (String, String)> {
    let fixed = |text: &str, meaning: &str| Just((text.to_owned(), meaning.to_owned()));
    let leaf = prop_oneof![
        "[^$}]{0,4}".prop_map(|text| (text.clone(), text)),
        fixed("${SET}", VALUE),
        fixed("${EMPTY}", ""),
        fixed("$${", "${"),
        fixed("$ ", "$ "),
    ];
    leaf.prop_recursive(6, 16, 3, |inner| {
        let name = prop::sample::select(&["SET", "EMPTY", "UNSET"]);
        prop_oneof![
            vec(inner.clone(), 0..4)
                .prop_map(|parts| parts.into_iter().collect::<(String, String)>()),
            (name, inner).prop_map(|(name, (text, meaning))| {
                let meaning = if name == "SET" { VALUE.into() } else { meaning };
                (format!("${{{name}:-{text}}}"), meaning)
            }),
        ]
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_nest_of_defaults_means_what_it_says((text, meaning) in texts()) {
        prop_assert_eq!(substitute(&text), Ok(meaning));
    }

    #[test]
    fn damaged_text_keeps_values_whole_or_is_refused_without_them(bytes in mutants(TEXTS)) {
        match substitute(&String::from_utf8_lossy(&bytes)) {
            Ok(text) => prop_assert!(!text.replace(VALUE, "").contains("hunter2")),
            Err(problems) => prop_assert!(!problems.is_empty() && !problems.concat().contains("hunter2")),
        }
    }
}
