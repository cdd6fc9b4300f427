//! Starting, subscribing, standing by and backing off.

use super::script::{Script, subscribed, unstarted};
use crate::engine::Until;

#[test]
fn a_pipeline_starts_its_handler_and_then_subscribes_or_stands_by() {
    unstarted(|_, _| {}).play(
        "begin               => CheckDeadLetters(3s)
         checked retry       => StartHandler
         started unavailable => log HandlerUnavailable
         wait 100ms          => StartHandler
         started             => log Reconnected; Subscribe
         state               => Starting
         subscribed retry    => log FeedUnreachable
         state               => Reconnecting
         wait 100ms          => Subscribe
         subscribed standby  => log Reconnected; log StandingBy
         state               => Standby
         wait 1s             => Subscribe
         subscribed standby
         wait 1s             => Subscribe
         subscribed          => log Subscribed
         state               => Active",
    );
}

#[test]
fn a_missing_dead_letter_feed_fails_the_start() {
    unstarted(|_, _| {}).play(
        r#"begin           => CheckDeadLetters(3s)
           checked fatal   => StopReading; Close(10s)
           closed          => StopHandler
           handler stopped => Failed("feed `f`: gone")"#,
    );
}

/// Two subscriptions have failed after `life`, and a third has opened.
fn flapping(until: Until, life: &str) -> Script {
    let mut script = subscribed(|setup, _| setup.settings.end.when = until);
    for _ in 0..2 {
        script.skip(&[life, "receive fails reopen", "wait 200ms", "subscribed"]);
    }
    script
}

#[test]
fn after_two_fruitless_subscriptions_only_a_settlement_or_time_is_recovery() {
    flapping(Until::Never, "wait 1s").play(
        "receive a => run 1: a
         1: done   => Ack a
         state     => Reconnecting
         settled   => log Reconnected",
    );
    flapping(Until::Never, "wait 20s").play("wait 24s\nwait 1s => log Reconnected");
    flapping(Until::Never, "wait 1m").play("state => Active");
}

#[test]
fn subscriptions_that_keep_failing_back_off_and_end_a_job() {
    let mut script = flapping(Until::Sealed, "wait 1ms");
    let (mut tries, mut seconds) = (0, 0);
    let mut said = script.step("receive fails reopen");
    while !said.contains("StopReading") {
        (said, seconds) = (script.step("wait 1s"), seconds + 1);
        if said == "Subscribe" {
            tries += 1;
            script.skip(&["subscribed"]).play("state => Reconnecting");
            said = script.step("receive fails reopen");
        }
    }
    assert!(tries < 35 && seconds == 120, "{tries} in {seconds} s");
}

#[test]
fn a_renewal_does_not_hide_a_reader_that_fails() {
    subscribed(|_, limits| limits.lease = Some(super::script::SECOND * 4)).play(
        "receive a           => run 1: a
         receive fails retry => log FeedUnreachable
         wait 1s             => Renew a
         renewed
         state               => Reconnecting
         receive             => log Reconnected",
    );
}
