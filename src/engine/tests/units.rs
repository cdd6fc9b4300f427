//! The way of a unit: outcomes, splitting, order, retries, the breaker, leases and settlement.
//! Each `'` after a unit is an attempt that it has used.

use super::script::{SECOND, Script, subscribed};
use crate::engine::{Breaker, OnFailure, OrderBy, Redrive};

fn plain() -> Script {
    subscribed(|_, _| {})
}

fn ordered(concurrency: usize) -> Script {
    subscribed(|setup, _| {
        setup.settings.rules.order_by = Some(OrderBy::Key);
        setup.settings.rules.concurrency = concurrency.into();
    })
}

#[test]
fn each_answer_sends_each_unit_its_way() {
    for (answer, actions) in [
        ("done", "Ack a b c"),
        ("b=retry", "Ack a c"),
        ("b=reject", "Ack a c; Write b"),
        ("b=unavailable c=unavailable", "log BreakerOpened; Ack a"),
        ("unfit b", "run 2: a c; Write b"),
        ("failed", "run 2: a b"),
        ("rejected", "run 2: a b"),
        ("unavailable", "log BreakerOpened"),
        ("cannot-start", "log BreakerOpened"),
        // Answers that make no sense fail the whole batch.
        ("z=reject", "run 2: a b"),
        ("unfit z", "run 2: a b"),
        ("unfit", "run 2: a b"),
    ] {
        plain().play(&format!(
            "receive a b c => run 1: a b c\n1: {answer} => {actions}"
        ));
    }
}

#[test]
fn a_batch_is_halved_until_the_bad_unit_stands_alone_and_only_it_loses_attempts() {
    plain().play(
        "receive a b c d => run 1: a b c d
         1: failed       => run 2: a b
         2: done         => run 3: c d; Ack a b
         3: failed       => run 4: c
         4: failed       => run 5: d
         5: done
         settled         => Ack d
         wait 700ms
         wait 300ms      => run 6: c'
         6: failed
         wait 2s         => run 7: c''
         7: failed       => Write c",
    );
}

#[test]
fn a_unit_is_settled_only_once_its_dead_letter_is_confirmed() {
    plain().play(
        "receive a b!    => run 1: a; Write b
         written b=retry => log FeedUnreachable
         wait 100ms      => Write b
         1: rejected
         written         => log DeadLettered; log Reconnected; Ack b; Write a
         written a=skip  => log Left
         settled
         wait 1h",
    );
}

#[test]
fn many_letters_that_failed_are_not_overtaken_and_progress_ends_their_backoff() {
    let fails = |names: &str| {
        names
            .chars()
            .map(|it| format!(" {it}=retry"))
            .collect::<String>()
    };
    let (all, most) = (fails("abcdefghijk"), fails("bcdefghijk"));
    plain()
        .skip(&["receive a! b! c! d! e! f! g! h! i! j! k!"])
        .play(&format!(
            "written {all}  => log FeedUnreachable
         receive z!
         wait 100ms     => Write a b c d e f g h i j k
         written {all}
         wait 200ms     => Write a b c d e f g h i j k
         written {most} => log DeadLettered; Ack a
         wait 100ms     => Write b c d e f g h i j k"
        ));
}

#[test]
fn a_unit_out_of_attempts_waits_for_a_later_success_or_for_quiet() {
    let one_try = || subscribed(|setup, _| setup.settings.rules.retry.attempts = 1);
    one_try().play(
        "receive a => run 1: a
         1: failed
         receive b => run 2: b
         wait 1m
         2: done   => Ack b; Write a",
    );
    one_try().play("receive a => run 1: a\n1: failed\nwait 499ms\nwait 1ms => Write a");
}

#[test]
fn with_the_breaker_off_no_evidence_is_awaited() {
    subscribed(|setup, _| {
        setup.settings.rules.retry.attempts = 1;
        setup.settings.rules.breaker = Breaker::Off;
    })
    .play("receive a => run 1: a\n1: failed => Write a");
}

#[test]
fn a_delay_is_kept_here_or_above_max_backoff_by_the_broker() {
    subscribed(|_, limits| limits.max_delay = Some(SECOND * 100)).play(
        "receive a b   => run 1: a b
         1: a=30s b=2m => GiveBack(100s) b
         wait 29s
         wait 1s       => run 2: a'",
    );
}

#[test]
fn the_rest_of_a_key_waits_for_its_failed_unit_while_other_keys_go_on() {
    ordered(2).play(
        "receive a1 b1 a2 => run 1: a1 b1 a2
         receive a3 c1    => run 2: c1
         1: a1=retry      => Ack b1
         wait 1s          => run 3: a1' a2 a3
         3: a1=reject     => Write a1
         written          => log DeadLettered; run 4: a2 a3",
    );
}

#[test]
fn halves_that_share_a_key_run_one_after_the_other() {
    ordered(2).play(
        "receive a1 a2 a3 a4 a5 => run 1: a1 a2 a3 a4
         1: failed              => run 2: a1 a2
         2: done                => run 3: a3 a4; Ack a1 a2
         3: done                => run 4: a5",
    );
}

