//! A retention policy of your own, with state, on a local feed.
//!
//! `cargo run --example custom_retention`

use feedmill::feed::{LocalFeed, LocalOptions};
use feedmill::retention::{Keep, Policy, Statistics};
use feedmill::{Feed, Unit};

/// Lets the log grow to `high` entries, then cuts it back to `low`.
struct Watermarks {
    low: u64,
    high: u64,
}

impl Policy for Watermarks {
    /// Whether a cut is under way.
    type State = bool;

    fn initial(&self) -> bool {
        false
    }

    fn retain(&self, cutting: bool, statistics: &Statistics<'_>) -> (bool, bool) {
        let cutting = (cutting || statistics.length >= self.high) && statistics.newer >= self.low;
        (cutting, !cutting)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let state = tempfile::tempdir()?;
    let mut options = LocalOptions::new(state.path());
    options.keep = Keep::new(Watermarks {
        low: 100,
        high: 1000,
    });
    let feed = LocalFeed::new("events", options);
    let publisher = feed.publisher().await?;

    for round in 1..=6 {
        let refused = publisher.publish(&vec![Unit::new("event"); 400]).await?;
        assert!(refused.is_empty());
        // A running pipeline trims its feed by itself.
        feed.trim().await?;

        let mut retained = 0;
        let mut count = |_| {
            retained += 1;
            true
        };
        feed.peek(None, &mut count).await?;
        println!("{} published, {retained} retained", round * 400);
    }
    Ok(())
}
