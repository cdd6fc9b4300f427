//! Where a handler's results go: to a feed, or exactly once to a file.

mod contract;

use std::sync::Arc;

pub(crate) use contract::{OutputTerms, Parcel, Unstored, Writer, Writing};

/// The place for a pipeline's results. Give one to [`Pipeline::output`](crate::Pipeline::output).
#[derive(Clone)]
pub struct Output {}

impl Output {
    pub(crate) fn terms(&self) -> OutputTerms {
        OutputTerms::default()
    }

    /// It does no I/O.
    pub(crate) fn writer(&self, _writing: Writing) -> Arc<dyn Writer> {
        unimplemented!()
    }
}
