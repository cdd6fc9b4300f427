//! Waits on conditions, with a deadline that only a broken test reaches.

use std::time::Duration;

/// Long enough for a machine that is running every other test too.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub(super) const POLL: Duration = Duration::from_millis(25);

/// Awaits `future`, and panics with `what` if it takes too long.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(PATIENCE, future).await;
    result.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Calls `probe` until it finds something: `eventually("a marker", async || read().await).await`.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            tokio::time::sleep(POLL).await;
        }
    })
    .await
}

/// Waits until `condition` holds.
pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, async || condition().then_some(())).await;
}
