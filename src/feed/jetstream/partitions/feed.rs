//! The calls in which a partitioned feed differs from a plain one, and one partition as a feed.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::context::Context;
use super::depth::Depths;
use super::layout::Layout;
use super::{inspect, member, moves};
use crate::feed::boxing::box_methods;
use crate::feed::jetstream::broker::Broker;
use crate::feed::jetstream::bucket;
use crate::feed::jetstream::fault::{Fault, Result};
use crate::feed::{
    Depth, Durable, Feed, FeedError, Marker, Member, Publisher, Shortfall, Start, Subscribe,
    Subscription, Terms,
};
use crate::unit::Unit;

type Answer<T> = std::result::Result<T, FeedError>;

#[derive(Clone)]
pub struct Partitioned {
    context: Arc<Context>,
    depths: Arc<Depths>,
    /// The one partition that it stands for, and that one's name. `None`: all of them.
    only: Option<(u32, String)>,
}

impl Partitioned {
    pub fn new(broker: &Arc<Broker>) -> Option<Self> {
        let layout = Layout::of(broker.options())?;
        Some(Self {
            context: Context::new(Arc::clone(broker), layout),
            depths: Arc::default(),
            only: None,
        })
    }

    pub fn count(&self) -> u32 {
        self.context.layout().count()
    }

    pub fn one(&self, number: u32) -> Option<Arc<dyn Feed>> {
        let name = format!("{}/{number}", self.context.broker().feed());
        let one = Self {
            only: Some((number, name)),
            ..self.clone()
        };
        (number < self.count()).then(|| Arc::new(one) as _)
    }

    fn only(&self) -> Option<u32> {
        self.only.as_ref().map(|(number, _)| *number)
    }

    async fn call<T>(&self, work: impl Future<Output = Result<T>>) -> Answer<T> {
        self.context.broker().call(work).await
    }

    pub async fn join(&self, request: &Subscribe) -> Answer<Arc<dyn Member>> {
        self.call(member::join(&self.context, request)).await
    }

    pub async fn subscribe(&self, _: &Subscribe) -> Answer<Option<Subscription>> {
        let why =
            "it has `partitions`, which workers must share out, so read it through a pipeline";
        Err(FeedError::fatal(self.name(), why))
    }

    pub async fn depth(&self, durable: &Durable) -> Answer<Depth> {
        let read = self.depths.read(&self.context, durable, self.only());
        let mut depths = self.call(read).await?;
        if let Some(one) = depths.pop_if(|_| self.only.is_some()) {
            return Ok(one);
        }
        let position = depths.iter().filter_map(|it| it.position).min();
        let mut depth = Depth::of_partitions(self.name(), depths);
        depth.position = position;
        Ok(depth)
    }

    /// Fails if the stream exists and does not have these partitions.
    pub async fn check_count(&self) -> Answer<()> {
        let check = async {
            let api = self.context.broker().api().await?;
            match self.context.broker().find(&api).await? {
                Some(stream) => self.context.check(&api, &stream).await,
                None => Ok::<_, Fault>(()),
            }
        };
        self.call(check).await
    }

    pub async fn audit(
        &self,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> Answer<Option<Shortfall>> {
        self.call(inspect::audit(&self.context, durable, marker))
            .await
    }

    pub async fn check_use(&self, durables: &[Durable], is_published_to: bool) -> Answer<()> {
        self.call(inspect::check_use(&self.context, durables, is_published_to))
            .await
    }

    pub async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Answer<()> {
        self.call(inspect::peek(&self.context, durable, self.only(), visit))
            .await
    }

    async fn span(&self) -> Answer<Option<RangeInclusive<u64>>> {
        self.call(inspect::span(&self.context, self.only())).await
    }

    pub async fn seek(&self, durable: &Durable, to: Start) -> Answer<()> {
        self.call(moves::seek(&self.context, durable, self.only(), to))
            .await
    }

    async fn marker(&self) -> Answer<Option<Marker>> {
        self.call(bucket::marker(self.context.broker())).await
    }

    async fn set_marker(&self, _: Option<&Marker>) -> Answer<()> {
        Err(FeedError::fatal(
            self.name(),
            "only the whole feed has a marker",
        ))
    }

    async fn publisher(&self) -> Answer<Box<dyn Publisher>> {
        Err(FeedError::fatal(
            self.name(),
            "only the whole feed can be published to",
        ))
    }
}

impl Feed for Partitioned {
    fn name(&self) -> &str {
        let own = self.only.as_ref().map(|(_, name)| name.as_str());
        own.unwrap_or(self.context.broker().feed())
    }

    fn terms(&self) -> Terms {
        Terms {
            log: true,
            ..Terms::default()
        }
    }

    box_methods!(Feed for Partitioned:
        subscribe, depth, marker, set_marker, publisher, peek, span, seek,
    );
}
