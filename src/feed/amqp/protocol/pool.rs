//! The connections that all feeds with the same nodes, login and stream port share.

use std::sync::{Arc, Mutex, Weak};

use tokio::runtime;

use super::connection::Connection;
use crate::feed::amqp::mutex::lock;
use crate::feed::amqp::node::Node;

/// A connection runs on the runtime that opened it, so only that runtime may share it.
type SharingKey = (runtime::Id, Vec<Node>, u16);

static POOLS: Mutex<Vec<(SharingKey, Weak<Pool>)>> = Mutex::new(Vec::new());

/// It keeps no connection open by itself.
#[derive(Default)]
pub(super) struct Pool {
    connections: Mutex<Vec<Weak<Connection>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl Pool {
    pub fn of(nodes: &[Node], port: u16) -> Arc<Self> {
        let key = (runtime::Handle::current().id(), nodes.to_vec(), port);
        let mut pools = lock(&POOLS);
        pools.retain(|(_, pool)| pool.strong_count() > 0);
        let found = pools.iter().filter(|(other, _)| *other == key);
        let found = found.filter_map(|(_, pool)| pool.upgrade()).next();
        found.unwrap_or_else(|| {
            let pool = Arc::default();
            pools.push((key, Arc::downgrade(&pool)));
            pool
        })
    }

    /// A connection with room for a subscription, other than those that were `tried`.
    pub fn spare(&self, tried: &[Weak<Connection>]) -> Option<Arc<Connection>> {
        lock(&self.connections)
            .iter()
            .filter(|connection| !tried.iter().any(|other| other.ptr_eq(connection)))
            .filter_map(Weak::upgrade)
            .find(|connection| connection.routes().has_room())
    }

    /// Waits until nobody else is connecting, so that many who start at once open one connection.
    pub async fn turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.connecting.lock().await
    }

    pub fn add(&self, connection: &Arc<Connection>) {
        let mut connections = lock(&self.connections);
        connections.retain(|other| other.strong_count() > 0);
        connections.push(Arc::downgrade(connection));
    }
}
