//! Steps and `dedupe`.

use super::script::{SECOND, Script, subscribed};
use crate::engine::OnFailure;
use crate::engine::{Dedupe, OrderBy, Redrive, Setup};

fn with_steps(change: impl FnOnce(&mut Setup)) -> Script {
    subscribed(|setup, limits| {
        (setup.settings.rules.has_steps, limits.lease) = (true, Some(8 * SECOND));
        change(setup);
    })
}

/// Units of one key are twins.
fn deduping() -> Script {
    subscribed(|setup, _| {
        let (by, window) = (OrderBy::Key, SECOND);
        setup.settings.rules.dedupe = Some(Dedupe { by, window });
    })
}

#[test]
fn each_unit_goes_on_is_dropped_or_is_dead_lettered_as_it_arrived() {
    with_steps(|_| {}).play(
        "receive a b c d        => Step a b c d
         stepped drop same fail => run 1: b; Write c@steps; Step d
         stepped x
         1: done                => run 2: x; Ack b a
         written                => log DeadLettered
         2: x=reject            => Write x@handler",
    );
}

#[test]
fn a_dropped_unit_waits_for_no_neighbour_where_there_is_none() {
    with_steps(|_| {}).play(
        "receive a b       => Step a b
         stepped drop drop => Ack a b",
    );
}

#[test]
fn a_source_keeps_its_lease_through_the_steps_and_until_every_part_is_settled() {
    with_steps(|setup| setup.settings.rules.batch.size = 2).play(
        "receive a     => Step a
         wait 2s       => Renew a
         renewed
         stepped x,y,z => run 1: x y
         1: y=reject   => run 2: z; Write y@handler
         2: done
         wait 2s       => Renew a
         written       => log DeadLettered; Ack a",
    );
}

#[test]
fn the_steps_wait_while_what_they_have_made_fills_hold() {
    with_steps(|setup| setup.settings.rules.hold_units = Some(4)).play(
        "receive a b       => Step a b
         stepped v,w,x,y,z => run 1: v w x y
         credit            => 0
         1: done           => run 2: z; Step b",
    );
}

#[test]
fn a_stop_finishes_a_source_that_has_begun_and_gives_back_the_others_whole() {
    with_steps(|setup| setup.settings.rules.batch.size = 1).play(
        "receive a b c   => Step a b c
         stepped v,w x,y => run 1: v; Step c
         stop            => log Stopping; StopReading
         reader stopped
         stepped same
         1: done         => run 2: w
         2: done         => Ack a
         settled         => GiveBack(0ns) b c",
    );
}

#[test]
fn later_units_of_its_key_neither_hold_up_that_source_nor_overtake_each_other() {
    with_steps(|setup| {
        let rules = &mut setup.settings.rules;
        (rules.batch.size, rules.order_by) = (1, Some(OrderBy::Feed));
    })
    .play(
        "receive a b c    => Step a b c
         stepped v,w same => run 1: v; Step c
         stop             => log Stopping; StopReading
         reader stopped
         1: done          => run 2: w
         stepped same
         2: done          => Ack a
         settled          => GiveBack(0ns) b c",
    );
}

#[test]
fn a_source_goes_back_whole_if_a_part_must_wait_past_the_stop() {
    with_steps(|_| {}).play(
        "receive a      => Step a
         stepped x,y    => run 1: x y
         1: y=1h
         stop           => log Stopping; StopReading
         reader stopped => GiveBack(0ns) a",
    );
}

#[test]
fn a_redriven_letter_stays_if_any_part_of_it_fails() {
    with_steps(|setup| {
        (setup.redrive, setup.on_failure) = (Some(Redrive::default()), OnFailure::StayDead);
    })
    .play(
        "receive a   => Step a
         stepped x,y => run 1: x y
         1: y=reject => log Left",
    );
}

#[test]
fn a_duplicate_is_dropped_and_a_twin_waits_until_the_first_is_recorded() {
    deduping().play(
        "receive a1 a2 b1 => record 0, ask 3
         seen no no yes   => run 1: a1
         wait 25ms        => Ack b1
         settled
         1: done          => record 1, ask 0
         seen             => Ack a1 a2",
    );
}

#[test]
fn a_twin_runs_when_the_first_is_given_up() {
    deduping().play(
        "receive a1 a2 => record 0, ask 2
         seen no no    => run 1: a1
         1: a1=reject  => run 2: a2; Write a1",
    );
}

#[test]
fn with_the_store_down_units_wait_and_a_stop_still_settles_what_is_done() {
    deduping().play(
        "receive a      => record 0, ask 1
         seen fails     => log StoreUnreachable
         state          => Reconnecting
         wait 1s        => record 0, ask 1
         seen no        => log Reconnected; run 1: a
         1: done        => record 1, ask 0
         seen fails     => log StoreUnreachable
         stop           => log Stopping; StopReading; Ack a",
    );
}
