//! TOML in, validated settings out. Loading reads the file, the environment and
//! the files that substitutions name, and touches no feed.

mod brokers;
mod build;
mod error;
mod feeds;
mod handlers;
mod homes;
mod keep;
mod machine;
mod pipelines;
mod relations;
mod scalars;
mod schema;
mod settings;
mod source;
mod template;
#[cfg(test)]
mod tests;
mod tree;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use toml::de::{DeTable, DeValue};
use tracing::level_filters::LevelFilter;

use crate::feed::Checkpoint;
pub(crate) use build::{Feeds, Handlers};
pub use error::ConfigError;
use error::{Place, Problem, suggest};
pub(crate) use feeds::FeedConfig;
pub(crate) use pipelines::PipelineConfig;
pub(crate) use scalars::{NAME, is_name};
pub(crate) use schema::schema;
pub(crate) use settings::{START, parse_start};
use source::Source;
use template::Env;
use tree::{Table, Value, Walk};

/// A config file, read and checked.
///
/// ```no_run
/// use feedmill::Config;
///
/// let config = Config::load(Config::locate(None)?)?;
/// # Ok::<(), feedmill::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) path: PathBuf,
    /// Absolute. It may not exist yet.
    pub(crate) state_dir: PathBuf,
    pub(crate) log: Log,
    pub(crate) admin: Option<SocketAddr>,
    pub(crate) grace: Duration,
    /// What is allowed but probably not meant, each with its place in the file.
    pub(crate) warnings: Vec<String>,
    /// The default dead-letter feeds are among them.
    pub(crate) feeds: BTreeMap<String, FeedConfig>,
    /// In file order.
    pub(crate) pipelines: Vec<PipelineConfig>,
    /// Where each dotted key stands. Kept apart, so that moving a line changes no pipeline.
    places: BTreeMap<String, Place>,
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

impl Config {
    /// Finds the file: `given`, else `$FEEDMILL_CONFIG`, else `./feedmill.toml`,
    /// else `/etc/feedmill/feedmill.toml`.
    pub fn locate(given: Option<&Path>) -> Result<PathBuf, ConfigError> {
        let variable = env::var_os("FEEDMILL_CONFIG").filter(|path| !path.is_empty());
        if let Some(named) = given.map(Path::to_owned).or(variable.map(PathBuf::from)) {
            return Ok(named);
        }
        let usual = ["feedmill.toml", "/etc/feedmill/feedmill.toml"].map(Path::new);
        // A broken link is reported when it is read, not passed over for another config.
        let found = usual
            .into_iter()
            .find(|path| path.symlink_metadata().is_ok());
        found.map(Path::to_owned).ok_or_else(|| {
            let message = "not found here or in /etc/feedmill; \
                           name a config with `-c FILE`, or write one with `feedmill init`";
            ConfigError::of_file(usual[0], None, message)
        })
    }

