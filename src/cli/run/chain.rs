//! Where the running pipelines stand in a chain.

use crate::cli::Failure;
use crate::config::{Config, PipelineConfig};

/// Whether no running pipeline writes its feed.
pub(super) fn is_head(config: &Config, pipeline: &PipelineConfig) -> bool {
    let feeds_it = |other: &PipelineConfig| other.publishes_to().any(|to| to == pipeline.feed);
    !config.pipelines.iter().any(feeds_it)
}

/// The pipelines that a feed's units pass through, each after one that feeds it.
pub(super) struct Chain<'a> {
    stages: Vec<&'a PipelineConfig>,
    readers: usize,
}

impl<'a> Chain<'a> {
    /// `None` if no pipeline reads the feed.
    pub fn from(config: &'a Config, feed: &str) -> Option<Self> {
        let all = || config.pipelines.iter();
        let mut stages: Vec<_> = all().filter(|it| it.feed == feed).collect();
        let (readers, mut next) = (stages.len(), 0);
        while let Some(stage) = stages.get(next) {
            let targets = stage.targets();
            for fed in all().filter(|it| targets.contains(&&*it.feed)) {
                if stages.iter().all(|known| known.name != fed.name) {
                    stages.push(fed);
                }
            }
            next += 1;
        }
        (readers > 0).then_some(Self { stages, readers })
    }

    /// The chain that `--input` goes to.
    pub fn for_input(config: &'a Config, named: Option<&str>) -> Result<Self, Failure> {
        let head = config.pipelines.iter().find(|it| is_head(config, it));
        let feed = named.or(head.or(config.pipelines.first()).map(|it| &*it.feed));
        feed.and_then(|feed| Self::from(config, feed)).ok_or_else(|| {
            let read = config.pipelines.iter().map(|it| format!("`{}`", it.feed));
            Failure::usage(format!(
                "no running pipeline reads the feed `{}`, so the input would not be handled; they read {}",
                feed.unwrap_or_default().escape_debug(),
                read.collect::<Vec<_>>().join(", ")
            ))
        })
    }

    pub fn first(&self) -> &'a PipelineConfig {
        self.stages[0]
    }

    pub fn feed(&self) -> &'a str {
        &self.first().feed
    }

    /// Those that read the feed itself. They are the first of the stages.
    pub fn readers(&self) -> &[&'a PipelineConfig] {
        &self.stages[..self.readers]
    }

    pub fn stages(&self) -> &[&'a PipelineConfig] {
        &self.stages
    }
}
