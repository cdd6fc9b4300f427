//! Units that keep others waiting: what is remembered of them, and what the pipeline says.

use super::script::{SECOND, Script, subscribed};
use crate::engine::OrderBy;

/// It holds four units, in order by key, and a retry takes an hour.
fn small(concurrency: usize) -> Script {
    subscribed(|setup, _| {
        let rules = &mut setup.settings.rules;
        (rules.order_by, rules.hold_units) = (Some(OrderBy::Key), Some(4));
        (rules.batch.size, rules.concurrency) = (1, concurrency.into());
        rules.schedule = vec![SECOND * 3600];
    })
}

#[test]
fn a_key_that_fills_hold_is_named_and_blocks_the_pipeline() {
    small(1).play(
        r#"receive a1 a2 a3 a4 => run 1: a1
           1: failed
           wait 29s
           state   => Active
           wait 1s => log `hold` is full while a handler is idle; of its 4 units there are 4 of key "a", 1 waiting for a retry
           state   => Blocked"#,
    );
}

#[test]
fn a_slow_key_that_fills_hold_is_named_but_does_not_block() {
    small(2).play(
        r#"receive a1 a2 a3 a4 => run 1: a1
           wait 30s => log `hold` is full while a handler is idle; of its 4 units there are 3 of key "a"
           state    => Active"#,
    );
    small(1).play("receive a1 a2 a3 a4 => run 1: a1\nwait 4m\nstate => Active");
}

#[test]
fn a_reconnect_forgets_neither_the_halving_nor_the_attempts() {
    let reconnect = ["receive fails reopen", "wait 200ms", "subscribed"];
    let mut script = subscribed(|_, _| {});
    script
        .play("receive a b c d => run 1: a b c d\n1: failed => run 2: a b")
        .skip(&reconnect)
        .play("2: failed\nreceive a b c d => run 3: a b\n3: failed => run 4: a\n4: failed => run 5: b")
        .skip(&reconnect)
        .play(
            "5: done
             receive a b c d => run 6: b
             6: done         => run 7: c d; Ack b
             7: done
             wait 1s         => run 8: a'",
        );
}

#[test]
fn after_unavailable_another_unit_is_tried_at_once_and_the_first_then_waits_alone() {
    subscribed(|setup, _| setup.settings.rules.batch.size = 1).play(
        "receive a b c  => run 1: a
         1: unavailable => log BreakerOpened; run 2: b
         2: done        => log BreakerClosed; run 3: a; Ack b
         3: unavailable => run 4: c
         state          => Active
         4: done
         wait 1s        => run 5: a",
    );
}

#[test]
fn a_paused_key_is_probed_alone_and_its_units_take_turns() {
    subscribed(|setup, _| setup.settings.rules.breaker_by = Some(OrderBy::Key)).play(
        "receive a1 b1 a2 b2          => run 1: a1 b1 a2 b2
         1: a1=unavailable a2=unavailable => log KeyPaused; Ack b1 b2
         receive a3 b3                => run 2: b3
         2: done
         state                        => Active
         wait 1s                      => run 3: a1
         3: unavailable 1h
         wait 59m
         wait 1m                      => run 4: a2
         4: done                      => log KeyResumed; run 5: a1 a3",
    );
}

#[test]
fn under_breaker_by_any_answer_ends_the_pause_for_a_handler_that_could_not_start() {
    subscribed(|setup, _| setup.settings.rules.breaker_by = Some(OrderBy::Key)).play(
        "receive a1 b1   => run 1: a1 b1
         1: cannot-start => log BreakerOpened
         wait 1s         => run 2: a1
         2: failed       => log BreakerClosed; run 3: b1",
    );
}

#[test]
fn a_high_delivery_count_isolates_and_names_a_unit_but_costs_it_no_attempt() {
    subscribed(|_, _| {}).play(
        "receive a+++ b+++++++ c => run 1: a
         1: done                 => log Suspected; run 2: b; Ack a",
    );
}

#[test]
fn a_selector_that_finds_nothing_gets_one_warning() {
    let mut script = subscribed(|setup, _| {
        setup.settings.rules.order_by = Some(OrderBy::Header("tenant".into()));
    });
    let warnings = script.step(&format!("receive {}", "a ".repeat(300)));
    assert_eq!(warnings.matches("SelectorFindsNothing").count(), 1);
}

#[test]
fn a_unit_that_keeps_asking_for_a_pause_lets_the_others_go_first_after_it() {
    let mut script = subscribed(|setup, _| setup.settings.rules.batch.size = 1);
    script.skip(&[
        "receive a b c",
        "1: unavailable 1m",
        "wait 1m",
        "2: done",
        "settled",
    ]);
    script.play(
        "3: unavailable 1m
         wait 1m => run 4: c",
    );
}
