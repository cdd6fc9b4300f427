//! The `http` handler.

use super::{Handler, HttpOptions};
use crate::unit::{Answer, Batch};

pub(crate) struct Http(HttpOptions);

impl Http {
    pub fn new(options: HttpOptions) -> Self {
        Self(options)
    }
}

#[async_trait::async_trait]
impl Handler for Http {
    async fn handle(&self, _: &Batch) -> Answer {
        Answer::unavailable("the `http` handler is not built yet")
    }
}
