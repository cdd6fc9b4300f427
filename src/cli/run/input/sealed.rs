//! Input that is published and sealed, until its run has Completed.

use std::collections::BTreeMap;

use super::journal::Journal;
use super::progress_file::ProgressFile;
use crate::cli::Failure;
use crate::cli::publish::Producer;
use crate::feed::{Feed, Marker};
use crate::pipeline::Report;

/// Ends the id in the marker of a run that has Completed, so that the same input makes a new run.
pub(super) const COMPLETED: &str = "-completed";

/// How far the input had got when the pipelines started.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::cli) struct Tally {
    pub units: u64,
    /// Those that this run need not do.
    pub done: u64,
    /// It goes on with an earlier run.
    pub is_resumed: bool,
}

pub(in crate::cli::run) struct Sealed {
    pub tally: Tally,
    /// For each dead-letter log, the first offset that counts.
    pub letters_from: BTreeMap<String, u64>,
    /// Of the dead letters that `--resume` has tried again where they were.
    pub redriven: Vec<Report>,
    pub(super) producer: Producer,
    pub(super) saved: ProgressFile,
    pub(super) journal: Journal,
    pub(super) marker: Marker,
    pub(super) is_named: bool,
}

impl Sealed {
    /// Records that the run has Completed. A named run's marker stays as it is, since others may wait for it.
    pub async fn complete(self) {
        let run = &self.marker.run;
        let rename = async |feed: &dyn Feed| match feed.marker().await? {
            Some(mut found) if found.run == *run => {
                found.run += COMPLETED;
                feed.set_marker(Some(&found)).await
            }
            _ => Ok(()),
        };
        let renamed = match self.is_named {
            true => Ok(()),
            false => self.producer.call(rename).await,
        };
        // Whoever has the lock is beginning another run, and the journal is theirs.
        if self.saved.try_lock()
            && let Ok(Some(mut index)) = self.journal.read()
            && index.run == *run
        {
            index.open_since = None;
            (index.parts.iter_mut()).for_each(|part| part.is_completed = true);
            // If this fails the run is taken for unfinished, with nothing left to do.
            let _ = self.journal.write(&index);
        }
        let forgotten = self.saved.forget(run).map_err(Failure::failed);
        if let Err(Failure { message, .. }) = renamed.and(forgotten) {
            tracing::warn!(
                event = "input_not_closed",
                "cannot record that the run has Completed ({message}); the same input will resume it, and not be published again"
            );
        }
    }
}