    /// Reads and checks a file. The error holds every problem that does not depend on another.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        Self::parse(path, &Source::read(path)?, &|name| env::var_os(name))
    }

    fn parse(path: &Path, source: &Source, env: Env<'_>) -> Result<Self, ConfigError> {
        let (document, errors) = DeTable::parse_recoverable(&source.text);
        if !errors.is_empty() {
            return Err(ConfigError::new(path, source.syntax_problems(&errors)));
        }
        let absolute = |relative: &Path| {
            path::absolute(relative).map_err(|e| {
                ConfigError::of_file(
                    path,
                    None,
                    format!("cannot tell the current directory: {e}"),
                )
            })
        };
        // systemd separates several state directories with colons.
        let managed = env("STATE_DIRECTORY").and_then(|all| env::split_paths(&all).next());
        let state_dir = managed.filter(|first| !first.as_os_str().is_empty());
        let mut config = Self {
            path: path.to_owned(),
            state_dir: absolute(&state_dir.unwrap_or(".feedmill".into()))?,
            log: Log {
                format: LogFormat::Auto,
                level: LevelFilter::INFO,
            },
            admin: None,
            grace: Duration::from_secs(25),
            warnings: Vec::new(),
            feeds: BTreeMap::new(),
            pipelines: Vec::new(),
            places: BTreeMap::new(),
        };

        let file = absolute(path)?;
        let document = DeValue::Table(document.into_inner());
        let walk = Walk {
            source,
            folder: file.parent().unwrap_or(&file),
            env,
            found: RefCell::default(),
        };
        Value::root(&walk, &document).table(|root| {
            config.read_process(root);
            config.read_work(root);
            Some(())
        });
        let mut found = walk.found.take();
        let places = found
            .offsets
            .into_iter()
            .map(|(key, at)| (key, source.place(at)));
        config.places = places.collect();
        config.check_relations(&mut found.problems, &mut found.warnings);
        if !found.problems.is_empty() {
            return Err(ConfigError::new(path, found.problems));
        }
        found.warnings.sort_by_key(|warning| warning.place);
        config.warnings = found.warnings.iter().map(|it| it.render(path)).collect();
        config.name_durables();
        Ok(config)
    }

    fn read_process(&mut self, root: &mut Table<'_>) {
        root.set("state_dir", &mut self.state_dir, Value::path);
        root.section("log", |log| {
            log.set("format", &mut self.log.format, |format| {
                format.choice(&[
                    ("auto", LogFormat::Auto),
                    ("json", LogFormat::Json),
                    ("text", LogFormat::Text),
                ])
            });
            log.set("level", &mut self.log.level, |level| {
                level.choice(&[
                    ("off", LevelFilter::OFF),
                    ("error", LevelFilter::ERROR),
                    ("warn", LevelFilter::WARN),
                    ("info", LevelFilter::INFO),
                    ("debug", LevelFilter::DEBUG),
                    ("trace", LevelFilter::TRACE),
                ])
            });
        });
        root.section("admin", |admin| {
            self.admin = admin.optional("listen", |listen| {
                listen.parsed(r#"an address such as "127.0.0.1:9464""#, address)
            });
        });
        root.section("shutdown", |shutdown| {
            shutdown.set("grace", &mut self.grace, |grace| {
                grace.duration_in(Duration::ZERO..=scalars::DAY)
            });
        });
    }

    fn read_work(&mut self, root: &mut Table<'_>) {
        let declared = root.required("feeds", |all| feeds::read_all(all, &self.state_dir));
        let mut scope = pipelines::Scope {
            feeds_known: declared.is_some(),
            feeds: declared.unwrap_or_default(),
            state_dir: &self.state_dir,
            grace: self.grace,
        };
        self.pipelines = root
            .optional("pipelines", |all| scope.read_all(all))
            .unwrap_or_default();
        let sound = scope
            .feeds
            .into_iter()
            .filter_map(|(name, feed)| Some((name, feed?)));
        self.feeds = sound.collect();
    }

    /// The named pipeline, or an error with the nearest name.
    pub(crate) fn pipeline_config(&self, name: &str) -> Result<&PipelineConfig, ConfigError> {
        self.pipelines
            .iter()
            .find(|it| it.name == name)
            .ok_or_else(|| {
                let names: Vec<_> = self.pipelines.iter().map(|it| it.name.as_str()).collect();
                let message = format!(
                    "no pipeline is named `{}`; {}",
                    name.escape_debug(),
                    suggest(name, &names)
                );
                ConfigError::of_file(&self.path, None, message)
            })
    }

    /// The pipeline whose dead letters go to this feed.
    pub(crate) fn owner_of_dead_letters(&self, feed: &str) -> Option<&PipelineConfig> {
        self.pipelines
            .iter()
            .find(|it| it.dead_letters.as_deref() == Some(feed))
    }

    /// What `checkpoint = "local"` means.
    pub(crate) fn local_checkpoint(&self) -> Checkpoint {
        Checkpoint::Local(self.state_dir.clone())
    }

    /// A problem with a key of a pipeline, placed at the pipeline if the key was left out.
    fn problem(&self, pipeline: &str, key: &str, message: impl Display) -> Problem {
        let (table, message) = (format!("pipelines.{pipeline}"), message.to_string());
        let key = Some(format!("{table}.{key}")).filter(|key| self.places.contains_key(key));
        let key = key.unwrap_or(table);
        Problem {
            place: self.places.get(&key).copied(),
            key,
            message,
        }
    }
}

/// Only `localhost` is resolved, so that loading never waits for DNS.
fn address(text: &str) -> Option<SocketAddr> {
    match text.strip_prefix("localhost:") {
        Some(port) => Some((Ipv4Addr::LOCALHOST, port.parse::<u16>().ok()?).into()),
        None => text.parse().ok(),
    }
}
