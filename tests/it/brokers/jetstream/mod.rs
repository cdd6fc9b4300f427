//! What only JetStream has. The contract suite covers what all feeds share.
//!
//! Most files are compiled once for each server, and take `KIND` and `SERVER` from their parent.
#![allow(clippy::duplicate_mod)]

mod cursors;

#[path = "."]
mod oldest {
    use crate::support::{Broker, Kind};

    const KIND: Kind = Kind::JetStream;
    const SERVER: Broker = Broker::Nats;

    mod cluster;
    mod connection;
    mod consumers;
    mod content;
    mod differential;
    mod fixture;
    mod keep;
    mod logins;
    mod marker;
    mod partitions;
    mod ranges;
    mod redelivery;
    mod settings;
}

#[path = "."]
mod current {
    use crate::support::{Broker, Kind};

    const KIND: Kind = Kind::CurrentJetStream;
    const SERVER: Broker = Broker::NatsCurrent;

    mod cluster;
    mod connection;
    mod consumers;
    mod content;
    mod differential;
    mod fixture;
    mod keep;
    mod logins;
    mod marker;
    mod newer_settings;
    mod partitions;
    mod ranges;
    mod redelivery;
    mod settings;
}
