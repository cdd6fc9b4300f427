//! The chain that an input goes to, and the calls on its feeds.

use std::sync::{Arc, Mutex};

use crate::cli::Failure;
use crate::cli::partitions::{Section, for_each};
use crate::cli::publish::Producer;
use crate::cli::run::chain::Chain;
use crate::cli::signals::Signals;
use crate::config::{Config, Feeds, PipelineConfig};
use crate::feed::{Depth, Durable, Feed};
use crate::mutex::lock;
use crate::store::ScopedStore;
use crate::unit::Unit;

pub(super) struct Context<'a> {
    pub config: &'a Config,
    pub chain: Chain<'a>,
    pub signals: &'a Signals,
    feeds: Mutex<&'a mut Feeds>,
}

impl<'a> Context<'a> {
    pub fn new(
        config: &'a Config,
        chain: Chain<'a>,
        feeds: &'a mut Feeds,
        signals: &'a Signals,
    ) -> Self {
        Self {
            config,
            chain,
            signals,
            feeds: Mutex::new(feeds),
        }
    }

    pub fn with_feeds<T>(&self, work: impl FnOnce(&mut Feeds) -> T) -> T {
        work(&mut lock(&self.feeds))
    }

    pub fn feed(&self, name: &str) -> Result<Arc<dyn Feed>, Failure> {
        Ok(self.with_feeds(|feeds| feeds.get(name))?)
    }

    pub fn is_local(&self, feed: &str) -> bool {
        (self.config.feeds.get(feed)).is_some_and(|it| it.kind() == "local")
    }

    /// Whether the input goes to several partitions, so that its offsets do not follow its order.
    pub fn is_spread(&self) -> Result<bool, Failure> {
        Ok(self.feed(self.chain.feed())?.terms().partitions > 1)
    }

    pub fn store(&self, stage: &PipelineConfig) -> Result<Option<ScopedStore>, Failure> {
        Ok(self.with_feeds(|feeds| feeds.job(stage))?.store)
    }

    /// Its calls are repeated through an outage.
    pub fn producer(&self, feed: &str) -> Result<Producer, Failure> {
        let patience = self.chain.first().settings.end.unreachable_after;
        Ok(Producer::new(self.feed(feed)?, patience, self.signals))
    }

    pub async fn depth(&self, feed: &str, durable: &Durable) -> Result<Depth, Failure> {
        let producer = self.producer(feed)?;
        producer.call(async |feed| feed.depth(durable).await).await
    }

    pub async fn peek(
        &self,
        feed: &str,
        durable: &Durable,
        visit: &mut (dyn FnMut(Unit) + Send),
    ) -> Result<(), Failure> {
        let feed = self.feed(feed)?;
        let mut visit = |unit| {
            visit(unit);
            true
        };
        let peek = feed.peek(Some(durable), &mut visit);
        Ok(self.signals.unless_stopped(peek).await??)
    }

    /// The offset after a log's newest entry, if it can tell. Where partitions
    /// count their own offsets it is their sum, which also only grows.
    pub async fn end_of(&self, name: &str, durable: &Durable) -> Result<Option<u64>, Failure> {
        let ends = self.ends_of(name, durable).await?;
        Ok(ends.into_iter().reduce(u64::saturating_add))
    }

    /// The end of each section of a log, or none. An empty log can tell only through a durable.
    pub async fn ends_of(&self, name: &str, durable: &Durable) -> Result<Vec<u64>, Failure> {
        let feed = self.feed(name)?;
        if !feed.terms().log {
            return Ok(Vec::new());
        }
        let (producer, sections) = (self.producer(name)?, Section::all(&feed)?);
        let ends = for_each(&sections, async |section| {
            let log = section.entries();
            Ok::<_, Failure>(match producer.call(async |_| log.span().await).await? {
                Some(span) => Some(span.end().saturating_add(1)),
                None => {
                    producer
                        .call(async |_| log.depth(durable).await)
                        .await?
                        .position
                }
            })
        });
        let ends: Option<Vec<_>> = ends.await?.into_iter().collect();
        Ok(ends.unwrap_or_default())
    }
}
