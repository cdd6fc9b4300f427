//! The handlers that a config can name, through the built binary on local feeds.

mod coprocess;
mod examples;
mod exec;
mod file;
mod forward;
mod http;
mod job;
mod lambda;
mod placeholders;
mod prints;
#[cfg(target_os = "linux")]
mod processes;
mod results;
mod trial;
