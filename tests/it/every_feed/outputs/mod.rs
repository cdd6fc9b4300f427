//! The built binary, killed while it writes results or forwards units.

mod feeds;
mod ids;
mod kills;

use crate::support::on_feeds;

on_feeds! {
    [local, streams, nats, aws] kills: a_file_has_the_same_bytes_however_often_its_worker_is_killed;
    [each_client] kills: a_kill_between_the_commit_and_the_settlement_repeats_no_result;
    [rabbitmq3_stream] kills: a_batchs_results_are_not_repeated_when_its_units_come_in_other_batches;
    [jetstream_current] kills: a_kill_before_a_parked_units_removal_repeats_no_result;
    [each_client, sqs_fifo] feeds: results_wait_for_a_feed_that_is_down_and_keep_their_keys_order_and_ids;
    [sqs] feeds: a_result_that_the_feed_can_never_take_dead_letters_its_unit_alone;
    [rabbitmq3_stream, sqs] kills: two_letters_of_one_unit_are_redriven_into_one_result;
    [sqs] kills: units_that_claim_one_id_each_have_their_results;
    [rabbitmq3_classic, rabbitmq4_stream, jetstream_current, sqs] ids:
        repeats_after_kills_keep_their_first_id_and_dedupe_removes_them;
}
