//! The `coprocess` handler.

use super::{CoprocessOptions, Handler};
use crate::unit::{Answer, Batch};

pub(crate) struct Coprocess(CoprocessOptions);

impl Coprocess {
    pub fn new(options: CoprocessOptions) -> Self {
        Self(options)
    }
}

#[async_trait::async_trait]
impl Handler for Coprocess {
    async fn handle(&self, _: &Batch) -> Answer {
        Answer::unavailable("the `coprocess` handler is not built yet")
    }
}
