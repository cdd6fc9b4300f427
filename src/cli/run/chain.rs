//! Where the running pipelines stand in a chain.

use crate::config::{Config, PipelineConfig};

/// Whether no running pipeline writes its feed.
pub(super) fn is_head(config: &Config, pipeline: &PipelineConfig) -> bool {
    let feeds_it = |other: &PipelineConfig| other.publishes_to().any(|to| to == pipeline.feed);
    !config.pipelines.iter().any(feeds_it)
}
