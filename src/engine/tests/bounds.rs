//! Runs that take only a part of their feed, or that end early.

use super::ending::verdict;
use super::script::{SECOND, Script, subscribed, unstarted};
use crate::engine::{End, MaxDead, Until};

fn bounded(when: Until, change: impl FnOnce(&mut End)) -> Script {
    subscribed(|setup, _| {
        setup.settings.end.when = when;
        change(&mut setup.settings.end);
    })
}

#[test]
fn a_job_catches_up_with_where_the_log_ended_before_it_took_anything() {
    let mut script = unstarted(|setup, _| {
        (setup.feeds.terms.log, setup.settings.end.when) = (true, Until::CaughtUp);
    });
    script.play(
        "begin             => Read(End)
         read fails retry  => log FeedUnreachable
         wait 1s           => Read(End)
         end 3             => log Reconnected; CheckDeadLetters(3s)",
    );
    script.skip(&["started", "subscribed"]).play(
        "receive a2 a3     => run 1: a2
         credit            => 0
         1: done           => Ack a2
         settled
         wait 10ms         => Read(Depth)
         depth 50 from 1
         wait 250ms        => Read(Depth)
         credit            => 1
         depth 60 from 3   => Read(DeadLetters)
         depth 0           => Read(Audit)
         audited           => StopReading",
    );
    assert_eq!(verdict(&mut script), "Completed");
}

#[test]
fn a_queue_cannot_be_caught_up_with() {
    let mut script = unstarted(|setup, _| setup.settings.end.when = Until::CaughtUp);
    assert!(verdict(script.skip(&["begin"])).contains("on a queue, run until it is empty"));
}

#[test]
fn a_limit_takes_exactly_so_many_and_takes_again_those_that_a_lost_connection_took() {
    let mut script = bounded(Until::Never, |end| end.limit = Some(2));
    script.play("credit => 2").skip(&[
        "receive a b c",
        "receive fails reopen",
        "wait 1s",
        "subscribed",
        "1: done",
    ]);
    script.play(
        "credit        => 2
         receive a b c => run 2: a b
         credit        => 0
         2: done       => Ack a b
         settled       => StopReading",
    );
    assert_eq!(verdict(&mut script), "AtLimit(2)");
}

#[test]
fn a_job_at_its_limit_has_a_verdict_only_if_its_feed_is_finished() {
    let finished = ["depth 0", "took nothing", "depth 0", "marker r", "audited"];
    for (reads, expected) in [(&["depth 5"][..], "AtLimit(1)"), (&finished, "Completed")] {
        let mut script = bounded(Until::Sealed, |end| end.limit = Some(1));
        script.skip(&["receive a", "1: done", "settled", "wait 10ms", "marker r"]);
        assert_eq!(verdict(script.skip(reads)), expected);
    }
}

#[test]
fn one_dead_letter_too_many_fails_the_run() {
    let mut script = bounded(Until::Never, |end| end.max_dead = Some(MaxDead::Units(1)));
    script.skip(&["receive a! b!", "written"]);
    let failed = "it dead-lettered 2 of 2 units, and `--max-dead` allows 1";
    assert_eq!(
        verdict(script.skip(&["settled"])),
        format!("Failed({failed:?})")
    );
}

#[test]
fn a_share_of_dead_letters_is_judged_from_a_hundred_units_on() {
    let mut script = bounded(Until::Never, |end| {
        end.max_dead = Some(MaxDead::PerMillion(5000))
    });
    script.skip(&["receive a!", "written", "settled"]);
    for batch in 1..=98 {
        script.skip(&["receive b", &format!("{batch}: done"), "settled"]);
    }
    script.play("receive c => run 99: c\n99: done => StopReading; Ack c");
    assert!(
        verdict(script.skip(&["settled"])).contains("1 of 100 units, and `--max-dead` allows 0.5%")
    );
}

#[test]
fn a_marker_that_is_too_old_is_waited_past() {
    bounded(Until::Sealed, |end| end.sealed_within = Some(60 * SECOND)).play(
        "wait 10ms    => Read(Marker)
         marker r 61s
         wait 250ms   => Read(Marker)
         marker s 59s => Read(Depth)",
    );
}

#[test]
fn a_job_that_completes_on_an_old_marker_with_nothing_done_warns() {
    for (marker, said) in [
        ("marker r 1h", "log NothingToDo; StopReading"),
        ("marker r", "StopReading"),
    ] {
        let mut script = bounded(Until::Sealed, |_| {});
        script.skip(&[
            "wait 10ms",
            marker,
            "depth 0",
            "took nothing",
            "depth 0",
            marker,
        ]);
        assert_eq!(script.step("audited"), said);
    }
}

#[test]
fn a_suspended_pipeline_takes_nothing_and_ends_no_job() {
    unstarted(|setup, _| {
        (setup.settings.rules.is_suspended, setup.settings.end.when) = (true, Until::Empty);
    })
    .play("begin => log Suspended\nwait 1h\nstate => Suspended");
}
