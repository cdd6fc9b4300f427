//! Steps on every feed.
