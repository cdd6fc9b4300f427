//! What every feed promises through the `Feed` trait, run against each of them.
//!
//! Beyond the cases for all, a feed takes the groups that its terms and limits call for.

mod broker;
mod content;
mod keys;
mod lease;
mod log;
mod reading;
mod rig;
mod settling;
mod state;

use crate::support::Broker::{RabbitMq3, RabbitMq4};
use crate::support::Kind;
use rig::Rig;

macro_rules! cases {
    ($(#[$attribute:meta])* $module:ident: $first:ident $(, $rest:ident)* $(,)?) => {
        #[tokio::test]
        $(#[$attribute])*
        async fn $first() {
            super::$module::$first(KIND).await;
        }
        cases!($(#[$attribute])* $module: $($rest),*);
    };
    ($(#[$attribute:meta])* $module:ident:) => {};
}

macro_rules! group {
    ($(#[$attribute:meta])* all) => {
        cases!($(#[$attribute])* content:
            any_body_comes_back_exactly,
            any_header_comes_back_exactly,
            any_key_comes_back_exactly,
            generated_units_come_back_exactly,
            a_large_unit_is_stored_or_refused_alone,
        );
        cases!($(#[$attribute])* reading:
            a_waiting_receive_gets_what_is_published_later,
            a_receive_keeps_to_its_credit,
            one_unit_may_exceed_the_byte_credit,
            dropping_a_receive_loses_and_repeats_nothing,
            two_workers_share_the_units_or_one_stands_by,
        );
        cases!($(#[$attribute])* settling:
            only_a_unit_given_back_comes_again,
            a_dropped_subscription_frees_its_units_under_the_same_ids,
            settling_again_is_safe,
        );
        cases!($(#[$attribute])* state:
            the_depth_is_empty_only_once_every_unit_is_settled,
            the_marker_is_shared_and_is_no_unit,
            a_peek_shows_units_and_settles_none,
            a_purge_discards_what_waits_and_nothing_later,
        );
    };
    ($(#[$attribute:meta])* lease) => {
        cases!($(#[$attribute])* lease:
            a_lease_lapses_unless_it_is_renewed,
            a_unit_given_back_with_a_delay_counts_and_waits_it_out,
        );
    };
    ($(#[$attribute:meta])* log) => {
        cases!($(#[$attribute])* log:
            each_durable_reads_every_entry_in_order,
            the_start_applies_only_to_a_new_durable,
            a_seek_moves_a_durable_unless_a_worker_holds_it,
        );
    };
    ($(#[$attribute:meta])* order) => {
        cases!($(#[$attribute])* reading:
            one_worker_gets_the_units_in_order_while_it_holds_more_and_more,
        );
    };
    ($(#[$attribute:meta])* keys) => {
        cases!($(#[$attribute])* keys: a_key_is_withheld_while_one_of_its_units_is_out);
    };
    ($(#[$attribute:meta])* broker) => {
        cases!($(#[$attribute])* broker:
            a_missing_feed_is_fatal_and_stays_missing,
            create_makes_a_missing_feed_but_a_check_does_not,
        );
    };
}

macro_rules! contract {
    ($name:ident, $kind:expr, in_process, [$($group:ident),*]) => {
        contract!(@ #[cfg(test)] $name, $kind, [$($group),*]);
    };
    ($name:ident, $kind:expr, [$($group:ident),*]) => {
        contract!(@ #[ignore = "needs brokers: use tests/run"] $name, $kind, [broker $(, $group)*]);
    };
    (@ #[$attribute:meta] $name:ident, $kind:expr, [$($group:ident),*]) => {
        mod $name {
            use super::*;

            const KIND: Kind = $kind;

            group!(#[$attribute] all);
            $(group!(#[$attribute] $group);)*

            #[tokio::test]
            #[$attribute]
            async fn its_terms_call_for_no_other_cases() {
                assert_groups(KIND, &[$(stringify!($group)),*]).await;
            }
        }
    };
}

contract!(local, Kind::Local, in_process, [lease, log, order]);
contract!(memory, Kind::Memory, in_process, [lease, log, order]);
contract!(rabbitmq3_stream, Kind::Stream(RabbitMq3), [log, order]);
contract!(rabbitmq3_quorum, Kind::Quorum(RabbitMq3), [order]);
contract!(rabbitmq3_classic, Kind::Classic(RabbitMq3), [order]);
contract!(rabbitmq4_stream, Kind::Stream(RabbitMq4), [log, order]);
contract!(rabbitmq4_quorum, Kind::Quorum(RabbitMq4), [order]);
contract!(rabbitmq4_classic, Kind::Classic(RabbitMq4), [order]);
contract!(jetstream, Kind::JetStream, [lease, log, order]);
contract!(
    jetstream_current,
    Kind::CurrentJetStream,
    [lease, log, order]
);
contract!(sqs, Kind::Sqs, [lease]);
contract!(sqs_fifo, Kind::Fifo, [lease, keys]);

async fn assert_groups(kind: Kind, groups: &[&str]) {
    let rig = Rig::new(kind).await;
    let (terms, limits) = (rig.feed.terms(), rig.worker().await.limits);
    assert_eq!(groups.contains(&"log"), terms.log);
    assert_eq!(groups.contains(&"keys"), terms.locks_keys);
    assert_eq!(groups.contains(&"lease"), limits.lease.is_some());
    assert_eq!(groups.contains(&"lease"), limits.max_delay.is_some());
}
