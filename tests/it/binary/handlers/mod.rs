//! The handlers that a config can name, through the built binary on local feeds.

mod coprocess;
mod examples;
mod exec;
mod file;
mod forward;
mod http;
mod job;
#[cfg(target_os = "linux")]
mod processes;
