//! The `file` handler.

use super::{FileOptions, Handler};
use crate::unit::{Answer, Batch};

pub(crate) struct File(FileOptions);

impl File {
    pub fn new(options: FileOptions) -> Self {
        Self(options)
    }
}

#[async_trait::async_trait]
impl Handler for File {
    async fn handle(&self, _: &Batch) -> Answer {
        Answer::unavailable("the `file` handler is not built yet")
    }
}
