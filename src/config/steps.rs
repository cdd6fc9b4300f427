//! The keys of the steps that come before a pipeline's handler.

use super::reader::{Shape, Table, duration, table, text, words};
use super::rules::selector;
use crate::engine::{Dedupe, OrderBy, Rules};
use crate::step::{Decoding, Program, Steps};

const DECODINGS: [(&str, Decoding); 4] = [
    ("base64", Decoding::Base64),
    ("gzip", Decoding::Gzip),
    ("zstd", Decoding::Zstd),
    ("sns", Decoding::Sns),
];

/// Reads `decode`, `transform`, `filter`, `step_timeout` and `dedupe`.
pub(super) fn read_steps(table: &mut Table<'_>, rules: &mut Rules, may_store: bool) -> Steps {
    let layers = table
        .key(
            "decode",
            "The layers to take off a body, the outermost first.",
        )
        .optional(words(&DECODINGS).one_or_list());
    let transform = table
        .key("transform", "A jq program. Each of its outputs is a unit.")
        .optional(program());
    let filter = table
        .key("filter", "A jq condition. Other units are dropped.")
        .optional(program());
    let timeout = table
        .key(
            "step_timeout",
            "The processor time for one unit's programs. Default: 2s.",
        )
        .optional(duration());
    rules.dedupe = table
        .key("dedupe", "Drops a unit whose value has succeeded lately.")
        .optional(dedupe(may_store));
    let steps = (Steps::new().decode(layers.unwrap_or_default()))
        .with_transform(transform)
        .with_filter(filter);
    timeout.into_iter().fold(steps, Steps::timeout)
}

/// A jq program that compiles.
pub(super) fn program<'s>() -> Shape<'s, Program> {
    text().then(|value, source| match Program::compile(&source) {
        Ok(program) => Some(program),
        Err(error) if value.raw().as_str() == Some(&source) => value.refuse(error),
        Err(error) => value.refuse(error.without_quotes()),
    })
}

fn dedupe<'s>(may_store: bool) -> Shape<'s, Dedupe> {
    const WHAT: &str = r#""id", "key", { header = "name" } or { json = "/pointer" }"#;
    const NO_STORE: &str = "there is no store to remember values in; add a [store] table \
                            with kind = \"postgres\", or kind = \"local\" for one machine";
    let keys = table(|keys| {
        let by = keys
            .key("by", "Units that share this are duplicates.")
            .required(selector(
                &[("id", OrderBy::Id), ("key", OrderBy::Key)],
                WHAT,
            ));
        let window = keys
            .key(
                "window",
                "How long a value is remembered after it has succeeded.",
            )
            .required(duration());
        Some(Dedupe {
            by: by?,
            window: window?,
        })
    });
    keys.then(move |value, dedupe| match may_store {
        true => Some(dedupe),
        false => value.refuse(NO_STORE),
    })
}
