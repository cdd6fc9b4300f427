//! A config, built but not yet running. Making one disturbs nothing that runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::config::{Config, ConfigError, Feeds, Handlers, PipelineConfig, build_pipeline};
use crate::feed::Feed;
use crate::pipeline::Pipeline;

pub(super) struct Plan {
    pub pipelines: Vec<Planned>,
    pub feeds: Feeds,
    /// Feeds that are forwarded to and not read here, so that no pipeline trims them.
    pub unread: Vec<Arc<dyn Feed>>,
}

pub(super) struct Planned {
    pub pipeline: Pipeline,
    /// For a job, the jobs that publish to its feed.
    pub upstream: Vec<String>,
    config: PipelineConfig,
    /// All that it reads or writes.
    feeds: Vec<Arc<dyn Feed>>,
}

impl Plan {
    pub fn new(
        config: &Config,
        mut feeds: Feeds,
        handlers: &Handlers,
    ) -> Result<Self, ConfigError> {
        let all = &config.pipelines;
        let mut pipelines = Vec::new();
        for own in all {
            let feeds_it = |other: &&PipelineConfig| {
                own.settings.is_job()
                    && other.settings.is_job()
                    && other.publishes_to().any(|to| to == own.feed)
            };
            let used = own.publishes_to().chain([&*own.feed]);
            pipelines.push(Planned {
                pipeline: build_pipeline(config, own, &mut feeds, handlers)?,
                upstream: all
                    .iter()
                    .filter(feeds_it)
                    .map(|other| other.name.clone())
                    .collect(),
                config: own.clone(),
                feeds: used.map(|name| feeds.get(name)).collect::<Result<_, _>>()?,
            });
        }
        let targets: BTreeSet<_> = all.iter().flat_map(PipelineConfig::targets).collect();
        let unread = targets
            .into_iter()
            .filter(|target| all.iter().all(|own| own.feed != *target));
        Ok(Self {
            pipelines,
            unread: unread
                .map(|name| feeds.get(name))
                .collect::<Result<_, _>>()?,
            feeds,
        })
    }
}

/// A reload shares the feeds that have not changed, so the same feed is the same object.
impl PartialEq for Planned {
    fn eq(&self, other: &Self) -> bool {
        self.config == other.config
            && self.upstream == other.upstream
            && self
                .feeds
                .iter()
                .zip(&other.feeds)
                .all(|(a, b)| Arc::ptr_eq(a, b))
    }
}
