//! The keys at the top of the file, and the JSON Schema of all keys.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::{Value as Json, json};
use tracing::level_filters::LevelFilter;

use super::feeds::{DeclaredFeeds, FeedConfig};
use super::keep::KeepConfig;
use super::pipelines::{self, PipelineConfig};
use super::reader::{DAY, KeyTables, Shape, duration_in, path, string, table, words};
use super::store::StoreConfig;
use crate::engine::LogUnits;

/// All that a file says.
pub(super) struct Root {
    pub state_dir: PathBuf,
    pub log: Log,
    pub admin: Option<SocketAddr>,
    pub grace: Duration,
    pub feeds: BTreeMap<String, FeedConfig>,
    pub store: Option<StoreConfig>,
    pub pipelines: Vec<PipelineConfig>,
}

/// The `[log]` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Log {
    pub format: LogFormat,
    pub level: LevelFilter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogFormat {
    /// Text on a terminal, JSON elsewhere.
    Auto,
    Json,
    Text,
}

const LOG_FORMATS: &[(&str, LogFormat)] = &[
    ("auto", LogFormat::Auto),
    ("json", LogFormat::Json),
    ("text", LogFormat::Text),
];
const LOG_LEVELS: &[(&str, LevelFilter)] = &[
    ("off", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];
const LOG_UNITS: &[(&str, LogUnits)] = &[
    ("failed", LogUnits::Failed),
    ("all", LogUnits::All),
    ("none", LogUnits::None),
];

pub(super) fn shape(default_state_dir: &Path) -> Shape<'_, Root> {
    table(move |root| {
        let mut state_dir = default_state_dir.to_owned();
        let (mut format, mut level) = (LogFormat::Auto, LevelFilter::INFO);
        let (mut admin, mut grace) = (None, Duration::from_secs(25));
        root.key(
            "state_dir",
            "The folder of local feeds, checkpoints and the local store.",
        )
        .set(&mut state_dir, path());
        let mut log_units = LogUnits::Failed;
        root.key("log", "The logs on stderr.").section(|log| {
            log.key("format", "auto is text on a terminal, else JSON.")
                .set(&mut format, words(LOG_FORMATS));
            log.key("level", "Default: info. RUST_LOG overrides it.")
                .set(&mut level, words(LOG_LEVELS));
            log.key(
                "units",
                "Which tries of single units get a line. Default: failed.",
            )
            .set(&mut log_units, words(LOG_UNITS));
        });
        root.key("admin", "Health, readiness and metrics over HTTP.")
            .section(|table| {
                admin = table
                    .key("listen", "An address such as 127.0.0.1:9464.")
                    .optional(address());
            });
        root.key("shutdown", "What a stop does.").section(|table| {
            table
                .key("grace", "How long running batches may go on. Default: 25s.")
                .set(&mut grace, duration_in(Duration::ZERO..=DAY));
        });
        let mut feeds = root
            .key("feeds", "Queues and logs, by name.")
            .required(DeclaredFeeds::shape(&state_dir))
            .unwrap_or_default();
        let store = root
            .key("store", "Where units that must wait are parked.")
            .optional(StoreConfig::shape(&state_dir));
        // After an error there, a placeholder keeps each `park` from being a second one.
        let store = store.or(root.get("store").map(|_| StoreConfig::local(&state_dir)));
        // These come first, so that a pipeline may read the dead letters of one further down.
        if let Some(all) = root.get("pipelines") {
            pipelines::declare_default_dead_letters(&all, &mut feeds);
        }
        let mut pipelines = root
            .key("pipelines", "Each reads one feed into one handler.")
            .optional(pipelines::shape(&feeds, store.as_ref(), &state_dir, grace))
            .unwrap_or_default();
        (pipelines.iter_mut()).for_each(|it| it.settings.rules.log_units = log_units);
        Some(Root {
            state_dir,
            log: Log { format, level },
            admin,
            grace,
            feeds: feeds.into_valid(),
            store,
            pipelines,
        })
    })
}

/// Only `localhost` is resolved, so that loading never waits for DNS.
fn address<'s>() -> Shape<'s, SocketAddr> {
    let parse = |text: &str| match text.strip_prefix("localhost:") {
        Some(port) => Some((Ipv4Addr::LOCALHOST, port.parse::<u16>().ok()?).into()),
        None => text.parse().ok(),
    };
    string(move |value| value.parsed(r#"an address such as "127.0.0.1:9464""#, parse))
}

/// The config's JSON Schema, for editors.
pub(crate) fn schema() -> Json {
    let mut root = shape(Path::new("")).schema();
    root["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    root["title"] = json!("feedmill config");
    root["definitions"] = json!({ "keep": KeepConfig::definition().schema() });
    root
}

/// Says where a key belongs that is unknown in this dotted table.
pub(super) fn locate_key(key: &str, table: &str) -> Option<String> {
    static TABLES: LazyLock<KeyTables> = LazyLock::new(|| KeyTables::of(&schema()));
    TABLES.locate(key, table)
}
