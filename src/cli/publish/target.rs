//! What `publish`, `seal` and `unseal` share: the feed that they write to, and the ids of runs.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::cli::{Failure, Global};
use crate::config::{Config, Feeds};
use crate::feed::{Feed, Marker};

/// The feed that a producer's command writes to.
#[derive(clap::Args)]
pub struct Target {
    /// A name under [feeds]
    pub feed: String,
    /// Fail when the broker cannot be reached for this long
    #[arg(long, value_name = "D", default_value = "2m", value_parser = humantime::parse_duration, display_order = 99)]
    pub unreachable_after: Duration,
}

impl Target {
    pub fn feed(&self, global: &Global) -> Result<Arc<dyn Feed>, Failure> {
        Ok(Feeds::new(&global.load()?).get(&self.feed)?)
    }

    pub fn feed_for_units(&self, global: &Global) -> Result<Arc<dyn Feed>, Failure> {
        let config = global.load()?;
        refuse_if_only_read(&config, &self.feed)?;
        Ok(Feeds::new(&config).get(&self.feed)?)
    }
}

pub fn refuse_if_only_read(config: &Config, feed: &str) -> Result<(), Failure> {
    let refusal = config
        .feeds
        .get(feed)
        .and_then(|it| it.refuses_publishing(feed));
    refusal.map_or(Ok(()), |why| Err(Failure::usage(why)))
}

/// The marker of this run, or of a new one.
pub fn marker(run: Option<String>) -> Marker {
    Marker::new(run.unwrap_or_else(|| {
        format!(
            "{}-{:06x}",
            Timestamp::now().strftime("%Y%m%dT%H%M%SZ"),
            fastrand::u32(..1 << 24)
        )
    }))
}

/// Accepts what every feed's marker can hold, so that no run fails at its very end for its name.
pub fn run_id(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.:/=+-@".contains(c);
    if (1..=128).contains(&text.len()) && text.chars().all(allowed) {
        Ok(text.into())
    } else {
        Err("a run's id is 1 to 128 letters, digits and any of _.:/=+-@")
    }
}
