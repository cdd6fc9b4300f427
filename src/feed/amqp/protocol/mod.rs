//! A reader for RabbitMQ's stream protocol. It only reads: all else goes over AMQP 0-9-1.
//!
//! A `client` finds a `connection` on which a stream can be had, and opens a `subscription`,
//! whose chunks wait in an `inbox`. `entries` keeps one going, and `records` and `decoder` turn
//! its chunks into units. Nothing from `chunk` on does I/O.

mod batch;
mod block;
mod chunk;
mod client;
mod command;
mod connection;
mod decoder;
mod dialect;
mod entries;
mod fields;
mod frames;
mod handshake;
mod header_values;
mod inbox;
mod message;
mod pool;
mod records;
mod routes;
mod sample;
mod subscription;
mod value;
mod window;

pub(super) use client::Client;
pub(super) use entries::Entries;
pub(super) use sample::{Sample, Sampled};
pub(super) use subscription::Subscription;

#[cfg(test)]
mod fuzz;
