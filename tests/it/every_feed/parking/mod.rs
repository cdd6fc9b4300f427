//! The built binary, with one tenant or one unit that would otherwise stop the rest.

mod kills;
mod poison;
mod tenants;
mod waiting;

use crate::support::on_feeds;

on_feeds! {
    all waiting: a_tenant_that_is_down_is_parked_while_the_others_finish;
    [rabbitmq3_quorum] waiting: restarts_keep_a_units_attempts_and_its_due_time;
    [rabbitmq3_stream, jetstream_current] waiting: a_seek_hands_parked_units_back_to_the_log;
    [rabbitmq3_classic] waiting: a_queues_units_in_postgres_can_be_given_up_or_purged;

    // Not on a FIFO queue, since moto reorders a group whose lease has lapsed.
    [rabbitmq3_stream, sqs] kills: a_kill_before_the_stores_commit_leaves_the_units_in_the_feed;
    [rabbitmq3_stream, rabbitmq3_quorum, jetstream_current, sqs] kills:
        a_kill_between_the_commit_and_the_settlement_loses_nothing;
    [jetstream_current] kills:
        a_kill_after_the_settlement_repeats_nothing,
        a_kill_before_a_parked_units_removal_runs_it_again;
    [sqs_fifo] kills: two_workers_lose_nothing_when_postgres_is_killed_own_broker;

    [local, each_client] poison: a_unit_that_kills_the_worker_alone_is_dead_lettered;
    [local] poison: clean_stops_dead_letter_nothing;
    [rabbitmq4_quorum] poison: a_unit_that_hangs_past_the_consumer_timeout_alone_is_dead_lettered;
}
