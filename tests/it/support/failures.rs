//! What a bulk call says of its entries.

use feedmill::feed::{Failures, Remedy};
use feedmill::{Feed, Unit};

/// Publishes in one call, and returns the units that the feed did not take.
pub async fn refusals(feed: &dyn Feed, units: &[Unit]) -> Failures {
    let publisher = feed.publisher().await.unwrap();
    publisher.publish(units).await.unwrap()
}

/// The index of each failed entry, and what to do about it.
pub fn remedies(failures: &Failures) -> Vec<(usize, Remedy)> {
    failures
        .iter()
        .map(|(index, error)| (*index, error.remedy()))
        .collect()
}
