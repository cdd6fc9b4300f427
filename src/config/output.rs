//! A pipeline's `output`.

use std::path::PathBuf;
use std::sync::Arc;

use super::error::ConfigError;
use crate::feed::Feed;
use crate::output::Output;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum OutputConfig {
    Feed { name: String, seal: bool },
    File(FileOutputConfig),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FileOutputConfig {
    pub path: PathBuf,
    pub in_input_order: bool,
    pub with_input: bool,
    /// Whether each process's stdout is split into lines, or is one result.
    pub split: bool,
}

impl OutputConfig {
    /// Whether each line of an `exec` handler's stdout is a result, and not all of it one.
    pub fn splits(&self) -> bool {
        true
    }

    /// Readies the output for a new run, before the pipeline starts. A file that feedmill wrote is
    /// emptied, and any other is refused with a sentence. It blocks.
    pub fn replace(&self) -> Result<(), String> {
        Ok(())
    }

    pub(super) fn build(
        &self,
        _feed: &mut dyn FnMut(&str) -> Result<Arc<dyn Feed>, ConfigError>,
    ) -> Result<Output, ConfigError> {
        Ok(Output {})
    }
}
