//! Looks, before a job Completes, for entries that left the stream or were passed over unhandled.

use std::sync::Arc;

use jiff::Timestamp;

use super::checkpoint::end;
use super::durables::Durables;
use super::gap_finder::GapFinder;
use super::gaps;
use super::inspector::Inspector;
use super::reader::Context;
use super::tail::Tail;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault;
use crate::feed::amqp::stream_consumer::COUNT_LAG;
use crate::feed::{Durable, FeedError, Gaps, Marker, Shortfall};

pub(super) struct Auditor {
    broker: Arc<Broker>,
    inspector: Arc<Inspector>,
    gap_finder: Arc<GapFinder>,
    tail: Arc<Tail>,
    /// A loss noticed after this belongs to the present job.
    created: Timestamp,
}

impl Auditor {
    pub fn new(context: &Context, tail: &Arc<Tail>) -> Self {
        Self {
            broker: Arc::clone(&context.broker),
            inspector: Arc::clone(&context.inspector),
            gap_finder: Arc::clone(&context.gap_finder),
            tail: Arc::clone(tail),
            created: Timestamp::now(),
        }
    }

    pub async fn audit(
        &self,
        durables: &Durables,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        let Some((first, last)) = self
            .broker
            .call(self.loss(durables, durable, marker))
            .await?
        else {
            return self.broker.call(self.audit_end(durables, durable)).await;
        };
        Ok(Some(Shortfall::Dropped(format!(
            "the stream's retention removed offsets {first} to {last} before the durable `{}` had settled them",
            durable.name
        ))))
    }

    /// Offsets that retention took from the durable during this job, or that it has yet to miss.
    async fn loss(
        &self,
        durables: &Durables,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> fault::Result<Option<(u64, u64)>> {
        let link = self.broker.reads().await?;
        if self.broker.find(&link).await?.is_none() {
            return Ok(None);
        }
        let checkpoint = durables.standing(&link, durable).await?.checkpoint;
        let since = marker
            .and_then(|marker| marker.started)
            .map_or(self.created, |at| at.min(self.created));
        if let Some(loss) = checkpoint.lost.filter(|loss| loss.noticed >= since) {
            return Ok(Some((loss.first, loss.last)));
        }
        let Some(position) = checkpoint.position() else {
            return Ok(None);
        };
        if position >= end(self.tail.newest(&link).await?) {
            return Ok(None);
        }
        let oldest = self.inspector.oldest(&link).await?;
        let is_lost =
            gaps::is_gap(position, oldest) || (position < oldest && !checkpoint.open.is_empty());
        Ok(is_lost.then(|| (position, oldest - 1)))
    }

    /// Applies `gaps` to the offsets after the durable's last entry, which no later entry reveals.
    async fn audit_end(
        &self,
        durables: &Durables,
        durable: &Durable,
    ) -> fault::Result<Option<Shortfall>> {
        let (policy, session) = (self.broker.options.gaps, durables.active(durable));
        let must_fail = policy == Gaps::Fail;
        let is_exact = self.broker.options.stream_port.is_some();
        if is_exact || !(must_fail || (policy == Gaps::Warn && session.is_some())) {
            return Ok(None);
        }
        let link = self.broker.reads().await?;
        if self.broker.find(&link).await?.is_none() {
            return Ok(None);
        }
        if must_fail {
            tokio::time::sleep(COUNT_LAG).await;
        }
        let next = durables.standing(&link, durable).await?.checkpoint.next;
        match (self.gap_finder.trailing(next.unwrap_or(0)).await?, session) {
            (Some(gap), _) if must_fail => Ok(Some(Shortfall::Dropped(gaps::failure(&gap)))),
            (Some(gap), Some(session)) => session.report_trailing_gap(gap).await.map(|()| None),
            _ => Ok(None),
        }
    }
}
