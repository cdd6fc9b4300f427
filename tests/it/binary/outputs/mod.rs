//! Results that go to a feed or a file, with the built binary and local feeds.

mod config;
