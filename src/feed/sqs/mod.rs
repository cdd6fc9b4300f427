//! Amazon SQS, standard and FIFO.
//!
//! There is no connection to lose: a failed call is tried again, and receipts stay valid.

mod address;
mod api;
mod batch;
mod call_limit;
mod errors;
mod held;
mod marker;
mod message;
mod options;
mod peek;
mod publisher;
mod queue;
mod reader;
mod settler;
mod undecodable;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws_sdk_sqs::types::QueueAttributeName;
use jiff::Timestamp;
use tokio::sync::OnceCell;

use self::address::Address;
use self::api::Api;
use self::held::Held;
use self::publisher::SqsPublisher;
use self::queue::Queue;
use self::reader::SqsReader;
use self::settler::SqsSettler;
use super::boxing::box_methods;
use super::{
    Depth, Durable, Feed, FeedError, Lag, Limits, Marker, Publisher, Shortfall, Subscribe,
    Subscription, Terms,
};
use crate::Unit;

pub use self::options::SqsOptions;

/// SQS hides a message for 12 hours in all and refuses a request for more,
/// so a lease must leave room to be renewed.
const MAX_LEASE: Duration = Duration::from_hours(6);
/// The rest of the 12 hours is for the time that the unit has been held.
const MAX_DELAY: Duration = Duration::from_hours(11);
const MAX_IN_FLIGHT: usize = 120_000;

/// An SQS queue, standard or FIFO.
///
/// ```
/// use feedmill::Feed;
/// use feedmill::feed::{Sqs, SqsOptions};
///
/// let mut options = SqsOptions::new("orders.fifo");
/// options.region = Some("eu-west-1".into());
/// let orders = Sqs::new("orders", options);
/// assert!(orders.terms().locks_keys);
/// ```
pub struct Sqs {
    name: Arc<str>,
    options: SqsOptions,
    api: OnceCell<Arc<Api>>,
    /// Once the queue has been seen, its absence is an error and never an empty feed.
    seen: Mutex<Option<Queue>>,
}

impl Sqs {
    /// A feed that logs and errors call `name`.
    pub fn new(name: impl Into<String>, options: SqsOptions) -> Self {
        Self {
            name: name.into().into(),
            options,
            api: OnceCell::new(),
            seen: Mutex::new(None),
        }
    }

    async fn locate(&self) -> Result<(&Arc<Api>, Address), FeedError> {
        let address =
            Address::parse(&self.options).map_err(|why| FeedError::fatal(&self.name, why))?;
        let load = async || {
            Api::load(&self.name, &self.options, &address)
                .await
                .map(Arc::new)
        };
        Ok((self.api.get_or_try_init(load).await?, address))
    }

    /// Asks for the queue. `None`: it is missing, and would be created.
    async fn find(&self) -> Result<Option<Queue>, FeedError> {
        let (api, address) = self.locate().await?;
        match Queue::find(api, &address).await? {
            Some(queue) => Ok(Some(self.remember(queue))),
            None if self.options.create => Ok(None),
            None => Err(api.missing(&address.name)),
        }
    }

    /// The queue, for a call that only reads and so creates nothing.
    async fn existing(&self) -> Result<Option<Queue>, FeedError> {
        let seen = self.seen().clone();
        if seen.is_some() {
            Ok(seen)
        } else {
            self.find().await
        }
    }

    async fn open(&self) -> Result<Queue, FeedError> {
        if let Some(queue) = self.find().await? {
            queue.validate()?;
            return Ok(queue);
        }
        let (api, address) = self.locate().await?;
        Ok(self.remember(Queue::create(api, &address).await?))
    }

    fn seen(&self) -> MutexGuard<'_, Option<Queue>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remember(&self, queue: Queue) -> Queue {
        self.seen().insert(queue).clone()
    }
}

impl Feed for Sqs {
    fn name(&self) -> &str {
        &self.name
    }

    fn terms(&self) -> Terms {
        Terms {
            lag: Some(Lag {
                window: Duration::from_mins(5),
                interval: Duration::from_secs(15),
            }),
            log: false,
            locks_keys: address::is_fifo(&self.options.queue),
            peek_delivers: true,
            own_ids: true,
            ..Terms::default()
        }
    }

    box_methods!(Feed for Sqs:
        subscribe, depth, marker, set_marker, publisher, audit, check, peek, purge,
    );
}

impl Sqs {
    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        let queue = self.open().await?;
        queue.warn_of_low_receive_count();
        let lease = request
            .durable
            .lease
            .clamp(Duration::from_secs(1), MAX_LEASE);
        let lease = Duration::from_secs(queue::seconds(lease).unsigned_abs().into());
        let held = Arc::new(Held::new(lease));
        Ok(Some(Subscription {
            reader: Box::new(SqsReader::new(
                queue.clone(),
                Arc::clone(&held),
                request.hold,
            )),
            settler: Arc::new(SqsSettler::new(queue, held)),
            limits: Limits {
                lease: Some(lease),
                max_out: Some(MAX_IN_FLIGHT),
                max_delay: Some(MAX_DELAY),
                ..Limits::default()
            },
        }))
    }

    async fn depth(&self, _durable: &Durable) -> Result<Depth, FeedError> {
        match self.existing().await? {
            Some(queue) => queue.depth().await,
            None => Ok(Depth::new(self.name(), true)),
        }
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        match self.existing().await? {
            Some(queue) => marker::read(&queue).await,
            None => Ok(None),
        }
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        marker::write(&self.open().await?, marker).await
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        Ok(Box::new(SqsPublisher::new(self.open().await?)))
    }

    async fn audit(
        &self,
        _durable: &Durable,
        marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        let Some(queue) = self.existing().await? else {
            return Ok(None);
        };
        let attributes = queue.attributes().await?;
        if let Some(target) = queue.redrive_target(&attributes).await? {
            let count = target.depth().await?.total();
            if count > 0 {
                return Ok(Some(Shortfall::SetAside(format!(
                    "the queue's own redrive policy moves units to `{}`, which holds about {count}",
                    target.name
                ))));
            }
        }
        let Some(started) = marker.and_then(|marker| marker.started) else {
            return Ok(None);
        };
        let retention = queue.number(&attributes, &QueueAttributeName::MessageRetentionPeriod)?;
        let retention = Duration::from_secs(retention);
        let age = Duration::try_from(Timestamp::now().duration_since(started)).unwrap_or_default();
        Ok((age >= retention).then(|| {
            Shortfall::SetAside(format!(
                "the run began at {started:.0}, longer ago than the queue's retention period of {}, \
                 so units may have expired",
                humantime::format_duration(retention)
            ))
        }))
    }

    async fn check(&self) -> Result<(), FeedError> {
        self.find().await?.map_or(Ok(()), |queue| queue.validate())
    }

    async fn peek(
        &self,
        _durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        match self.existing().await? {
            Some(queue) => peek::peek(&queue, visit).await,
            None => Ok(()),
        }
    }

    async fn purge(&self, _durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        match self.existing().await? {
            Some(queue) => queue.purge().await.map(|()| None),
            None => Ok(Some(0)),
        }
    }
}
