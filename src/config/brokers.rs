//! Makes each kind of feed from its config.

use std::sync::Arc;

use super::FeedConfig;
use crate::feed::{Feed, FileMarked};

impl FeedConfig {
    /// `None` for a kind that is not compiled in.
    pub(super) fn build(&self, name: &str) -> Option<Arc<dyn Feed>> {
        let feed = self.build_bare(name)?;
        Some(match &self.marker_file {
            Some(path) => Arc::new(FileMarked::new(feed, path)),
            None => feed,
        })
    }

    fn build_bare(&self, _name: &str) -> Option<Arc<dyn Feed>> {
        None
    }
}
