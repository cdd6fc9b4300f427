//! The keys of the steps that come before a pipeline's handler.

use super::reader::Table;
use crate::engine::Rules;
use crate::step::Steps;

/// Reads `decode`, `transform`, `filter` and `dedupe`.
pub(super) fn read_steps(_table: &mut Table<'_>, _rules: &mut Rules, _may_store: bool) -> Steps {
    Steps::default()
}
