//! A broker that the trials on it take turns to kill.

use tokio::sync::{RwLock, RwLockReadGuard};

use crate::support::{Broker, PrivateBroker};

pub struct Server {
    broker: RwLock<PrivateBroker>,
    is_rabbitmq: bool,
}

impl Server {
    pub async fn start(kind: Broker) -> Self {
        Self {
            broker: RwLock::new(PrivateBroker::start(kind, "").await),
            is_rabbitmq: matches!(kind, Broker::RabbitMq3 | Broker::RabbitMq4),
        }
    }

    /// Waits until it is up, and keeps it so while the guard lives.
    pub async fn spared(&self) -> RwLockReadGuard<'_, PrivateBroker> {
        self.broker.read().await
    }

    pub async fn restart(&self) {
        self.broker.write().await.restart().await;
    }

    /// RabbitMQ 3.10 never recovers from a kill in the middle of declaring a stream, nor from one
    /// so soon after its first stream that it has not written that down. So a trial on it runs
    /// `first_job`, which declares everything, while the broker is spared.
    pub async fn prepare(&self, first_job: impl Future<Output = ()>) {
        if self.is_rabbitmq {
            let broker = self.spared().await;
            first_job.await;
            let write_down = "[ok = dets:sync(Table) || Table <- dets:all()].";
            broker.ctl(&["eval", write_down]).await;
        }
    }
}
