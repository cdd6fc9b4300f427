//! A pipeline's `output`.

use std::path::{Path, PathBuf};

use super::error::ConfigError;
use super::feeds::{DeclaredFeeds, FeedConfig};
use super::forward::FindFeed;
use super::handlers::HandlerConfig;
use super::reader::{Shape, Table, boolean, path, table, text, words};
use crate::output::{Output, replace_file};

const STDOUT: &str = "-";
const NO_RESULTS: &str = "this handler has no results; they come from `exec`, `coprocess`, `rust`, \
                          and `http` with format = \"raw\" or \"batch\"";
const BY_BATCH: &str = "under this handler's `format`, results belong to a whole batch and not to a unit; \
                        use format = \"raw\" or a `coprocess`";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum OutputConfig {
    Feed {
        name: String,
        seal: bool,
        split: bool,
    },
    File(FileOutputConfig),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FileOutputConfig {
    /// `-` is stdout.
    pub path: PathBuf,
    pub in_input_order: bool,
    pub with_input: bool,
    /// Whether each process's stdout is split into lines, or is one result.
    pub split: bool,
}

impl OutputConfig {
    /// Reads `output` from the table of a pipeline that reads `source`.
    pub(super) fn read(
        pipeline: &mut Table<'_>,
        feeds: &DeclaredFeeds,
        source: Option<&FeedConfig>,
        handler: &HandlerConfig,
    ) -> Option<Self> {
        const WHAT: &str = r#"a feed's name, or a table such as { file = "out.jsonl" }"#;
        let named = feed_name(feeds).map(|name| Self::Feed {
            name,
            seal: false,
            split: true,
        });
        let shape = named
            .or_table(table(|keys| read_table(keys, feeds, source, handler)))
            .expecting(WHAT, |raw| raw.is_str() || raw.is_table())
            .read_with(|value, shape| match handler.has_results_by_unit() {
                Some(_) => shape.read(value),
                None => value.refuse(NO_RESULTS),
            });
        let key = pipeline.key("output", "Where the handler's results go.");
        let output = key.optional(shape)?;
        if matches!(&output, Self::File(file) if file.in_input_order)
            && let Some(park) = pipeline.get("park")
            && park.raw().as_bool() != Some(false)
        {
            park.warn(r#"it has no effect, since `output.order = "input"` turns parking off"#);
        }
        Some(output)
    }

    /// Whether each line of an `exec` handler's stdout is a result, and not all of it one.
    pub fn splits(&self) -> bool {
        match self {
            Self::Feed { split, .. } => *split,
            Self::File(file) => file.split,
        }
    }

    /// The file that it writes. Stdout is none.
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File(file) if file.path != Path::new(STDOUT) => Some(&file.path),
            _ => None,
        }
    }

    /// Readies the output for a new run, before the pipeline starts. A file that feedmill wrote is
    /// emptied, and any other is refused with a sentence. It blocks.
    pub fn replace(&self) -> Result<(), String> {
        self.file().map_or(Ok(()), replace_file)
    }

    pub(super) fn build(&self, feed: &mut FindFeed<'_>) -> Result<Output, ConfigError> {
        Ok(match self {
            Self::Feed {
                name, seal: true, ..
            } => Output::feed(feed(name)?).seal(),
            Self::Feed { name, .. } => Output::feed(feed(name)?),
            Self::File(file) => {
                let mut output = match self.file() {
                    Some(path) => Output::file(path),
                    None => Output::stdout(!file.split && !file.with_input),
                };
                if file.in_input_order {
                    output = output.in_input_order();
                }
                if file.with_input {
                    output = output.with_input();
                }
                output
            }
        })
    }
}

/// A name that looks like a file's gets better advice than the nearest feed.
fn feed_name(feeds: &DeclaredFeeds) -> Shape<'_, String> {
    feeds.name().read_with(|value, name| {
        let is_path = |text: &&str| {
            (text.contains(['.', '/']) || *text == STDOUT)
                && !text.contains("${")
                && feeds.get(text).is_none()
        };
        match value.raw().as_str().filter(is_path) {
            Some(text) => value.refuse(format!(
                "no feed is named {text:?}; for a file, write output = {{ file = {text:?} }}"
            )),
            None => name.read(value),
        }
    })
}

fn read_table(
    keys: &mut Table<'_>,
    feeds: &DeclaredFeeds,
    source: Option<&FeedConfig>,
    handler: &HandlerConfig,
) -> Option<OutputConfig> {
    match (keys.get("feed"), keys.get("file")) {
        (Some(_), Some(_)) => keys.forbid("file", "an output is a `feed` or a `file`, not both"),
        (Some(_), None) => {
            keys.forbid("order", "only an output `file` can be in input order");
            keys.forbid("with_input", "only an output `file` can show the input");
        }
        (None, Some(_)) => keys.forbid("seal", "only an output `feed` can be sealed"),
        (None, None) => {}
    }
    let feed = keys
        .key("feed", "The feed to publish them to.")
        .optional(feeds.name());
    let seal = keys
        .key("seal", "A job seals that feed when it Completes.")
        .optional(boolean());
    let file_or_stdout = text().then(|value, text| match &*text {
        STDOUT => Some(text.into()),
        _ => path().read(value),
    });
    let path = keys
        .key("file", "The file to append them to, or - for stdout.")
        .optional(file_or_stdout);

    let is_by_batch = handler.has_results_by_unit() == Some(false);
    let order = words(&[("input", ())]).then(|value, ()| {
        if source.is_some_and(FeedConfig::is_queue) {
            return value.refuse("a queue has no order that outlasts a crash; this needs a log");
        }
        if source.is_some_and(FeedConfig::has_partitions) {
            return value.refuse(
                "a feed with `partitions` has no single order; `order_by` keeps each key's results in order",
            );
        }
        if is_by_batch {
            return value.refuse(BY_BATCH);
        }
        Some(())
    });
    let order = keys
        .key("order", "Writes in the order of the feed, which is a log.")
        .optional(order);
    let with_input = boolean().then(|value, is_on| match is_on && is_by_batch {
        true => value.refuse(BY_BATCH),
        false => Some(is_on),
    });
    let with_input = keys
        .key("with_input", "Writes each result beside its unit's body.")
        .optional(with_input);
    let is_exec = matches!(handler, HandlerConfig::Exec(_));
    let split = keys
        .key("split", "Each line of stdout is a result. Default: true.")
        .optional(boolean().warn_if(!is_exec, "it has an effect only with an `exec` handler"))
        .is_none_or(|split| split || !is_exec);

    if keys.get("feed").is_none() && keys.get("file").is_none() {
        keys.value().error("an output needs a `file` or a `feed`");
    }
    Some(match feed {
        Some(name) => OutputConfig::Feed {
            name,
            seal: seal.unwrap_or(false),
            split,
        },
        None => OutputConfig::File(FileOutputConfig {
            path: path?,
            in_input_order: order.is_some(),
            with_input: with_input.unwrap_or(false),
            split,
        }),
    })
}
