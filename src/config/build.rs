//! Turns a config into feeds, handlers and pipelines.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;

use super::error::{Problem, suggest};
use super::handlers::HandlerConfig;
use super::{Config, ConfigError, FeedConfig, PipelineConfig};
use crate::feed::Feed;
use crate::handler::{
    Coprocess, CoprocessOptions, Exec, ExecOptions, File, FileOptions, Forward, Handler, Http,
};
use crate::pipeline::Pipeline;

/// The handlers that `kind = "rust"` can name.
pub(crate) type Handlers = BTreeMap<String, Arc<dyn Handler>>;

/// A config's feeds, each made once, when it is first asked for. Making one does no I/O.
#[derive(Clone)]
pub(crate) struct Feeds {
    file: PathBuf,
    configs: BTreeMap<String, FeedConfig>,
    made: BTreeMap<String, Arc<dyn Feed>>,
}

impl Feeds {
    pub fn new(config: &Config) -> Self {
        Self {
            file: config.path.clone(),
            configs: config.feeds.clone(),
            made: BTreeMap::new(),
        }
    }

    /// The feeds of a reloaded config. Those that have not changed are shared with these.
    pub fn reloaded(&self, config: &Config) -> Self {
        let mut made = self.made.clone();
        made.retain(|name, _| self.configs.get(name) == config.feeds.get(name));
        Self {
            made,
            ..Self::new(config)
        }
    }

    /// The named feed, or an error with the nearest name.
    pub fn get(&mut self, name: &str) -> Result<Arc<dyn Feed>, ConfigError> {
        if let Some(feed) = self.made.get(name) {
            return Ok(Arc::clone(feed));
        }
        let refuse = |message: String| ConfigError::of_file(&self.file, None, message);
        let Some(config) = self.configs.get(name) else {
            let names: Vec<_> = self.configs.keys().map(String::as_str).collect();
            return Err(refuse(format!(
                "no feed is named `{}`; {}",
                name.escape_debug(),
                suggest(name, &names)
            )));
        };
        let feed = config
            .build(name)
            .ok_or_else(|| refuse(format!("this feedmill has no `{}` feeds", config.kind())))?;
        self.made.insert(name.to_owned(), Arc::clone(&feed));
        Ok(feed)
    }

    /// Says goodbye to the brokers of all that were made.
    pub async fn close(&self) {
        join_all(self.made.values().map(|feed| feed.close())).await;
    }
}

impl Config {
    /// Makes the named pipeline. It does no I/O.
    pub(crate) fn pipeline(
        &self,
        name: &str,
        feeds: &mut Feeds,
        handlers: &Handlers,
    ) -> Result<Pipeline, ConfigError> {
        let config = self.pipeline_config(name)?;
        let handler = self.handler(config, feeds, handlers)?;
        config.with_handler(handler, feeds)
    }

    fn handler(
        &self,
        config: &PipelineConfig,
        feeds: &mut Feeds,
        handlers: &Handlers,
    ) -> Result<Arc<dyn Handler>, ConfigError> {
        let pipeline = config.name.clone();
        Ok(match config.handler.clone() {
            HandlerConfig::Exec {
                program,
                format,
                body,
            } => Arc::new(Exec::new(ExecOptions {
                pipeline,
                program: program.0,
                format,
                body,
            })),
            HandlerConfig::Coprocess { program, body } => {
                Arc::new(Coprocess::new(CoprocessOptions {
                    pipeline,
                    program: program.0,
                    body,
                }))
            }
            HandlerConfig::Http(http) => Arc::new(Http::new(http.options())),
            HandlerConfig::File { path, format, body } => {
                Arc::new(File::new(FileOptions { path, format, body }))
            }
            HandlerConfig::Forward { to, seal } => {
                Arc::new(Forward::new(feeds.get(&to)?, seal).run(config.settings.end.run.clone()))
            }
            HandlerConfig::Rust { name } => self
                .registered(config, &name, handlers)
                .map_err(|problem| ConfigError::new(&self.path, vec![problem]))?,
        })
    }

    pub(super) fn registered(
        &self,
        pipeline: &PipelineConfig,
        name: &str,
        handlers: &Handlers,
    ) -> Result<Arc<dyn Handler>, Problem> {
        handlers.get(name).cloned().ok_or_else(|| {
            let names: Vec<_> = handlers.keys().map(String::as_str).collect();
            let advice = if names.is_empty() {
                "only a program built on the feedmill library can register one, and this one has none".to_owned()
            } else {
                suggest(name, &names)
            };
            self.problem(&pipeline.name, "handler.name", format!("no Rust handler is named {name:?}; {advice}"))
        })
    }
}

impl PipelineConfig {
    /// Makes the pipeline with this handler in place of its own.
    pub fn with_handler(
        &self,
        handler: Arc<dyn Handler>,
        feeds: &mut Feeds,
    ) -> Result<Pipeline, ConfigError> {
        let mut pipeline = Pipeline::with_shared(&self.name, feeds.get(&self.feed)?, handler);
        pipeline.settings = self.settings.clone();
        Ok(match &self.dead_letters {
            Some(feed) => pipeline.dead_letters(feeds.get(feed)?),
            None => pipeline.discard_dead_letters(),
        })
    }
}
