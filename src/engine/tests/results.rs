//! Results, on their way to an output.

use std::time::Duration;

use super::script::{Script, subscribed};
use crate::engine::{Dedupe, OrderBy, Rules};
use crate::output::OutputTerms;

fn with_output(change: impl FnOnce(&mut Rules)) -> Script {
    subscribed(|setup, _| {
        setup.feeds.terms.log = true;
        setup.settings.rules.output = Some(OutputTerms::default());
        change(&mut setup.settings.rules);
    })
}

fn into_a_file(in_input_order: bool) -> Script {
    with_output(|rules| {
        rules.output = Some(OutputTerms {
            exactly_once: true,
            in_input_order,
            with_input: false,
        });
        (rules.batch.size, rules.concurrency) = (2, 2.into());
    })
}

#[test]
fn a_unit_is_settled_only_after_its_results_and_those_of_a_failed_unit_are_dropped() {
    with_output(|_| {}).play(
        "receive a b c                 => run 1: a b c
         1: c=reject with c:z a:x a:y  => Ack b; Store x y; Write c
         settled
         stored                        => Ack a",
    );
}

#[test]
fn only_the_results_that_failed_are_written_again_and_the_handler_does_not_run() {
    with_output(|_| {}).play(
        "receive a b              => run 1: a b
         1: done with a:x a:y b:z => Store x y z
         stored x=retry           => log OutputUnreachable; Ack b
         settled
         wait 1s                  => Store x
         stored                   => log Reconnected; Ack a",
    );
}

#[test]
fn under_order_a_key_waits_for_its_results_and_later_ones_go_again_behind_one_that_failed() {
    with_output(|rules| rules.order_by = Some(OrderBy::Key)).play(
        "receive a1 a2 b1                 => run 1: a1 a2 b1
         receive a3
         1: done with a1:w a1:x a2:y b1:z => Store w x y z
         stored x=retry                   => log OutputUnreachable; Ack b1
         settled
         wait 1s                          => Store x y
         stored                           => log Reconnected; run 2: a3; Ack a1 a2",
    );
}

#[test]
fn a_refused_result_dead_letters_its_unit_and_a_shared_one_halves_the_batch() {
    with_output(|_| {}).play(
        "receive a b    => run 1: a b
         1: done with x => Store x
         stored x=skip  => run 2: a
         2: done with y => run 3: b; Store y
         stored y=skip  => Write a",
    );
}

#[test]
fn a_fatal_error_of_the_output_dead_letters_nothing() {
    with_output(|_| {}).play(
        "receive a        => run 1: a
         1: done with a:x => Store x
         stored x=fatal   => StopReading
         reader stopped   => GiveBack(0ns) a",
    );
}

#[test]
fn a_result_for_no_unit_of_the_batch_fails_the_batch() {
    with_output(|_| {}).play(
        "receive a b      => run 1: a b
         1: done with q:x => run 2: a",
    );
}

#[test]
fn no_batch_starts_while_results_fill_hold() {
    with_output(|rules| (rules.batch.size, rules.hold_bytes) = (1, Some(100))).play(
        "receive a b      => run 1: a
         1: done with a:x => Store x
         stored           => run 2: b; Ack a",
    );
}

#[test]
fn units_run_again_if_they_shared_results_with_one_that_the_file_has() {
    into_a_file(false).play(
        "receive a b    => run 1: a b
         1: done with x => Store x
         stored again 1 => run 2: b; Ack a",
    );
}

#[test]
fn in_input_order_results_wait_for_earlier_units_and_a_letter_leaves_a_gap() {
    into_a_file(true).play(
        "receive a b c d          => run 1: a b; run 2: c d
         2: done with c:y d:z
         1: b=reject with a:w     => Store w; Write b
         stored                   => Ack a
         written                  => log DeadLettered; Store y z",
    );
}

#[test]
fn in_input_order_a_stop_writes_nothing_past_a_unit_that_must_wait() {
    into_a_file(true).play(
        "receive a b         => run 1: a b
         1: a=1h with b:x
         stop                => log Stopping; StopReading
         reader stopped      => GiveBack(0ns) a b",
    );
}

/// Units of one key are twins.
fn deduping_in_input_order() -> Script {
    with_output(|rules| {
        let (by, window) = (OrderBy::Key, Duration::MAX);
        rules.dedupe = Some(Dedupe { by, window });
        (rules.output.iter_mut()).for_each(|terms| terms.in_input_order = true);
    })
}

#[test]
fn in_input_order_a_twin_does_not_write_in_place_of_a_result_that_a_stop_gave_up() {
    deduping_in_input_order().play(
        "receive a1 a2     => record 0, ask 2
         seen no no        => run 1: a1
         receive b1        => record 0, ask 1
         seen no
         1: done with a1:x => run 2: b1; Store x
         stored x=retry    => log OutputUnreachable
         stop              => log Stopping; StopReading
         reader stopped
         2: done           => run 3: a2; record 1, ask 0
         3: done with a2:y
         wait 1s",
    );
}

#[test]
fn in_input_order_a_twin_holds_nothing_up_once_the_first_has_had_its_turn() {
    deduping_in_input_order().play(
        "receive a1 a2 b1       => record 0, ask 3
         seen no no no          => run 1: a1 b1
         1: done with a1:x b1:y => Store x y",
    );
}
