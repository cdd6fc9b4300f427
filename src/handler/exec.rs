//! The `exec` handler.

use super::{ExecOptions, Handler};
use crate::unit::{Answer, Batch};

pub(crate) struct Exec(ExecOptions);

impl Exec {
    pub fn new(options: ExecOptions) -> Self {
        Self(options)
    }
}

#[async_trait::async_trait]
impl Handler for Exec {
    async fn handle(&self, _: &Batch) -> Answer {
        Answer::unavailable("the `exec` handler is not built yet")
    }
}
