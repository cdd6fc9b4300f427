//! The live consumers on a subscription's channel, read as one.

use std::task::{Context, Poll};

use futures_util::{FutureExt, StreamExt};
use lapin::Consumer;
use lapin::message::Delivery as Message;
use lapin::options::{BasicCancelOptions, BasicConsumeOptions};
use lapin::types::FieldTable;

use super::settler::QueueSettler;
use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::mutex::lock;

/// The most consumers on the channel at any moment, since `consumer_max_per_channel` may be this low.
pub(super) const MOST_CONSUMERS: usize = 4;

/// A change of consumers.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Add(u16),
    /// Cancels the others once this one stands, so that an end check always sees one.
    Replace(u16),
    /// The same, where the queue lets only one consumer be active.
    ReplaceActive(u16),
    CancelAll,
}

impl Step {
    /// The prefetch of the consumer that it starts.
    pub fn prefetch(self) -> Option<u16> {
        match self {
            Self::Add(prefetch) | Self::Replace(prefetch) | Self::ReplaceActive(prefetch) => {
                Some(prefetch)
            }
            Self::CancelAll => None,
        }
    }
}

struct Member {
    consumer: Consumer,
    prefetch: usize,
    has_delivered: bool,
}

#[derive(Default)]
pub(super) struct Consumers(Vec<Member>);

impl Member {
    async fn start(shared: &QueueSettler, prefetch: u16) -> Result<Self> {
        let channel = &shared.channel;
        channel.prefetch(prefetch).await?;
        let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
        let consumer = channel
            .basic_consume(shared.queue.clone(), "".into(), options, arguments)
            .await?;
        Ok(Self {
            consumer,
            prefetch: prefetch.into(),
            has_delivered: false,
        })
    }

    /// Moves what has arrived into `messages`, and says whether the consumer goes on.
    fn drain(&mut self, messages: &mut Vec<Message>) -> Result<bool> {
        while let Some(item) = self.consumer.next().now_or_never() {
            let Some(message) = item else {
                return Ok(false);
            };
            messages.push(message?);
            self.has_delivered = true;
        }
        Ok(true)
    }

    async fn cancel(mut self, shared: &QueueSettler, messages: &mut Vec<Message>) -> Result<()> {
        let (tag, options) = (self.consumer.tag(), BasicCancelOptions::default());
        shared.channel.basic_cancel(tag, options).await?;
        self.drain(messages).map(drop)
    }
}

impl Consumers {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The sum of their prefetches.
    pub fn size(&self) -> usize {
        self.0.iter().map(|member| member.prefetch).sum()
    }

    /// The prefetch of a consumer that was added and has yet to deliver.
    pub fn untried(&self) -> Option<usize> {
        let added = self.0.get(1..)?.last()?;
        (!added.has_delivered).then_some(added.prefetch)
    }

    pub fn into_newest(mut self) -> Option<Consumer> {
        self.0.pop().map(|member| member.consumer)
    }

    /// Takes a step, and also returns the last messages of the consumers that it cancelled.
    pub async fn step(mut self, shared: &QueueSettler, step: Step) -> Result<(Self, Vec<Message>)> {
        let mut messages = Vec::new();
        let mut cancelled = match step {
            Step::Add(_) => Vec::new(),
            _ => std::mem::take(&mut self.0),
        };
        // This makes room for the new one. The oldest must stay, as it may be the active one.
        if cancelled.len() >= MOST_CONSUMERS
            && let Some(newest) = cancelled.pop()
        {
            newest.cancel(shared, &mut messages).await?;
        }
        if let Some(prefetch) = step.prefetch() {
            self.0.push(Member::start(shared, prefetch).await?);
        }
        for member in cancelled {
            member.cancel(shared, &mut messages).await?;
        }
        // A classic queue of RabbitMQ 3 sends its next active consumer nothing until
        // something else happens, such as another consume.
        if let Step::ReplaceActive(_) = step {
            let extra = Member::start(shared, 1).await?;
            extra.cancel(shared, &mut messages).await?;
        }
        lock(&shared.tags).consumer = self.0.last().map(|member| member.consumer.tag());
        Ok((self, messages))
    }

    /// Adds all that has arrived to `messages`, and sorts them. Every tag from `after_tag`
    /// to the newest is then among them, or else a multiple ack could cover an unseen one.
    pub fn gather(&mut self, messages: &mut Vec<Message>, after_tag: u64) -> Result<()> {
        let tag = |message: &Message| message.delivery_tag;
        loop {
            let before = messages.len();
            for member in &mut self.0 {
                if !member.drain(messages)? {
                    return Err(Fault::cancelled());
                }
            }
            let newest = messages.iter().map(tag).max().unwrap_or(after_tag);
            if newest == after_tag + messages.len() as u64 || messages.len() == before {
                break;
            }
        }
        if !messages.is_sorted_by_key(tag) {
            messages.sort_by_cached_key(tag);
        }
        Ok(())
    }

    /// A message from any of them. With no consumer, it is never ready.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Message>> {
        for member in &mut self.0 {
            if let Poll::Ready(item) = member.consumer.poll_next_unpin(context) {
                member.has_delivered = true;
                return Poll::Ready(Ok(item.ok_or_else(Fault::cancelled)??));
            }
        }
        Poll::Pending
    }
}
