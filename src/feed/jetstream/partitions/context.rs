//! What the calls of one partitioned feed share.

use std::sync::Arc;

use super::agreement::Agreement;
use super::layout::Layout;
use super::memory::Memory;
use crate::feed::jetstream::api::Api;
use crate::feed::jetstream::broker::Broker;
use crate::feed::jetstream::fault::{Fault, Result};
use crate::feed::jetstream::info::Stream;

pub struct Context {
    broker: Arc<Broker>,
    layout: Layout,
    agreement: Agreement,
    memory: Memory,
}

impl Context {
    pub fn new(broker: Arc<Broker>, layout: Layout) -> Arc<Self> {
        Arc::new(Self {
            broker,
            layout,
            agreement: Agreement::default(),
            memory: Memory::default(),
        })
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The partitions that a call is about.
    pub fn partitions(&self, only: Option<u32>) -> Vec<u32> {
        only.map_or_else(|| (0..self.layout.count()).collect(), |only| vec![only])
    }

    /// Fails if the stream does not have these partitions.
    pub async fn check(&self, api: &Api<'_>, stream: &Stream) -> Result<()> {
        self.agreement.check(api, &self.layout, stream).await
    }

    /// A cheaper [`Self::check`], which may be late to see a stray entry.
    pub async fn glance(&self, api: &Api<'_>, stream: &Stream) -> Result<()> {
        self.agreement.glance(api, &self.layout, stream).await
    }
}

/// A work queue allows neither cumulative acks nor two consumers of a subject, as a takeover has.
pub fn refuse_work_queue(api: &Api<'_>, stream: &Stream) -> Result<()> {
    if stream.is_log() || stream.needs_interest() {
        return Ok(());
    }
    Err(Fault::fatal(format!(
        "the stream `{}` has `retention` workqueue, on which a partition cannot change hands; \
         use `limits` with `keep = \"unconsumed\"`, or remove `partitions`",
        api.stream
    )))
}
