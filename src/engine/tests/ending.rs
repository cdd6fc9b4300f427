//! Verdicts, and the steps of a stop.

use super::script::{SECOND, Script, subscribed};
use crate::engine::{Breaker, Setup, Until};
use crate::feed::Lag;

fn job(change: impl FnOnce(&mut Setup)) -> Script {
    subscribed(|setup, _| {
        setup.settings.end.when = Until::Sealed;
        change(setup);
    })
}

/// Plays the steps of a stop that has begun, and gives the verdict.
pub fn verdict(script: &mut Script) -> String {
    let mut said = script.step("reader stopped");
    loop {
        said = script.step(match said.rsplit("; ").next().unwrap() {
            call if call.starts_with("GiveBack") => "settled",
            "Close(10s)" | "" => "closed",
            "Trim" => "trimmed",
            "CompleteHandler" => "completed",
            "StopHandler" => "handler stopped",
            verdict => return verdict.to_owned(),
        });
    }
}

const EMPTY: &str = "
    wait 10ms    => Read(Marker)
    marker r     => Read(Depth)
    depth 0      => Read(Receive)
    took nothing => Read(DeadLetters)";

const FINISHED: &str = "
    depth 0  => Read(Marker)
    marker r => Read(Audit)
    audited  => StopReading";

#[test]
fn the_letters_and_the_audit_decide_the_verdict_on_a_finished_feed() {
    for (letters, audit, expected) in [
        (0, "", "Completed"),
        (2, "", r#"Stalled("dead letters in feed `d`: 2 waiting")"#),
        (0, "set-aside", r#"Stalled("x")"#),
        (2, "dropped", r#"Failed("x")"#),
    ] {
        let mut script = job(|_| {});
        script.play(EMPTY).play(&format!(
            "depth {letters} => Read(Marker)\nmarker r => Read(Audit)\naudited {audit} => StopReading"
        ));
        assert_eq!(verdict(&mut script), expected);
    }
}

#[test]
fn anything_doubtful_starts_the_check_over() {
    job(|_| {}).play(
        "wait 10ms        => Read(Marker)
         marker none
         wait 250ms       => Read(Marker)
         marker r         => Read(Depth)
         read fails retry => log FeedUnreachable
         wait 250ms       => Read(Depth)
         depth 0          => log Reconnected; Read(Receive)
         took nothing     => Read(DeadLetters)
         depth 0          => Read(Marker)
         marker another
         wait 250ms       => Read(Marker)
         receive a        => run 1: a; CancelRead
         wait 1m",
    );
}

#[test]
fn dead_letters_whose_count_lags_are_watched_for_their_whole_window() {
    let lag = Some(Lag {
        window: SECOND * 2,
        interval: SECOND * 2,
    });
    let mut script = job(|setup| setup.feeds.dead_letters.as_mut().unwrap().lag = lag);
    script.play(
        "wait 10ms    => Read(Marker)
         marker r     => Read(Depth)
         depth 0      => Read(DeadLetters)
         depth 0      => Read(Receive)
         took nothing => Read(DeadLetters)
         depth 0      => Read(Marker)
         marker r     => Read(Audit)
         audited      => Read(DeadLetters)
         depth 0
         wait 2s      => Read(DeadLetters)
         depth 1      => StopReading",
    );
    assert!(verdict(&mut script).starts_with("Stalled"));
}

#[test]
fn entries_lost_to_retention_fail_a_job_that_has_drained_its_feed() {
    let mut script = job(|_| {});
    script.play("receive dropped => log Dropped");
    script.play(EMPTY).play(FINISHED);
    assert!(verdict(&mut script).starts_with("Failed(\"retention removed offsets 1 to 2"));
}

#[test]
fn a_job_ends_after_those_that_feed_it_and_completes_only_if_they_did() {
    for (upstream, expected) in [("completed", "Completed"), ("failed", "Stalled")] {
        let mut script = job(|setup| setup.feeds.upstream = 1);
        script.play(&format!("wait 1h\nupstream {upstream} => Read(Depth)"));
        script.skip(&["depth 0", "took nothing", "depth 0", "audited"]);
        assert!(verdict(&mut script).starts_with(expected));
    }
}

#[test]
fn the_last_batch_of_a_sealed_feed_does_not_wait() {
    job(|setup| setup.settings.rules.batch.wait = SECOND * 60).play(
        "receive a
         wait 250ms => Read(Marker)
         marker r   => Read(Depth)
         depth 0    => run 1: a",
    );
}

#[test]
fn a_reconnect_does_not_restart_fail_after() {
    let mut script = job(|setup| setup.settings.rules.breaker = Breaker::FailAfter(SECOND * 10));
    script.skip(&["receive a", "1: unavailable", "receive fails reopen"]);
    script.skip(&["wait 9s", "subscribed"]).play(
        "receive a      => run 2: a
         2: unavailable
         wait 1s        => StopReading",
    );
    let expected = r#"Failed("the handler has not been working: down")"#;
    assert_eq!(verdict(&mut script), expected);
}

#[test]
fn a_stop_gives_back_what_waits_and_interrupts_what_outlasts_the_grace() {
    subscribed(|setup, _| setup.settings.rules.batch.size = 1).play(
        "receive a b     => run 1: a
         stop            => log Stopping; StopReading
         reader stopped  => GiveBack(0ns) b
         settled
         wait 25s        => Interrupt
         1: interrupted  => GiveBack(0ns) a
         settled         => Close(3s)
         closed          => StopHandler
         wait 10s        => Stopped",
    );
}

#[test]
fn a_stop_outlasts_neither_a_silent_reader_nor_a_silent_broker() {
    subscribed(|setup, _| setup.settings.rules.batch.wait = SECOND).play(
        "receive a b c d e => run 1: a b c d
         abort             => log Stopping; StopReading; Interrupt
         wait 1500ms       => GiveBack(0ns) e
         wait 12s          => log StopIncomplete; Close(3s)",
    );
}

#[test]
fn a_job_whose_handler_could_not_complete_has_not_completed() {
    let completing = || {
        let mut script = job(|_| {});
        script.play(EMPTY).play(FINISHED).play(
            "reader stopped        => Close(10s)
             closed                => Trim
             trimmed               => CompleteHandler
             completed unavailable => log HandlerUnavailable
             wait 100ms            => CompleteHandler",
        );
        script
    };
    completing().play("stop\nwait 3s => StopHandler\nhandler stopped => Stopped");
    completing().play("panic => StopHandler\nhandler stopped => Failed(\"bug\")");
    completing().play(
        r#"wait 2m         => StopHandler
           handler stopped => Failed("down; gave up after 2m")"#,
    );
}
