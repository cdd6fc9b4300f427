//! Taking partitions, handing them over, and losing them.

use super::ending::verdict;
use super::script::{SECOND, Script, subscribed, unstarted};
use crate::engine::{OnFailure, OrderBy, Setup, Until};

fn with_partitions(setup: &mut Setup, count: u32) {
    (setup.feeds.terms.log, setup.feeds.terms.partitions) = (true, count);
    setup.settings.rules.order_by = Some(OrderBy::Key);
}

/// The only worker of two partitions, which has both.
fn alone(change: impl FnOnce(&mut Setup)) -> Script {
    let mut script = subscribed(|setup, _| {
        with_partitions(setup, 2);
        change(setup);
    });
    script.skip(&["roster 0 of 1", "taken 0", "taken 1"]);
    script
}

#[test]
fn a_worker_asks_for_its_share_until_it_has_it() {
    subscribed(|setup, _| with_partitions(setup, 5)).play(
        "roster 1 of 3 => Take(1); Take(4)
         taken 1 held
         state         => Standby
         taken 4
         state         => Active
         wait 199ms
         wait 1ms      => Take(1)
         taken 1 retry => log FeedUnreachable
         state         => Reconnecting
         wait 1s       => Take(1)
         taken 1       => log Reconnected
         roster 1 of 3
         wait 10s",
    );
}

#[test]
fn a_worker_with_no_share_stands_by_until_another_leaves() {
    subscribed(|setup, _| with_partitions(setup, 1)).play(
        "roster 1 of 2
         state         => Standby
         roster 0 of 1 => Take(0)",
    );
}

#[test]
fn a_handover_finishes_what_runs_and_gives_back_what_waits_while_other_partitions_go_on() {
    alone(|_| {}).play(
        "from 1 a1     => run 1: a1
         from 1 a2 b3
         from 0 c1
         roster 0 of 2 => StopReading(1)
         from 1 a4
         from 1        => GiveBack(0ns) a2 b3 a4
         settled
         1: done       => run 2: c1; Ack a1
         settled       => Release(1)
         released 1    => log PartitionReleased",
    );
}

#[test]
fn a_unit_that_fails_during_a_handover_goes_back_and_its_key_is_free_when_the_partition_returns() {
    alone(|_| {}).play(
        "from 1 a1     => run 1: a1
         roster 0 of 2 => StopReading(1)
         from 1
         roster 0 of 1
         1: a1=retry   => GiveBack(0ns) a1
         settled       => Release(1)
         released 1    => log PartitionReleased; Take(1)
         taken 1
         from 1 a1     => run 2: a1",
    );
}

#[test]
fn a_unit_that_was_left_goes_back_with_those_behind_it() {
    let mut script = alone(|setup| setup.on_failure = OnFailure::Stay);
    script.skip(&["from 1 a1! a2", "roster 0 of 2"]).play(
        "from 1  => GiveBack(0ns) a1 a2
         settled => Release(1)",
    );
}

#[test]
fn a_split_unit_that_has_begun_is_finished_before_its_partition_goes() {
    let mut script = alone(|setup| {
        (
            setup.settings.rules.has_steps,
            setup.settings.rules.batch.size,
        ) = (true, 1);
    });
    script.play(
        "from 1 a1 b2     => Step a1 b2
         stepped x,y same => run 1: x
         roster 0 of 2    => StopReading(1)
         from 1           => GiveBack(0ns) b2
         settled
         1: done          => run 2: y
         2: done          => Ack a1
         settled          => Release(1)",
    );
}

#[test]
fn a_run_with_a_limit_takes_another_unit_for_one_that_it_hands_over() {
    alone(|setup| setup.settings.end.limit = Some(1)).play(
        "from 1 a1     => run 1: a1
         1: a1=1h
         credit        => 0
         roster 0 of 2 => StopReading(1)
         from 1        => GiveBack(0ns) a1
         credit        => 1",
    );
}

#[test]
fn a_worker_that_wakes_after_its_lease_settles_and_starts_nothing() {
    let mut script = alone(|_| {});
    script.play("from 1 a1 => run 1: a1\nfrom 1 a2");
    script.freeze(20 * SECOND).play(
        "1: done => Unsubscribe; log FeedUnreachable
         wait 1s => Subscribe",
    );
}

#[test]
fn a_release_that_fails_ends_the_subscription() {
    alone(|_| {}).play(
        "roster 0 of 2    => StopReading(1)
         from 1           => Release(1)
         released 1 retry => Unsubscribe; log FeedUnreachable",
    );
}

#[test]
fn order_by_feed_orders_each_partition_by_itself() {
    let mut script = alone(|setup| {
        let rules = &mut setup.settings.rules;
        (rules.order_by, rules.concurrency.min, rules.concurrency.max) =
            (Some(OrderBy::Feed), 2, 2);
    });
    script.play("from 0 a1 => run 1: a1\nfrom 0 b2\nfrom 1 c1 => run 2: c1");
}

#[test]
fn a_job_catches_up_with_the_end_of_each_partition() {
    let mut script = unstarted(|setup, _| {
        with_partitions(setup, 2);
        setup.settings.end.when = Until::CaughtUp;
    });
    script.skip(&["begin", "end 2 9", "started", "subscribed"]);
    script.skip(&["roster 0 of 1", "taken 0", "taken 1"]).play(
        "from 0 a1 a2     => StopReading(0); run 1: a1
         from 0
         1: done          => Ack a1
         settled
         wait 10ms        => Read(Depth)
         depths 7@2 1@8
         from 1 b8        => run 2: b8
         2: done          => Ack b8
         settled
         wait 10ms        => Read(Depth)
         depths 7@2 3@9   => Read(DeadLetters)
         depth 0          => Read(Audit)
         audited          => StopReading",
    );
    assert_eq!(verdict(&mut script), "Completed");
}
