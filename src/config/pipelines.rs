//! The tables under `[pipelines]`: which feeds and which handler each joins.

use std::path::Path;
use std::time::Duration;

use super::error::suggest;
use super::feeds::{Declared, FeedConfig, FeedKind};
use super::handlers::HandlerConfig;
use super::scalars::{NAME, is_name};
use super::settings;
use super::tree::{Table, Value};
use crate::pipeline::Settings;

/// Everything that one pipeline is built from, but for its feeds' own configs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PipelineConfig {
    pub name: String,
    pub feed: String,
    /// The feed that takes them. `None` discards them.
    pub dead_letters: Option<String>,
    pub settings: Settings,
    pub handler: HandlerConfig,
}

impl PipelineConfig {
    /// The target of a `forward` handler.
    pub fn forwards_to(&self) -> Option<&str> {
        match &self.handler {
            HandlerConfig::Forward { to, .. } => Some(to),
            _ => None,
        }
    }

    /// The feeds that it publishes to: its forward target and its dead letters.
    pub fn publishes_to(&self) -> impl Iterator<Item = &str> {
        self.forwards_to()
            .into_iter()
            .chain(self.dead_letters.as_deref())
    }
}

/// What a pipeline's keys may refer to.
pub(super) struct Scope<'a> {
    pub feeds: Declared,
    /// False when `[feeds]` itself is in error, and no name can be checked.
    pub feeds_known: bool,
    pub state_dir: &'a Path,
    pub grace: Duration,
}

impl Scope<'_> {
    pub fn read_all(&mut self, all: &Value<'_>) -> Option<Vec<PipelineConfig>> {
        let entries = all.entries()?;
        // These come first, so that a pipeline may read the dead letters of one further down.
        for (_, pipeline) in &entries {
            self.declare_default_dead_letters(pipeline);
        }
        let read = |(name, value): &(&str, Value<'_>)| {
            if !is_name(name) {
                value.error(format!("a pipeline needs {NAME}"));
            }
            value.table(|table| self.read(name, table))
        };
        Some(entries.iter().filter_map(read).collect())
    }

    fn declare_default_dead_letters(&mut self, pipeline: &Value<'_>) -> Option<()> {
        let entries = pipeline.raw.is_table().then(|| pipeline.entries())??;
        let get = |key| entries.iter().find(|(name, _)| *name == key);
        let feed = get("feed")
            .filter(|_| get("dead_letters").is_none())?
            .1
            .text()?;
        if let FeedKind::Local { .. } = self.feed(&feed)?.kind {
            let dead = self.feeds.entry(format!("{feed}-dead"));
            dead.or_insert_with(|| Some(FeedConfig::local(self.state_dir)));
        }
        Some(())
    }

    fn feed(&self, name: &str) -> Option<&FeedConfig> {
        self.feeds.get(name)?.as_ref()
    }

    pub fn feed_name(&self, value: &Value<'_>) -> Option<String> {
        let name = value.text()?;
        if !self.feeds_known || self.feeds.contains_key(&name) {
            return Some(name);
        }
        let names: Vec<_> = self.feeds.keys().map(String::as_str).collect();
        let written = value.verbatim()?;
        value.refuse(format!(
            "no feed is named {written:?}; {}",
            suggest(&name, &names)
        ))
    }

    fn read(&self, name: &str, table: &mut Table<'_>) -> Option<PipelineConfig> {
        let mut settings = Settings::new(name);
        settings.grace = self.grace;
        let feed = table.required("feed", |feed| self.feed_name(feed));
        let source = feed.as_deref().and_then(|name| self.feed(name));

        let dead_letters = match (table.get("dead_letters"), feed.as_ref().zip(source)) {
            (Some(dead), _) => dead
                .text()
                .filter(|name| name != "discard")
                .and_then(|_| self.feed_name(&dead)),
            (
                None,
                Some((
                    name,
                    FeedConfig {
                        kind: FeedKind::Local { .. },
                        ..
                    },
                )),
            ) => Some(format!("{name}-dead")),
            (None, Some(_)) => {
                table.lacks(
                    "dead_letters",
                    r#"; name a feed for the units that fail, or write "discard""#,
                );
                None
            }
            (None, None) => None,
        };
        let handler = table.required("handler", |handler| {
            handler.table(|table| {
                let handler = HandlerConfig::read(table, self)?;
                table.set("timeout", &mut settings.timeout, Value::duration);
                Some(handler)
            })
        });
        settings::read_durable(table, &mut settings.durable, source, self.state_dir);
        let raw = handler.as_ref().is_some_and(HandlerConfig::is_raw);
        settings::read_sizes(table, &mut settings.rules, raw);
        settings::read_rules(table, &mut settings.rules, source);
        settings::read_end(table, &mut settings.end, source);
        // A stand-in lets the checks between pipelines go on; its error has been noted.
        let handler = handler.unwrap_or(HandlerConfig::Rust {
            name: String::new(),
        });
        Some(PipelineConfig {
            name: name.to_owned(),
            feed: feed?,
            dead_letters,
            settings,
            handler,
        })
    }
}
