//! One test for each rule of the end check. Times are seconds from its start.

use super::DepthOf::{DeadLetters, Feed};
use super::EndAction::{Ended, ReadDepth, ReadMarker, Receive, Wait};
use super::script::*;
use super::*;

#[test]
fn an_empty_sealed_feed_completes_after_its_window() {
    let mut script = Script::windowed(30);
    script
        .marker(0, present("a"))
        .feed(0, empty())
        .waits(0, 15)
        .waits(14, 15);
    script.feed(15, empty()).waits(15, 30).feed(30, empty());
    script.marker(30, present("a")).receive(30, false);
    assert_eq!(script.check.outcome(), None);
    script
        .dead_letters(30, empty())
        .asks(30, Ended(EndOutcome::Completed));
    assert_eq!(script.check.outcome(), Some(&EndOutcome::Completed));
}

#[test]
fn nothing_more_is_asked_while_a_read_is_out() {
    let mut script = Script::windowed(0);
    script
        .asks(0, ReadMarker)
        .asks(1, Wait(None))
        .marker_read(1, present("a"));
    script
        .asks(1, ReadDepth(Feed))
        .asks(2, Wait(None))
        .depth_read(2, empty());
    script
        .marker(2, present("a"))
        .asks(2, Receive)
        .asks(3, Wait(None))
        .received(3, false);
    script.asks(3, ReadDepth(DeadLetters)).asks(999, Wait(None));
}

#[test]
fn the_feed_is_not_read_until_the_marker_is() {
    let mut script = Script::windowed(30);
    script.marker(0, MarkerRead::Absent).waits(0, 15);
    script
        .marker(15, MarkerRead::Failed(retryable()))
        .waits(15, 30);
    script.marker(30, present("a")).asks(30, ReadDepth(Feed));
}

#[test]
fn the_window_starts_at_the_first_read_of_the_feed() {
    let mut script = Script::windowed(20);
    script.asks(0, ReadMarker).marker_read(10, present("a"));
    script.feed(10, empty()).feed(25, empty()).waits(25, 40);
}

#[test]
fn a_read_asked_for_inside_the_window_does_not_close_it() {
    let mut script = Script::windowed(30);
    script.marker(0, present("a")).feed(0, empty());
    script
        .asks(15, ReadDepth(Feed))
        .depth_read(31, empty())
        .asks(31, ReadDepth(Feed));
}

#[test]
fn a_unit_in_any_count_or_a_failed_read_starts_the_window_over() {
    for read in not_empty().map(Ok).into_iter().chain([Err(retryable())]) {
        let mut script = Script::windowed(30);
        script
            .marker(0, present("a"))
            .feed(0, empty())
            .feed(15, read)
            .waits(15, 30);
        script
            .marker(30, present("a"))
            .feed(30, empty())
            .feed(45, empty())
            .waits(45, 60);
    }
}

#[test]
fn a_gap_of_over_twenty_seconds_starts_the_window_over() {
    let mut script = Script::windowed(60);
    script
        .marker(0, present("a"))
        .feed(0, empty())
        .feed(20, empty());
    script.marker(41, present("a")).asks(41, ReadDepth(Feed));
}

#[test]
fn an_answer_after_over_twenty_seconds_starts_the_window_over() {
    let mut script = Script::windowed(60);
    script
        .marker(0, present("a"))
        .asks(0, ReadDepth(Feed))
        .depth_read(20, empty());
    script
        .asks(20, ReadDepth(Feed))
        .depth_read(41, empty())
        .asks(41, ReadMarker);
}

#[test]
fn a_late_marker_counts_for_nothing() {
    let mut first = Script::windowed(30);
    first
        .asks(0, ReadMarker)
        .marker_read(21, present("a"))
        .asks(21, ReadMarker);

    let mut answered_late = Script::through_window();
    answered_late
        .asks(30, ReadMarker)
        .marker_read(51, present("a"));
    answered_late
        .marker(51, present("a"))
        .asks(51, ReadDepth(Feed));

    let mut asked_late = Script::through_window();
    asked_late
        .marker(51, present("a"))
        .asks(51, ReadDepth(Feed));
}

#[test]
fn another_run_opens_a_new_window() {
    let mut script = Script::through_window();
    script
        .marker(30, present("b"))
        .feed(30, empty())
        .feed(45, empty())
        .feed(60, empty());
    script.marker(60, present("b")).asks(60, Receive);
}

#[test]
fn a_marker_that_is_gone_or_unreadable_after_the_window_starts_it_over() {
    for read in [MarkerRead::Absent, MarkerRead::Failed(retryable())] {
        let mut script = Script::through_window();
        script
            .marker(30, read)
            .waits(30, 45)
            .marker(45, present("a"))
            .asks(45, ReadDepth(Feed));
    }
}

