//! Turns a config into feeds, stores, handlers and pipelines.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;

use super::error::{Problem, suggest};
use super::handlers::HandlerConfig;
use super::store::StoreConfig;
use super::{Config, ConfigError, FeedConfig, PipelineConfig, brokers};
use crate::feed::Feed;
use crate::handler::{Coprocess, Exec, File, Handler, Http, Lambda, SharedHandler};
use crate::pipeline::{Job, Pipeline};
use crate::store::{Scope, ScopedStore, Store};

/// The handlers that `kind = "rust"` can name.
pub(crate) type Handlers = BTreeMap<String, SharedHandler>;

/// A config's feeds and its store, each made once, when it is first asked for. Making one does no I/O.
#[derive(Clone)]
pub(crate) struct Feeds {
    file: PathBuf,
    configs: BTreeMap<String, FeedConfig>,
    made: BTreeMap<String, Arc<dyn Feed>>,
    stores: Vec<(StoreConfig, Arc<dyn Store>)>,
}

impl Feeds {
    pub fn new(config: &Config) -> Self {
        Self {
            file: config.path.clone(),
            configs: config.feeds.clone(),
            made: BTreeMap::new(),
            stores: Vec::new(),
        }
    }

    /// The feeds of a reloaded config. Those that have not changed are shared with these.
    pub fn reloaded(&self, config: &Config) -> Self {
        let mut made = self.made.clone();
        made.retain(|name, _| {
            let versions = self.configs.get(name).zip(config.feeds.get(name));
            versions.is_some_and(|(old, new)| old.is_unchanged_in(new))
        });
        let mut stores = self.stores.clone();
        stores.retain(|(old, _)| {
            config
                .pipelines
                .iter()
                .any(|it| it.store.as_ref() == Some(old))
        });
        Self {
            made,
            stores,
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
        let feed = brokers::build(config, name)
            .ok_or_else(|| refuse(format!("this feedmill has no `{}` feeds", config.kind())))?;
        self.made.insert(name.to_owned(), Arc::clone(&feed));
        Ok(feed)
    }

    pub fn store(&mut self, config: &StoreConfig) -> Arc<dyn Store> {
        if let Some((_, store)) = self.stores.iter().find(|(known, _)| known == config) {
            return Arc::clone(store);
        }
        let store = config.build();
        self.stores.push((config.clone(), Arc::clone(&store)));
        store
    }

    /// Every store that may have units of this config: its own, and the
    /// local one, which a pipeline may have used under an earlier config.
    pub fn all_stores(&mut self, config: &Config) -> Vec<Arc<dyn Store>> {
        let local = config
            .has_state_dir()
            .then(|| StoreConfig::local(&config.state_dir));
        let other = config.store.iter().filter(|it| !it.is_local());
        other.chain(&local).map(|it| self.store(it)).collect()
    }

    /// Whose records a pipeline's are, in any store.
    pub fn scope(&mut self, own: &PipelineConfig) -> Result<Scope, ConfigError> {
        let terms = self.get(&own.feed)?.terms();
        Ok(Scope::new(&own.feed, terms, &own.settings.durable))
    }

    /// A pipeline without its handler.
    pub fn job(&mut self, own: &PipelineConfig) -> Result<Job, ConfigError> {
        let scope = self.scope(own)?;
        let store = own.store.as_ref().map(|it| self.store(it));
        let dead_letters = own.dead_letters.as_ref().map(|it| self.get(it));
        Ok(Job {
            name: own.name.as_str().into(),
            feed: self.get(&own.feed)?,
            dead_letters: dead_letters.transpose()?,
            store: store.map(|store| ScopedStore { store, scope }),
            durable: own.settings.durable.clone(),
            end: own.settings.end.clone(),
        })
    }

    /// Closes the connections of all that were made.
    pub async fn close(&self) {
        tokio::join!(
            join_all(self.made.values().map(|feed| feed.close())),
            join_all(self.stores.iter().map(|(_, store)| store.close())),
        );
    }
}

/// Makes one of a config's pipelines. It does no I/O.
pub(crate) fn build_pipeline(
    config: &Config,
    own: &PipelineConfig,
    feeds: &mut Feeds,
    handlers: &Handlers,
) -> Result<Pipeline, ConfigError> {
    let handler: Arc<dyn Handler> = match own.handler.clone() {
        HandlerConfig::Exec(options) => {
            let splits = own.output.as_ref().is_none_or(|it| it.splits());
            Arc::new(Exec::new(&own.name, options, splits))
        }
        HandlerConfig::Coprocess(options) => {
            Arc::new(Coprocess::new(&own.name, options, own.output.is_some()))
        }
        HandlerConfig::Lambda(program) => {
            Arc::new(Lambda::new(&own.name, program, own.settings.timeout))
        }
        HandlerConfig::Http(http) => Arc::new(Http::new(http.options())),
        HandlerConfig::File(options) => Arc::new(File::new(options)),
        HandlerConfig::Forward(forward) => {
            Arc::new(forward.build(own.settings.end.run.clone(), &mut |name| feeds.get(name))?)
        }
        HandlerConfig::Rust { name } => rust_handler(config, own, &name, handlers)
            .map_err(|problem| ConfigError::new(&config.path, vec![problem]))?,
    };
    let mut pipeline = Pipeline::with_shared(&own.name, feeds.get(&own.feed)?, handler);
    pipeline.settings = own.settings.clone();
    pipeline.store = own.store.as_ref().map(|it| feeds.store(it));
    let mut pipeline = (pipeline.steps(own.steps.clone())).state_dir(&config.state_dir);
    if let Some(output) = &own.output {
        pipeline = pipeline.output(output.build(&mut |name| feeds.get(name))?);
    }
    Ok(match &own.dead_letters {
        Some(feed) => pipeline.dead_letters(feeds.get(feed)?),
        None => pipeline.discard_dead_letters(),
    })
}

pub(super) fn rust_handler(
    config: &Config,
    pipeline: &PipelineConfig,
    name: &str,
    handlers: &Handlers,
) -> Result<Arc<dyn Handler>, Problem> {
    let handler = handlers.get(name).map(|it| it.for_pipeline(&pipeline.name));
    handler.ok_or_else(|| {
        let names: Vec<_> = handlers.keys().map(String::as_str).collect();
        let advice = if names.is_empty() {
            "only a program built on the feedmill library can register one, and this one has none"
                .to_owned()
        } else {
            suggest(name, &names)
        };
        let message = format!("no Rust handler is named {name:?}; {advice}");
        config
            .places
            .pipeline_problem(&pipeline.name, "handler.name", message)
    })
}
