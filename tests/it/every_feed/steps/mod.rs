//! Steps on every feed.

mod split;

use crate::support::on_feeds;

on_feeds! {
    all split: units_are_split_filtered_and_deduplicated_and_a_redrive_mends_the_rest;
}
