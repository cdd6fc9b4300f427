//! The tables under `[pipelines]`: which feeds and which handler each joins.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use super::feeds::DeclaredFeeds;
use super::handlers::HandlerConfig;
use super::output::OutputConfig;
use super::reader::{NAME, Shape, Table, Value, is_name, table, text};
use super::steps::read_steps;
use super::store::StoreConfig;
use super::{rules, settings};
use crate::feed::Durable;
use crate::pipeline::Settings;
use crate::step::Steps;

/// Everything that one pipeline is built from, but for its feeds' own configs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PipelineConfig {
    pub name: String,
    pub feed: String,
    /// The feed that takes them. `None` discards them.
    pub dead_letters: Option<String>,
    /// The config's, or the local one that its keys imply.
    pub store: Option<StoreConfig>,
    pub settings: Settings,
    pub steps: Steps,
    pub handler: HandlerConfig,
    pub output: Option<OutputConfig>,
}

impl PipelineConfig {
    /// The feeds that it forwards to or sends results to.
    pub fn targets(&self) -> Vec<&str> {
        match (&self.handler, &self.output) {
            (HandlerConfig::Forward(forward), _) => forward.targets(),
            (_, Some(OutputConfig::Feed { name, .. })) => vec![name],
            _ => Vec::new(),
        }
    }

    /// Whether a job seals its targets.
    pub(super) fn seals(&self) -> bool {
        matches!(&self.handler, HandlerConfig::Forward(forward) if forward.seal)
            || matches!(self.output, Some(OutputConfig::Feed { seal: true, .. }))
    }

    /// The feeds that it publishes to: its targets and its dead letters.
    pub fn publishes_to(&self) -> impl Iterator<Item = &str> {
        (self.targets().into_iter()).chain(self.dead_letters.as_deref())
    }

    /// Makes it leave its targets' markers alone.
    pub fn never_seal(&mut self) {
        if let HandlerConfig::Forward(forward) = &mut self.handler {
            forward.seal = false;
        }
        if let Some(OutputConfig::Feed { seal, .. }) = &mut self.output {
            *seal = false;
        }
    }
}

/// The durables that these pipelines give a feed: their own, and `redrive` if it takes dead letters.
pub(super) fn durables(pipelines: &[PipelineConfig], feed: &str) -> Vec<Durable> {
    let readers = pipelines.iter().filter(|it| it.feed == feed);
    let takes_letters = pipelines
        .iter()
        .any(|it| it.dead_letters.as_deref() == Some(feed));
    let redrive = takes_letters.then(|| Durable::new(Durable::REDRIVE));
    let mut names = BTreeSet::new();
    let durables = readers.map(|it| it.settings.durable.clone()).chain(redrive);
    durables
        .filter(|it| names.insert(it.name.clone()))
        .collect()
}

/// Adds the dead-letter feeds of the pipelines that name none.
pub(super) fn declare_default_dead_letters(all: &Value<'_>, feeds: &mut DeclaredFeeds) {
    for pipeline in all.entries().unwrap_or_default() {
        if pipeline.raw().is_table()
            && let Some(keys) = pipeline.entries()
            && keys.iter().all(|key| key.name() != "dead_letters")
            && let Some(feed) = keys.iter().find(|key| key.name() == "feed")
            && let Some(feed) = text().read(feed)
        {
            feeds.declare_default_dead_letters(&feed);
        }
    }
}

pub(super) fn shape<'s>(
    feeds: &'s DeclaredFeeds,
    store: Option<&'s StoreConfig>,
    state_dir: &'s Path,
    grace: Duration,
) -> Shape<'s, Vec<PipelineConfig>> {
    let pipeline = table(move |table| pipeline(table, feeds, store, state_dir, grace));
    let named = pipeline.read_with(|value, pipeline| {
        if !is_name(value.name()) {
            value.error(format!("a pipeline needs {NAME}"));
        }
        pipeline.read(value)
    });
    named
        .by_name()
        .map(|all| all.into_iter().map(|(_, pipeline)| pipeline).collect())
}

fn pipeline(
    table: &mut Table<'_>,
    feeds: &DeclaredFeeds,
    store: Option<&StoreConfig>,
    state_dir: &Path,
    grace: Duration,
) -> Option<PipelineConfig> {
    let name = table.value().name();
    let feed = table
        .key("feed", "The feed to read.")
        .required(feeds.name());
    let source = feed.as_deref().and_then(|name| feeds.get(name));

    let feed_or_discard = text().then(|value, name| match &*name {
        "discard" => None,
        _ => feeds.name().read(value),
    });
    let mut dead_letters = table
        .key(
            "dead_letters",
            r#"The feed for units that fail, or "discard"."#,
        )
        .optional(feed_or_discard);
    if let (None, Some(feed), Some(_)) = (table.get("dead_letters"), &feed, source) {
        dead_letters = feeds.default_dead_letters(feed);
        if dead_letters.is_none() {
            let advice = r#"; name a feed for the units that fail, or write "discard""#;
            table.lacks("dead_letters", advice);
        }
    }
    let key = table.key("handler", "What the units go to.");
    // After an error here, a placeholder lets the checks between pipelines go on.
    let placeholder = HandlerConfig::Rust {
        name: String::new(),
    };
    let (handler, timeout) = key
        .required(HandlerConfig::shape(feeds))
        .unwrap_or((placeholder, None));

    let mut settings = Settings::new(name);
    (settings.grace, settings.timeout) = (grace, timeout.unwrap_or(settings.timeout));
    settings::read_durable(table, &mut settings.durable, source, state_dir);
    settings::read_sizes(table, &mut settings.rules, handler.is_raw());
    let rules = &mut settings.rules;
    rules::read_rules(table, rules, source);
    // A local feed's units are on this disk already, so moving them needs no consent.
    let is_local = source.is_none_or(|feed| feed.is_local());
    // Even `park = false` implies the store, so that what is parked is still handled.
    let has_park = rules::read_park(table, rules, store.is_some() || is_local);
    let steps = read_steps(table, rules, store.is_some() || is_local);
    let needs_store = has_park
        || rules.dedupe.is_some()
        || !rules.schedule.is_empty()
        || rules.breaker_by.is_some();
    let implied = (is_local && needs_store).then(|| StoreConfig::local(state_dir));
    let output = OutputConfig::read(table, feeds, source, &handler);
    let end = table.key("end", "When the pipeline ends.");
    end.section(|table| settings::read_end(table, &mut settings.end, source));
    Some(PipelineConfig {
        name: name.to_owned(),
        feed: feed?,
        dead_letters,
        store: store.cloned().or(implied),
        settings,
        steps,
        handler,
        output,
    })
}
