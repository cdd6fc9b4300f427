//! The options that every command takes.

use std::path::PathBuf;

use super::{Failure, log};
use crate::config::{Config, ConfigError};

/// The options that every command takes.
#[derive(Clone, clap::Args)]
pub(super) struct Global {
    /// The config file [default: $FEEDMILL_CONFIG, ./feedmill.toml or /etc/feedmill/feedmill.toml]
    #[arg(short, long, global = true, value_name = "FILE", display_order = 100)]
    pub config: Option<PathBuf>,
}

impl Global {
    /// Finds the config and reads it.
    pub fn read(&self) -> Result<Config, ConfigError> {
        Config::load(Config::locate(self.config.as_deref())?)
    }

    /// Reads the config, applies its `[log]` and logs its warnings.
    pub fn load(&self) -> Result<Config, Failure> {
        let config = self.read()?;
        log::configure(config.log);
        config.log_warnings();
        Ok(config)
    }
}