#[test]
fn a_batch_of_a_lost_subscription_keeps_its_key_locked_and_settles_nothing() {
    ordered(2).play(
        "receive a1           => run 1: a1
         receive fails reopen => Unsubscribe; log FeedUnreachable
         wait 100ms           => Subscribe
         subscribed           => log Reconnected; log Subscribed
         receive a1 b1        => run 2: b1
         1: done              => run 3: a1",
    );
}

#[test]
fn ten_different_failures_open_the_breaker_and_their_attempts_are_refunded() {
    let mut script = subscribed(|setup, _| {
        let rules = &mut setup.settings.rules;
        (rules.batch.size, rules.retry.attempts) = (10, 1);
    });
    let all = "a=retry b=retry c=retry d=retry e=retry f=retry g=retry h=retry i=retry j=retry";
    script.play(&format!(
        "receive a b c d e f g h i j => run 1: a b c d e f g h i j
         1: {all}  => log BreakerOpened
         state     => Paused
         wait 1s   => run 2: j
         2: j=retry => log BreakerStuck
         wait 1999ms
         wait 1ms  => run 3: i
         3: done   => log BreakerClosed; run 4: a b c d e f g h j; Ack i
         state     => Active"
    ));
}

#[test]
fn no_probe_comes_before_retry_after() {
    plain().play(
        "receive a          => run 1: a
         1: unavailable 45s => log BreakerOpened
         wait 44s
         wait 1s            => run 2: a",
    );
}

#[test]
fn only_a_success_closes_the_breaker() {
    let open = || {
        let mut script = plain();
        script.skip(&["receive a", "1: unavailable"]);
        script
    };
    open().play("stop => log Stopping; StopReading\nreader stopped => GiveBack(0ns) a");
    open().play(
        "wait 1s     => run 2: a
         2: rejected => Write a
         written     => log DeadLettered; Ack a
         state       => Active
         receive b c => run 3: b
         3: failed
         state       => Paused",
    );
}

#[test]
fn every_held_unit_is_renewed_and_none_is_given_back_during_a_renewal() {
    subscribed(|setup, limits| {
        setup.settings.rules.batch.size = 1;
        limits.lease = Some(SECOND * 20);
    })
    .play(
        "receive a b c  => run 1: a
         1: a=1m        => run 2: b
         wait 5s        => Renew a b c
         renewed c=skip => log LeasesLapsed
         wait 5s        => Renew a b
         stop           => log Stopping; StopReading
         reader stopped
         renewed        => GiveBack(0ns) a c",
    );
}

#[test]
fn a_settlement_that_keeps_failing_delays_no_other() {
    let mut script = plain();
    script.play(
        "receive a b     => run 1: a b
         1: done         => Ack a b
         settled a=retry => log FeedUnreachable
         wait 100ms      => Ack a
         settled a=retry
         receive c       => run 2: c
         2: done         => Ack c
         settled         => log Reconnected
         wait 200ms      => Ack a",
    );
}

#[test]
fn discards_with_different_reasons_share_one_call() {
    subscribed(|setup, _| setup.on_failure = OnFailure::Discard).play(
        r#"receive a b          => run 1: a b
           1: a=reject b=reject => log Discarded; log Discarded; Terminate(["a", "b"]) a b"#,
    );
}

#[test]
fn a_unit_that_stays_keeps_its_key_locked_until_the_stop_gives_it_back() {
    subscribed(|setup, _| {
        setup.on_failure = OnFailure::Stay;
        setup.settings.rules.order_by = Some(OrderBy::Key);
    })
    .play(
        "receive a1 a2  => run 1: a1 a2
         1: a1=reject   => log Left
         wait 1h
         stop           => log Stopping; StopReading
         reader stopped => GiveBack(0ns) a1 a2",
    );
}

#[test]
fn a_redrive_tries_each_selected_letter_once_and_ends_at_its_limit() {
    subscribed(|setup, _| {
        let mut redrive = Redrive {
            limit: Some(2),
            ..Redrive::default()
        };
        redrive.selection.reason = Some("a".into());
        (setup.redrive, setup.on_failure) = (Some(redrive), OnFailure::StayDead);
        setup.settings = setup.settings.clone().for_redrive();
    })
    .play(
        "receive a1 b1 a2! a3 => run 1: a1 a2
         1: a1=retry          => log Left; Ack a2
         settled              => StopReading
         reader stopped       => GiveBack(0ns) b1 a3 a1",
    );
}

#[test]
fn a_rate_caps_batches_and_spaces_them() {
    subscribed(|setup, _| {
        setup.settings.rules.rate = Some(2.0);
        setup.settings.rules.concurrency = 2.into();
    })
    .play("receive a b c => run 1: a b\nwait 999ms\nwait 1ms => run 2: c");
}

#[test]
fn credit_covers_the_free_handlers_and_one_batch_within_the_brokers_limit() {
    plain().play("credit => 8\nreceive a b c d e => run 1: a b c d\ncredit => 3");
    subscribed(|_, limits| limits.max_out = Some(5)).play("credit => 5");
}

#[test]
fn the_largest_settings_do_not_overflow() {
    let mut script = subscribed(|setup, _| {
        setup.settings.rules.concurrency = usize::MAX.into();
        setup.settings.rules.batch.size = usize::MAX;
    });
    script.play("receive a => run 1: a\n1: done => Ack a");
    assert_ne!(script.step("credit"), "0");
}
