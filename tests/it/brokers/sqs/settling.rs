//! Deletes and renewals under partial failures, duplicates and stale receipts.

use std::time::Duration;

use feedmill::feed::{Remedy, Settlement};

use super::strict::{DELETE, Fault, HIDE, RECEIVE, THROTTLE, When};
use super::{PLENTY, Queue, entries, numbered, receipts, take};
use crate::support::remedies;

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn entries_that_fail_inside_a_200_are_reported_and_not_settled() {
    let queue = Queue::standard().await;
    queue.publish(&numbered(4)).await;
    let mut subscription = queue.subscribe().await;
    let held = receipts(&take(&mut subscription, 4).await);

    queue
        .proxy
        .inject(DELETE, Fault::FailEntries, When::Next(1));
    let failures = subscription
        .settler
        .settle(&Settlement::Ack, &held)
        .await
        .unwrap();
    assert_eq!(
        remedies(&failures),
        [(0, Remedy::Retry), (2, Remedy::Retry)]
    );
    assert_eq!(queue.counts().await, (0, 2));

    assert_eq!(
        subscription.settler.settle(&Settlement::Ack, &held).await,
        Ok(vec![])
    );
    assert_eq!(entries(&queue.proxy.calls(DELETE)[1..]).len(), 2);
    assert_eq!(queue.counts().await, (0, 0));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_backlog_of_deletes_goes_out_in_calls_of_ten() {
    let queue = Queue::standard().await;
    queue.publish(&numbered(35)).await;
    let mut subscription = queue.subscribe().await;
    let held = receipts(&take(&mut subscription, 35).await);

    queue.proxy.inject(DELETE, THROTTLE, When::Always);
    let error = subscription
        .settler
        .settle(&Settlement::Ack, &held)
        .await
        .unwrap_err();
    assert_eq!(error.remedy(), Remedy::Retry);
    queue.proxy.heal();
    let before = queue.proxy.calls(DELETE).len();
    assert_eq!(
        subscription.settler.settle(&Settlement::Ack, &held).await,
        Ok(vec![])
    );
    assert_eq!(queue.proxy.calls(DELETE).len() - before, 4);
    assert_eq!(queue.counts().await, (0, 0));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_message_delivered_again_is_handed_over_once_and_deleted_by_its_newest_receipt() {
    let queue = Queue::standard().await;
    queue.publish(&numbered(1)).await;
    let mut subscription = queue.subscribe().await;
    // The first copy shares a batch with the original, and the second comes while it is held.
    queue.proxy.inject(RECEIVE, Fault::Duplicate, When::Next(2));
    let held = receipts(&take(&mut subscription, 1).await);
    assert!(
        subscription
            .reader
            .try_receive(PLENTY)
            .await
            .unwrap()
            .deliveries
            .is_empty()
    );

    assert_eq!(subscription.settler.renew(&held).await, Ok(vec![]));
    assert_eq!(
        subscription.settler.settle(&Settlement::Ack, &held).await,
        Ok(vec![])
    );
    assert_eq!(
        entries(&queue.proxy.calls(DELETE))[0]["ReceiptHandle"],
        "duplicate-2"
    );
    assert_eq!(queue.counts().await, (0, 0));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_stale_receipt_or_the_twelve_hour_limit_skips_only_that_entry() {
    let queue = Queue::standard().await;
    let mut subscription = queue.subscribe().await;
    queue.publish(&numbered(1)).await;
    let mut held = receipts(&take(&mut subscription, 1).await);
    queue.proxy.age(Duration::from_mins(11 * 60 + 55));
    queue.publish(&numbered(1)).await;
    held.extend(receipts(&take(&mut subscription, 1).await));

    let failures = subscription.settler.renew(&held).await.unwrap();
    assert_eq!(remedies(&failures), [(0, Remedy::Skip)]);
    queue
        .proxy
        .inject(DELETE, Fault::StaleReceipts, When::Next(1));
    let failures = subscription
        .settler
        .settle(&Settlement::Ack, &held)
        .await
        .unwrap();
    assert_eq!(remedies(&failures), [(0, Remedy::Skip)]);
    assert_eq!(queue.counts().await, (0, 1));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn the_longest_delay_is_one_that_sqs_accepts() {
    let queue = Queue::standard().await;
    queue.publish(&numbered(1)).await;
    let mut subscription = queue.subscribe().await;
    let held = receipts(&take(&mut subscription, 1).await);
    queue.proxy.age(Duration::from_mins(30));
    let longest = Settlement::GiveBack(subscription.limits.max_delay.unwrap());
    assert_eq!(
        subscription.settler.settle(&longest, &held).await,
        Ok(vec![])
    );
    assert_eq!(
        entries(&queue.proxy.calls(HIDE))[0]["VisibilityTimeout"],
        11 * 3600
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_copy_that_arrives_after_the_delete_is_deleted_and_not_handed_over() {
    let queue = Queue::standard().await;
    queue.publish(&numbered(1)).await;
    let mut subscription = queue.subscribe().await;
    let held = receipts(&take(&mut subscription, 1).await);
    // A newer receipt exists by the time of the delete, which therefore does nothing.
    queue.proxy.inject(RECEIVE, Fault::Duplicate, When::Always);
    take(&mut queue.subscribe().await, 1).await;
    let acked = subscription.settler.settle(&Settlement::Ack, &held).await;
    assert_eq!((acked, queue.counts().await), (Ok(vec![]), (0, 1)));

    let received = subscription.reader.try_receive(PLENTY).await.unwrap();
    assert_eq!(
        (received.deliveries.len(), queue.counts().await),
        (0, (0, 0))
    );
}
