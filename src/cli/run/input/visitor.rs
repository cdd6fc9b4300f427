//! A short stay among a durable's workers, since only a worker may create it or open a partition.

use std::pin::pin;
use std::time::Duration;

use tokio::time::timeout;

use crate::cli::partitions::for_each;
use crate::feed::{Durable, Feed, FeedError, Member, Start, Subscribe, Subscription};

const LEAVING: Duration = Duration::from_secs(5);

/// A new durable that starts at `next` must exist before the input, or it would pass over all of it.
pub(super) async fn create_durable(feed: &dyn Feed, durable: &Durable) -> Result<(), FeedError> {
    if durable.start != Start::Next {
        return Ok(());
    }
    let (mut request, partitions) = (Subscribe::new(durable.clone()), feed.terms().partitions);
    if partitions == 0 {
        return close(feed.subscribe(&request).await?).await;
    }
    (request.prefetch, request.hold.units) = (1, 1);
    let open_each = async |member: &dyn Member| {
        let open = async |number| close(member.take(number, &request).await?).await;
        for_each(0..partitions, open).await.map(drop)
    };
    as_member(feed, &request, open_each).await
}

/// With none, another worker has it open, and so has created it.
async fn close(subscription: Option<Subscription>) -> Result<(), FeedError> {
    if let Some(mut subscription) = subscription {
        subscription.reader.stop().await?;
        subscription.settler.close().await?;
    }
    Ok(())
}

/// Does `work` as a member, and leaves. It fails if the membership is lost meanwhile.
pub(super) async fn as_member<T>(
    feed: &dyn Feed,
    request: &Subscribe,
    work: impl AsyncFnOnce(&dyn Member) -> Result<T, FeedError>,
) -> Result<T, FeedError> {
    let member = feed.join(request).await?;
    member.roster().await?;
    let mut stay = pin!(async {
        loop {
            if let Err(lost) = member.roster().await {
                return lost;
            }
        }
    });
    let done = tokio::select! {
        done = work(&*member) => done,
        lost = &mut stay => return Err(lost),
    };
    // A member that fails to leave is gone within a lease.
    tokio::select! {
        _ = timeout(LEAVING, member.leave()) => {}
        _ = stay => {}
    }
    done
}
