//! What every feed promises through the `Feed` trait, run against each of them.
//!
//! Beyond the cases for all, a feed takes the groups that its terms and limits call for.
//! The reader of the stream protocol takes each group on one RabbitMQ, or on both where they differ.

mod broker;
mod content;
mod keys;
mod lease;
mod log;
mod order;
mod reading;
mod rig;
mod settling;
mod state;

use crate::support::on_feeds;

on_feeds! {
    [memory, all, native_streams] content:
        any_body_comes_back_exactly,
        any_header_comes_back_exactly,
        any_key_comes_back_exactly,
        generated_units_come_back_exactly,
        a_large_unit_is_stored_or_refused_alone;
    [memory, all, rabbitmq4_native] reading:
        a_waiting_receive_gets_what_is_published_later,
        a_receive_keeps_to_its_credit,
        one_unit_may_exceed_the_byte_credit,
        dropping_a_receive_loses_and_repeats_nothing,
        two_workers_share_the_units_or_one_stands_by;
    [memory, all, rabbitmq3_native] settling:
        only_a_unit_given_back_comes_again,
        a_dropped_subscription_frees_its_units_under_the_same_ids,
        settling_again_is_safe;
    [memory, all, rabbitmq4_native] state:
        the_depth_is_empty_only_once_every_unit_is_settled,
        the_marker_is_shared_and_is_no_unit,
        a_peek_shows_units_and_settles_none,
        a_purge_discards_what_waits_and_nothing_later;
    [brokers, rabbitmq3_native] broker:
        a_missing_feed_is_fatal_and_stays_missing,
        create_makes_a_missing_feed_but_a_check_does_not;
    [memory, local, streams, native_streams, queues, nats] reading:
        one_worker_gets_the_units_in_order_while_it_holds_more_and_more;

    [memory, local, nats, aws] lease:
        a_lease_lapses_unless_it_is_renewed,
        a_unit_given_back_with_a_delay_counts_and_waits_it_out;
    [streams, queues] exempt: it_has_no_lease;

    [memory, local, streams, native_streams, nats] log:
        each_durable_reads_every_entry_in_order,
        the_start_applies_only_to_a_new_durable,
        the_position_passes_only_what_a_crash_cannot_bring_back,
        the_span_runs_from_the_oldest_entry_to_the_newest,
        the_position_passes_what_is_settled_while_later_units_are_held,
        a_new_durable_stands_at_its_first_unit_while_that_is_held,
        a_seek_moves_a_durable_unless_a_worker_holds_it;
    [memory, local, streams, rabbitmq3_native, nats] order:
        what_a_dead_worker_left_comes_first_and_in_order,
        what_was_given_back_in_any_order_comes_first_and_in_order;
    [queues, aws] exempt: it_is_no_log;

    sqs_fifo keys: a_key_is_withheld_while_one_of_its_units_is_out;
    [memory, local, streams, queues, nats, sqs] exempt: it_locks_no_key;
}

/// A feed is left out of a group only if its terms and limits say so.
mod exempt {
    use super::rig::Rig;
    use crate::support::{Kind, Site};

    pub async fn it_has_no_lease(kind: Kind) {
        let rig = Rig::new(kind).await;
        let limits = rig.worker().await.limits;
        assert_eq!((limits.lease, limits.max_delay), (None, None));
    }

    pub async fn it_is_no_log(kind: Kind) {
        let site = Site::new(kind).await;
        assert!(!site.feed().terms().log);
        assert!(site.feed().span().await.unwrap_err().is_fatal());
    }

    pub async fn it_locks_no_key(kind: Kind) {
        assert!(!Site::new(kind).await.feed().terms().locks_keys);
    }
}
