//! A scratch super stream, and a worker of it at the level of `Member`.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use feedmill::feed::{
    AmqpOptions, AmqpStream, Connection, Member, Roster, Subscribe, Subscription,
};
use feedmill::{Feed, Unit};

use crate::brokers::amqp::fixture::{DURABLE, durable};
use crate::support::{eventually, unique, within};

/// No test waits for it, so a worker that has it outlasts any stall of the machine.
pub const LONG_LEASE: Duration = Duration::from_secs(600);

pub struct SuperSite {
    pub url: String,
    pub name: String,
    pub partitions: u32,
}

impl SuperSite {
    /// A name with nothing behind it yet.
    pub fn at(url: String, partitions: u32) -> Self {
        Self {
            url,
            name: unique("super"),
            partitions,
        }
    }

    pub fn options(&self, url: &str) -> AmqpOptions {
        let mut options = AmqpOptions::new(Connection::new(url), &self.name);
        (options.partitions, options.create) = (Some(self.partitions), true);
        options
    }

    pub fn feed(&self) -> Arc<AmqpStream> {
        self.feed_at(&self.url)
    }

    pub fn feed_at(&self, url: &str) -> Arc<AmqpStream> {
        Arc::new(AmqpStream::new("orders", self.options(url)))
    }

    /// A feed that reads over the stream protocol.
    pub fn native_feed(&self, port: u16) -> Arc<AmqpStream> {
        let mut options = self.options(&self.url);
        options.stream_port = Some(port);
        Arc::new(AmqpStream::new("orders", options))
    }

    /// A feed that has another count of partitions, and creates nothing.
    pub fn feed_of(&self, partitions: u32) -> AmqpStream {
        let mut options = self.options(&self.url);
        (options.partitions, options.create) = (Some(partitions), false);
        AmqpStream::new("orders", options)
    }

    /// Publishes each number as a body to every partition.
    pub async fn fill(&self, numbers: Range<u64>) {
        let feed = self.feed();
        drop(feed.publisher().await.unwrap());
        let units: Vec<_> = numbers.map(|it| Unit::new(it.to_string())).collect();
        for partition in 0..self.partitions {
            publish(&*feed.partition(partition).unwrap(), &units).await;
        }
    }

    /// Deletes the exchange and the partitions, and if `is_thorough` what feedmill keeps beside them.
    pub async fn delete(&self, is_thorough: bool) -> lapin::Result<()> {
        let connection = lapin::Connection::connect(&self.url, Default::default()).await?;
        let (channel, name) = (connection.create_channel().await?, &self.name);
        let mut queues: Vec<_> = (0..self.partitions)
            .map(|n| format!("{name}-{n}"))
            .collect();
        if is_thorough {
            let checkpoint = |n| format!("{name}-{n}.feedmill.checkpoint.{DURABLE}");
            queues.extend((0..self.partitions).map(checkpoint));
            queues.push(format!("{name}.feedmill.marker"));
        }
        for queue in queues {
            channel
                .queue_delete(queue.into(), Default::default())
                .await?;
        }
        channel
            .exchange_delete(name.as_str().into(), Default::default())
            .await
    }
}

impl Drop for SuperSite {
    fn drop(&mut self) {
        // A runtime cannot block on another, so the second one gets a thread.
        std::thread::scope(|scope| {
            let clean = || crate::support::block_on(async { _ = self.delete(true).await });
            scope.spawn(clean);
        });
    }
}

pub async fn publish(feed: &dyn Feed, units: &[Unit]) {
    let publisher = feed.publisher().await.unwrap();
    assert_eq!(publisher.publish(units).await.unwrap(), []);
}

pub fn request(name: &str, lease: Duration) -> Subscribe {
    let mut request = Subscribe::new(durable());
    (request.worker, request.durable.lease) = (name.into(), lease);
    request
}

pub struct Worker {
    pub member: Arc<dyn Member>,
    request: Subscribe,
}

impl Worker {
    /// Joins as a pipeline does: again after a passing error.
    pub async fn join(feed: &dyn Feed, name: &str, lease: Duration) -> Self {
        let request = request(name, lease);
        let member = eventually("a membership", async || match feed.join(&request).await {
            Err(error) if error.is_fatal() => panic!("{error}"),
            joined => joined.ok(),
        })
        .await;
        Self { member, request }
    }

    /// Waits for a roster with this count and rank.
    pub async fn sees(&self, workers: usize, rank: usize) {
        let is_it = |roster: Roster| (roster.workers, roster.rank) == (workers, rank);
        let wait = async { while !is_it(self.member.roster().await.unwrap()) {} };
        within(&format!("rank {rank} of {workers}"), wait).await;
    }

    /// One try. A passing error counts as a partition that is not to be had.
    pub async fn try_take(&self, partition: u32) -> Option<Subscription> {
        match self.member.take(partition, &self.request).await {
            Err(error) if error.is_fatal() => panic!("{error}"),
            taken => taken.ok().flatten(),
        }
    }

    pub async fn take(&self, partition: u32) -> Subscription {
        eventually("a partition", async || self.try_take(partition).await).await
    }
}
