//! The keys of a `forward` handler.

use std::sync::Arc;

use super::error::ConfigError;
use super::feeds::DeclaredFeeds;
use super::reader::{Table, boolean};
use crate::feed::Feed;
use crate::handler::Forward;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ForwardConfig {
    /// The feed for the units that match no route.
    pub to: Option<String>,
    pub seal: bool,
    keep_id: bool,
}

impl ForwardConfig {
    pub(super) fn read(table: &mut Table<'_>, feeds: &DeclaredFeeds) -> Self {
        Self {
            to: table
                .key("to", "The feed to publish to.")
                .required(feeds.name()),
            seal: table
                .key("seal", "A job seals each of these feeds when it Completes.")
                .optional(boolean())
                .unwrap_or(false),
            keep_id: table
                .key("keep_id", "The next handler sees a unit's id and time.")
                .optional(boolean())
                .unwrap_or(false),
        }
    }

    /// The feeds that it publishes to, each once.
    pub(super) fn targets(&self) -> Vec<&str> {
        self.to.as_deref().into_iter().collect()
    }

    /// `run` is what `--run` named.
    pub(super) fn build(
        &self,
        run: Option<String>,
        feed: &mut dyn FnMut(&str) -> Result<Arc<dyn Feed>, ConfigError>,
    ) -> Result<Forward, ConfigError> {
        let names = self.targets();
        let feeds = names.iter().map(|name| feed(name));
        Ok(Forward::new(feeds.collect::<Result<_, _>>()?, self.seal, run).keep_id(self.keep_id))
    }
}
