//! The keys of a `forward` handler.

use std::sync::Arc;

use super::error::ConfigError;
use super::feeds::DeclaredFeeds;
use super::reader::{Table, boolean};
use crate::feed::Feed;
use crate::handler::Forward;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ForwardConfig {
    pub to: String,
    pub seal: bool,
}

impl ForwardConfig {
    pub(super) fn read(table: &mut Table<'_>, feeds: &DeclaredFeeds) -> Self {
        Self {
            to: table
                .key("to", "The feed to publish to.")
                .required(feeds.name())
                .unwrap_or_default(),
            seal: table
                .key("seal", "A job seals that feed when it Completes.")
                .optional(boolean())
                .unwrap_or(false),
        }
    }

    /// `run` is what `--run` named.
    pub(super) fn build(
        &self,
        run: Option<String>,
        feed: &mut dyn FnMut(&str) -> Result<Arc<dyn Feed>, ConfigError>,
    ) -> Result<Forward, ConfigError> {
        Ok(Forward::new(feed(&self.to)?, self.seal).run(run))
    }
}
