//! Several workers on one backlog.

crate::support::on_feeds! {
    [local, each_client] cases: four_workers_share_a_backlog_and_none_ends_before_all_is_done;
}

mod cases {
    use std::time::Duration;

    use crate::every_feed::crash::crew::Crew;
    use crate::support::{Kind, Site};

    const BACKLOG: usize = 200;

    pub async fn four_workers_share_a_backlog_and_none_ends_before_all_is_done(kind: Kind) {
        let site = Site::new(kind).await;
        let mut crew = Crew::new(&site, 4);
        crew.lease("10m");
        let mut producer = crew.producer();
        producer.publish(BACKLOG).await;
        crew.seal(&producer).await;

        // A RabbitMQ stream has one active worker, and the others stand by.
        let sharers = if matches!(kind, Kind::Stream(_)) {
            1
        } else {
            4
        };
        for slot in crew.slots() {
            crew.close_gate(slot);
            crew.start(slot);
            crew.until("the worker's first batch", |crew| {
                if slot < sharers {
                    crew.is_busy(slot)
                } else {
                    crew.logged(slot, "standby") > 0
                }
            })
            .await;
        }

        // The first keeps its batch, and may not have taken more than an equal share.
        (1..4).for_each(|slot| crew.open_gate(slot));
        let kept = BACKLOG / sharers;
        crew.until("the others' shares", |crew| {
            crew.ledger().owed().len() <= kept
        })
        .await;
        // Only time can show that they do not end. This is four of the job's windows.
        crew.watch(Duration::from_secs(4)).await;
        assert_eq!(crew.completions, 0);

        crew.open_gate(0);
        crew.finish().await;
        let ledger = crew.ledger();
        assert_eq!((crew.completions, ledger.repeated()), (4, 0));
        let at_work = ledger.shares.iter().filter(|share| **share > 0);
        assert_eq!(at_work.count(), sharers, "{:?}", ledger.shares);
    }
}
