//! What only JetStream has. The contract suite covers what all feeds share.

mod cluster;
mod connection;
mod consumers;
mod content;
mod cursors;
mod differential;
mod fixture;
mod keep;
mod logins;
mod marker;
