//! What the parts that hold units are told when a subscription opens.

use std::sync::Arc;

use super::identity::Origins;
use super::rules::{OnFailure, Rules};

pub(super) struct Policy<'a> {
    pub pipeline: &'a Arc<str>,
    pub rules: &'a Rules,
    pub on_failure: OnFailure,
    pub has_store: bool,
    pub origins: Origins,
}
