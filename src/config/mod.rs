//! TOML in, validated settings out. Loading reads the file, the environment and
//! the files that substitutions name, and touches no feed.

mod brokers;
mod build;
mod error;
mod feeds;
mod file;
mod forward;
mod handlers;
mod keep;
mod machine;
mod output;
mod pipelines;
mod reader;
mod relations;
mod root;
mod rules;
mod settings;
mod source;
mod steps;
mod store;
mod stranded;
mod subject;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::env;
use std::net::SocketAddr;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use toml::de::{DeTable, DeValue};

use crate::feed::{Checkpoint, Durable};
pub(crate) use build::{Feeds, Handlers, build_pipeline};
pub use error::ConfigError;
use error::{KeyPlaces, suggest};
pub(crate) use feeds::FeedConfig;
pub(crate) use handlers::HandlerConfig;
pub(crate) use machine::{check_machine, check_runnable};
pub(crate) use output::{FileOutputConfig, OutputConfig};
pub(crate) use pipelines::PipelineConfig;
use reader::Document;
pub(crate) use reader::{NAME, is_name};
use relations::Relations;
pub(crate) use root::{Log, LogFormat, schema};
pub(crate) use settings::{START, parse_start};
use source::Source;
use store::StoreConfig;
pub(crate) use stranded::check_stranded;
use template::Env;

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
    warnings: Vec<String>,
    /// The default dead-letter feeds are among them.
    pub(crate) feeds: BTreeMap<String, FeedConfig>,
    /// The `[store]` table. Without it, a pipeline may still imply the local store.
    pub(crate) store: Option<StoreConfig>,
    /// In file order.
    pub(crate) pipelines: Vec<PipelineConfig>,
    /// Where each dotted key stands. Kept apart, so that moving a line changes no pipeline.
    places: KeyPlaces,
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

    /// Checks a config that is in no file. Relative paths in it start from the folder of `path`.
    pub(crate) fn from_text(path: &Path, text: &str) -> Result<Self, ConfigError> {
        Self::parse(path, &Source::new(text), &|name| env::var_os(name))
    }

    fn parse(path: &Path, source: &Source, env: Env<'_>) -> Result<Self, ConfigError> {
        let (toml, errors) = DeTable::parse_recoverable(&source.text);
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
        let state_dir = absolute(&state_dir.unwrap_or(".feedmill".into()))?;
        let (file, toml) = (absolute(path)?, DeValue::Table(toml.into_inner()));
        let folder = file.parent().unwrap_or(&file);
        let document = Document::new(source, folder, env, root::locate_key);
        let root = root::shape(&state_dir).read(&document.root(&toml));
        let mut found = document.findings();
        if let Some(root) = &root {
            let relations = Relations::new(&root.feeds, &found.places);
            relations.check(&root.pipelines, &mut found.problems, &mut found.warnings);
        }
        let Some(mut root) = root.filter(|_| found.problems.is_empty()) else {
            return Err(ConfigError::new(path, found.problems));
        };
        // A log must keep what a pipeline that has yet to run needs.
        for (name, feed) in &mut root.feeds {
            feed.durables = pipelines::durables(&root.pipelines, name);
        }
        found.warnings.sort_by_key(|warning| warning.place);
        Ok(Self {
            path: path.to_owned(),
            state_dir: root.state_dir,
            log: root.log,
            admin: root.admin,
            grace: root.grace,
            warnings: found.warnings.iter().map(|it| it.render(path)).collect(),
            feeds: root.feeds,
            store: root.store,
            pipelines: root.pipelines,
            places: found.places,
        })
    }

    /// An error about the file as a whole.
    pub(crate) fn error(&self, message: String) -> ConfigError {
        ConfigError::of_file(&self.path, None, message)
    }

    pub(crate) fn log_warnings(&self) {
        for warning in &self.warnings {
            tracing::warn!(event = "config_warning", "{warning}");
        }
    }

    /// Whether `state_dir` can be entered. A config with only brokers must work where it cannot.
    fn has_state_dir(&self) -> bool {
        self.state_dir.join(".").is_dir()
    }

    /// Only `check` says this, since on one machine it is a sound choice.
    pub(crate) fn warn_of_local_store(&self) {
        let is_on_broker = |it: &&PipelineConfig| {
            self.feeds
                .get(&it.feed)
                .is_some_and(|feed| !feed.is_local())
        };
        if self.store.as_ref().is_some_and(StoreConfig::is_local)
            && let Some(pipeline) = self.pipelines.iter().find(is_on_broker)
        {
            let message = format!(
                "a local store is on one machine's disk, so every worker on the feed `{}` must run there \
                 and keep its `state_dir`; for several machines use kind = \"postgres\"",
                pipeline.feed
            );
            let warning = self.places.problem("store".into(), "kind", message);
            tracing::warn!(event = "config_warning", "{}", warning.render(&self.path));
        }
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

    /// The durables that this config gives a feed.
    pub(crate) fn durables(&self, feed: &str) -> Vec<Durable> {
        pipelines::durables(&self.pipelines, feed)
    }
}
