//! Several workers of the built binary on a feed with partitions, in order by key.

mod faults;
mod handovers;
mod jobs;
mod record;
mod team;

use crate::support::on_feeds;

on_feeds! {
    // Each of the four servers, and each of RabbitMQ's two readers.
    [rabbitmq3_stream, rabbitmq4_native, nats] handovers:
        joins_leaves_and_a_rolling_restart_under_load_repeat_nothing_and_keep_order,
        a_handover_behind_a_waiting_retry_repeats_nothing;
    [rabbitmq3_native, rabbitmq4_stream, nats] faults:
        a_killed_workers_partitions_move_and_no_key_is_overtaken,
        a_frozen_worker_loses_its_partitions_and_starts_no_old_batch_when_it_wakes;

    [rabbitmq3_stream, jetstream_current] jobs:
        each_worker_and_a_standby_complete_only_when_all_partitions_are_done,
        caught_up_workers_end_under_a_running_producer_and_leave_the_rest,
        another_count_of_partitions_fails_the_job_and_handles_nothing;
    [jetstream] jobs: one_bad_unit_stalls_the_job_of_every_worker;
    [rabbitmq4_stream, jetstream] handovers: a_parked_key_keeps_its_order_and_attempts_across_a_handover;
    [rabbitmq3_stream, jetstream_current] faults: an_output_file_has_each_partitions_results_once_after_kills;
}
