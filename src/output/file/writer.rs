//! Runs a file's commits on a blocking thread, one after another.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::commits::Commits;
use super::error::Fault;
use crate::feed::FeedError;
use crate::handler::HandlerError;
use crate::output::contract::{Parcel, Unstored, Writer, Writing};
use crate::output::lines::NO_FEED;
use crate::sqlite::Jobs;
use crate::store::{Scope, Sweep};

/// Empties a file that feedmill wrote, and refuses any other with a sentence. It blocks.
pub(crate) fn replace_file(path: &Path) -> Result<(), String> {
    Commits::replace(path).map_err(|fault| fault.explain(path).1)
}

pub(crate) struct FileWriter {
    pipeline: Arc<str>,
    path: Arc<Path>,
    scope: Arc<Scope>,
    jobs: Arc<Jobs<Commits>>,
}

impl FileWriter {
    pub fn new(path: &Path, writing: Writing) -> Self {
        Self {
            pipeline: writing.pipeline,
            path: path.into(),
            scope: Arc::new(writing.scope),
            jobs: Jobs::new(),
        }
    }

    /// Opens the file first if need be. An error says whether it is fatal, and why.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Commits, &Scope) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, (bool, String)> {
        let (path, scope) = (Arc::clone(&self.path), Arc::clone(&self.scope));
        let done = self.jobs.submit(move |open| match open {
            Some(commits) => work(commits, &scope),
            None => work(open.insert(Commits::open(&path)?), &scope),
        });
        let lost = |_| Err(std::io::Error::other("its writer has ended").into());
        (done.await.unwrap_or_else(lost)).map_err(|fault| fault.explain(&self.path))
    }
}

#[async_trait]
impl Writer for FileWriter {
    async fn start(&self) -> Result<(), HandlerError> {
        let opened = self.run(|commits, _| Ok(commits.take_cut_off())).await;
        if let bytes @ 1.. = opened.map_err(handler_error)? {
            tracing::info!(
                event = "output_cut_back",
                pipeline = &*self.pipeline,
                bytes,
                "cut an unfinished write off the end of {}; its units will run again",
                self.path.display()
            );
        }
        Ok(())
    }

    async fn write(&self, parcels: Vec<Arc<Parcel>>) -> Result<Unstored, FeedError> {
        let commit = self.run(move |commits, scope| commits.commit(scope, &parcels));
        commit.await.map_err(|(is_fatal, why)| match is_fatal {
            true => FeedError::fatal(NO_FEED, why),
            false => FeedError::retry(NO_FEED, why),
        })
    }

    async fn sweep(&self, which: Sweep) {
        let scope = Arc::clone(&self.scope);
        // The next sweep makes up for one that fails, and commits report the trouble.
        let sweep = move |open: &mut Option<Commits>| open.as_ref()?.sweep(&scope, which).ok();
        let _ = self.jobs.submit(sweep).await;
    }

    /// A job whose results have gone from the file has not Completed.
    async fn completed(&self) -> Result<(), HandlerError> {
        let verify = self.run(|commits, _| commits.verify());
        verify.await.map_err(handler_error)
    }

    async fn stop(&self) {
        let _ = self.jobs.submit(|open| *open = None).await;
    }
}

fn handler_error((is_fatal, why): (bool, String)) -> HandlerError {
    match is_fatal {
        true => HandlerError::Fatal(why),
        false => HandlerError::Unavailable(why),
    }
}
