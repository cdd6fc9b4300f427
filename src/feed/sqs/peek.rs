//! Shows a queue's messages. SQS can only do that by delivering them, so they
//! stay hidden while the peek lasts and are given back at its end.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::batch::{self, Handle, MAX_ENTRIES};
use super::queue::Queue;
use super::reader::SHORT_WAIT;
use crate::Unit;
use crate::feed::FeedError;

/// How long the messages stay hidden if the peek is cut short.
const LEASE: Duration = Duration::from_secs(30);

type Visit<'a> = dyn FnMut(Unit) -> bool + Send + 'a;
/// The newest handle of each message id.
type Taken = HashMap<String, String>;

pub(super) async fn peek(queue: &Queue, visit: &mut Visit<'_>) -> Result<(), FeedError> {
    let mut taken = Taken::default();
    let shown = show(queue, visit, &mut taken).await;
    let mut failures = batch::hide_with_retries(queue, handles(&taken), Duration::ZERO).await;
    failures.retain(|failure| batch::is_transient(failure) || failure.1.is_fatal());
    shown.and(failures.pop().map_or(Ok(()), |(_, error)| Err(error)))
}

async fn show(queue: &Queue, visit: &mut Visit<'_>, taken: &mut Taken) -> Result<(), FeedError> {
    let mut renewed = Instant::now();
    let mut wanted = true;
    while wanted {
        if renewed.elapsed() > LEASE / 3 {
            renewed = Instant::now();
            // A message whose renewal fails only comes again, and is recognised.
            batch::hide(queue, &handles(taken), LEASE).await;
        }
        let arrivals = queue.receive(MAX_ENTRIES, SHORT_WAIT, LEASE).await?;
        wanted = !arrivals.is_empty();
        for arrival in arrivals {
            if taken.insert(arrival.id, arrival.handle).is_none() && wanted {
                wanted = visit(arrival.unit);
            }
        }
    }
    Ok(())
}

fn handles(taken: &Taken) -> Vec<Handle> {
    taken.values().cloned().enumerate().collect()
}
