//! Prints results. What is printed cannot be taken back, so a crash may repeat some.

use std::sync::Arc;

use async_trait::async_trait;

use super::contract::{Parcel, Unstored, Writer};
use super::lines::{self, NO_FEED};
use crate::feed::FeedError;
use crate::handler::{HandlerError, write_stdout};

pub(super) struct StdoutWriter {
    is_verbatim: bool,
}

impl StdoutWriter {
    pub fn new(is_verbatim: bool) -> Self {
        Self { is_verbatim }
    }
}

#[async_trait]
impl Writer for StdoutWriter {
    async fn start(&self) -> Result<(), HandlerError> {
        Ok(())
    }

    async fn write(&self, parcels: Vec<Arc<Parcel>>) -> Result<Unstored, FeedError> {
        let (mut out, mut unstored, mut first) = (Vec::new(), Unstored::default(), 0);
        for parcel in &parcels {
            let indexes = first..first + parcel.results.len();
            first = indexes.end;
            if self.is_verbatim {
                (parcel.results.iter()).for_each(|result| out.extend_from_slice(&result.body));
            } else if let Err(error) = lines::write(&mut out, parcel) {
                (unstored.failed).extend(indexes.map(|index| (index, error.clone())));
            }
        }
        let written = write_stdout(out).await;
        written.map_err(|error| FeedError::retry(NO_FEED, error))?;
        Ok(unstored)
    }

    async fn completed(&self) -> Result<(), HandlerError> {
        Ok(())
    }

    async fn stop(&self) {}
}
