//! The built binary, from a broker's own client through a shell handler to an exit code.

mod handlers;
pub(super) mod job;
mod order;
mod outage;
mod poison;
mod resume;
mod verdict;
mod worker;

use crate::support::on_feeds;

on_feeds! {
    all verdict:
        another_clients_units_are_each_handled_once_and_the_job_completes,
        a_dead_letter_stalls_the_job,
        a_job_does_not_end_before_its_marker,
        a_job_does_not_end_while_another_worker_holds_a_unit;
    [all, rabbitmq4_native] worker:
        units_held_by_a_killed_worker_come_again,
        sigterm_finishes_the_running_batch_and_repeats_nothing,
        a_slow_handler_leaves_a_deep_feed_with_its_broker;
    all poison:
        three_crashing_units_are_isolated_and_a_redrive_completes_the_job,
        more_rejected_units_than_a_worker_may_hold_block_no_good_ones,
        a_discarded_unit_is_logged_stalls_its_job_and_never_comes_again;
    [local, each_client, sqs_fifo] order:
        eight_handlers_keep_a_hundred_keys_in_order_through_random_retries;
    [local, nats, aws] worker: a_handler_slower_than_the_lease_sees_nothing_twice;
    [brokers, rabbitmq3_native] outage:
        work_starts_when_the_broker_does,
        a_connection_cut_in_mid_batch_loses_nothing,
        a_broker_that_is_gone_for_good_fails_the_job,
        a_missing_feed_fails_the_job_and_is_named;
    [streams, rabbitmq4_native] resume:
        a_cut_connection_repeats_nothing_from_first,
        a_cut_connection_replays_and_skips_nothing_from_next,
        a_restart_with_an_empty_disk_repeats_nothing;

    engine worker: ctrl_c_does_not_reach_the_handler_and_repeats_nothing;
    engine handlers:
        a_full_disk_acknowledges_nothing,
        a_redirect_or_an_http_error_is_never_a_success;
    engine poison:
        a_long_run_of_crashing_units_is_dead_lettered_and_no_other,
        a_handler_that_dies_on_everything_for_twenty_seconds_costs_no_unit,
        a_handler_that_never_works_fails_the_job_and_leaves_its_units,
        a_handler_that_rejects_everything_stalls_the_job_and_loses_nothing;
}