#[test]
fn a_receive_that_takes_a_unit_restarts_the_check() {
    let mut windowed = Script::through_window();
    windowed
        .marker(30, present("a"))
        .receive(30, true)
        .waits(30, 45);
    windowed.marker(45, present("a")).asks(45, ReadDepth(Feed));

    Script::exact()
        .feed(0, empty())
        .receive(0, true)
        .asks(0, ReadDepth(Feed));
    Script::exact()
        .feed(0, empty())
        .received(0, true)
        .asks(0, ReadDepth(Feed));
}

#[test]
fn a_restart_is_due_an_interval_after_the_last_read() {
    let mut script = Script::windowed(30);
    script
        .restart(0)
        .marker(0, present("a"))
        .feed(0, empty())
        .feed(15, empty());
    script.restart(16).restart(29).waits(29, 30);
    script
        .marker(30, present("a"))
        .feed(30, empty())
        .waits(30, 45);
}

#[test]
fn a_restart_forgets_the_read_that_is_out() {
    let mut script = Script::before_dead_letters();
    script
        .asks(30, ReadDepth(DeadLetters))
        .restart(31)
        .depth_read(32, empty())
        .waits(32, 45);
}

#[test]
fn dead_letters_in_any_count_stall_the_job() {
    for depth in not_empty() {
        let stalled = Ended(EndOutcome::Stalled(depth.clone()));
        Script::before_dead_letters()
            .dead_letters(30, Ok(depth))
            .asks(30, stalled);
    }
}

#[test]
fn a_failed_read_of_the_dead_letters_is_repeated_and_undoes_nothing() {
    let mut script = Script::before_dead_letters();
    script.dead_letters(30, Err(retryable())).waits(30, 45);
    script
        .dead_letters(45, Err(retryable()))
        .dead_letters(60, empty());
    script.asks(60, Ended(EndOutcome::Completed));
}

#[test]
fn a_fatal_failure_of_any_read_fails_the_job() {
    let failed = || Ended(EndOutcome::Failed(fatal()));
    Script::windowed(30)
        .marker(0, MarkerRead::Failed(fatal()))
        .asks(0, failed());
    Script::windowed(30)
        .marker(0, present("a"))
        .feed(0, Err(fatal()))
        .asks(0, failed());
    Script::through_window()
        .marker(30, MarkerRead::Failed(fatal()))
        .asks(30, failed());
    Script::before_dead_letters()
        .dead_letters(30, Err(fatal()))
        .asks(30, failed());
    Script::exact()
        .asks(0, ReadDepth(Feed))
        .depth_read(99, Err(fatal()))
        .asks(99, failed());
}

#[test]
fn answers_that_nobody_asked_for_are_ignored() {
    let mut script = Script::windowed(30);
    script.marker_read(0, present("a")).asks(0, ReadMarker);
    script
        .depth_read(0, Err(fatal()))
        .received(0, false)
        .asks(0, Wait(None));
    script.marker_read(0, present("a")).feed(0, empty());
    script
        .depth_read(1, Err(fatal()))
        .marker_read(1, MarkerRead::Absent)
        .feed(15, empty());
}

#[test]
fn an_ended_check_stays_ended() {
    let mut script = Script::before_dead_letters();
    script
        .dead_letters(30, empty())
        .restart(31)
        .received(31, true);
    script
        .depth_read(31, Err(fatal()))
        .marker_read(31, MarkerRead::Failed(fatal()));
    script.asks(999, Ended(EndOutcome::Completed));
}

#[test]
fn an_exact_check_needs_one_empty_read_and_no_marker() {
    let mut script = Script::exact();
    script
        .feed(0, empty())
        .receive(0, false)
        .dead_letters(0, empty());
    script.asks(0, Ended(EndOutcome::Completed));
}

#[test]
fn an_exact_check_reads_again_after_its_interval_or_at_once_after_a_restart() {
    let [depth, ..] = not_empty();
    let mut script = Script::exact().every(2);
    script
        .feed(0, Ok(depth))
        .waits(0, 2)
        .feed(2, Err(retryable()))
        .waits(2, 4);
    script.restart(3).feed(3, empty()).asks(3, Receive);
}

#[test]
fn an_exact_check_allows_twenty_seconds_for_an_answer_whatever_its_interval() {
    let mut script = Script::exact().every(1);
    script.asks(0, ReadDepth(Feed)).depth_read(21, empty());
    script
        .asks(21, ReadDepth(Feed))
        .depth_read(41, empty())
        .asks(41, Receive);
}

#[test]
fn the_interval_scales_the_lateness_but_leaves_five_seconds() {
    for (interval, patience) in [(60, 80), (1, 6)] {
        let mut script = Script::windowed(600).every(interval);
        script
            .marker(0, present("a"))
            .feed(0, empty())
            .waits(0, interval);
        script
            .feed(patience, empty())
            .asks(2 * patience + 1, ReadMarker);
    }
}

#[test]
fn the_longest_durations_do_not_overflow() {
    let mut script = Script::windowed(u64::MAX).every(u64::MAX);
    script
        .marker(0, present("a"))
        .feed(0, empty())
        .waits(0, LONGEST_INTERVAL.as_secs());
}
