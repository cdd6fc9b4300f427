//! The choice of an output, from which each run makes its writer.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::contract::{OutputTerms, Writer, Writing};
use super::feed::FeedWriter;
use super::file::FileWriter;
use super::stdout::StdoutWriter;
use crate::feed::Feed;

/// The place for a pipeline's results. Give one to [`Pipeline::output`](crate::Pipeline::output).
///
/// ```
/// use std::sync::Arc;
///
/// use feedmill::memory::MemoryStream;
/// use feedmill::output::Output;
///
/// let next_stage = Output::feed(Arc::new(MemoryStream::named("chunks"))).seal();
/// let report = Output::file("out.jsonl").in_input_order().with_input();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Output {
    place: Place,
    seal: bool,
    in_input_order: bool,
    with_input: bool,
}

#[derive(Clone)]
enum Place {
    Feed(Arc<dyn Feed>),
    File(PathBuf),
    Stdout { is_verbatim: bool },
}

impl Output {
    /// Publishes each result at least once. A repeat has the same id.
    pub fn feed(feed: Arc<dyn Feed>) -> Self {
        Self::at(Place::Feed(feed))
    }

    /// Appends each result as a line, exactly once if the pipeline reads a log or SQS.
    /// The commits are kept beside it, in `FILE.feedmill`. One pipeline holds the file at a time.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::at(Place::File(path.into()))
    }

    /// Prints each result at least once: as a line, or if `is_verbatim` as it is.
    pub(crate) fn stdout(is_verbatim: bool) -> Self {
        Self::at(Place::Stdout { is_verbatim })
    }

    fn at(place: Place) -> Self {
        Self {
            place,
            seal: false,
            in_input_order: false,
            with_input: false,
        }
    }

    /// For a feed: a job removes its end marker when it starts, and writes one when it Completes.
    pub fn seal(mut self) -> Self {
        self.seal = true;
        self
    }

    /// For a file: writes the results in the order of their units in the pipeline's feed,
    /// which must be a log. It turns parking off.
    pub fn in_input_order(mut self) -> Self {
        self.in_input_order = true;
        self
    }

    /// For a file: writes `{"input":…,"result":…}`, where the input is the unit's body before any step.
    pub fn with_input(mut self) -> Self {
        self.with_input = true;
        self
    }

    pub(crate) fn terms(&self) -> OutputTerms {
        match self.place {
            Place::Feed(_) => OutputTerms::default(),
            Place::File(_) | Place::Stdout { .. } => OutputTerms {
                exactly_once: matches!(self.place, Place::File(_)),
                in_input_order: self.in_input_order,
                with_input: self.with_input,
            },
        }
    }

    /// It does no I/O.
    pub(crate) fn writer(&self, writing: Writing) -> Arc<dyn Writer> {
        match &self.place {
            Place::Feed(feed) => Arc::new(FeedWriter::new(Arc::clone(feed), self.seal, writing)),
            Place::File(path) => Arc::new(FileWriter::new(path, writing)),
            Place::Stdout { is_verbatim } => Arc::new(StdoutWriter::new(*is_verbatim)),
        }
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Output");
        match &self.place {
            Place::Feed(feed) => shown.field("feed", &feed.name()),
            Place::File(path) => shown.field("file", path),
            Place::Stdout { .. } => shown.field("file", &"-"),
        };
        shown.finish_non_exhaustive()
    }
}
