//! What an engine is made from.

use std::sync::Arc;

use super::job::JobFeeds;
use super::notes::Notes;
use super::redrive::Redrive;
use super::rules::OnFailure;
use super::settings::Settings;

pub(crate) struct Setup {
    pub pipeline: Arc<str>,
    pub settings: Settings,
    pub feeds: JobFeeds,
    pub on_failure: OnFailure,
    pub redrive: Option<Redrive>,
    /// There is a store to park units in, and one for `dedupe`. A redrive has only the second.
    pub has_store: bool,
    pub can_dedupe: bool,
    /// What the last run left. `None` if there is nowhere to keep notes.
    pub notes: Option<Notes>,
    /// Decides all jitter.
    pub seed: u64,
}
