//! Why a daemon did not start.

use std::io;
use std::net::SocketAddr;

use crate::config::ConfigError;

/// Why a [`Daemon`](crate::Daemon) did not start. Nothing was consumed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The config has only feeds.
    #[error("the config has nothing under [pipelines] to run")]
    NoPipelines,
    /// A pipeline names a program or a Rust handler that is not there,
    /// or has parked units in a local store that it no longer uses.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The admin endpoint cannot listen.
    #[error("the admin endpoint cannot listen on {0}: {1}")]
    Admin(SocketAddr, io::Error),
}
