//! Jobs on a part of a feed: caught-up, a limit, and replay.

mod bounds;
mod replay;
mod start;

use crate::support::on_feeds;

on_feeds! {
    [local, streams, nats] bounds:
        a_caught_up_job_ends_on_a_busy_log_and_the_next_goes_on_from_there;
    [local, each_client] bounds:
        a_limit_takes_exactly_so_many_and_leaves_the_rest,
        an_old_marker_ends_no_job_that_wants_a_recent_one;
    [rabbitmq3_classic, sqs] bounds: a_queue_cannot_be_caught_up_with_or_replayed;

    [local, streams, nats] replay:
        a_range_runs_again_beside_a_live_worker_and_leaves_no_durable,
        a_range_may_be_given_by_times;
    [local, rabbitmq3_stream, jetstream_current] replay:
        only_its_own_dead_letters_stall_a_replay,
        an_interrupted_replay_leaves_no_durable;

    [local, rabbitmq3_stream, nats] start: a_changed_start_is_warned_of_until_a_seek;
}
