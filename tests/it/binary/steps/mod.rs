//! `decode`, `transform`, `filter` and `dedupe`.
