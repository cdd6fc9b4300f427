//! A pipeline's subscription: opening it and losing it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Pipeline;
use super::calls::on_feed;
use super::events::Event;
use super::intake::{Intake, Request, Tally};
use super::run::Worker;
use super::trouble::Source;
use crate::feed::{Settler, Subscribe, Subscription};

pub(super) enum Link {
    Down,
    Standby,
    Up(Session),
}

impl Link {
    pub async fn next(&mut self) -> Option<Result<Event, tokio::task::JoinError>> {
        let Self::Up(session) = self else { return None };
        tokio::select! {
            biased;
            Some(result) = session.calls.join_next() => Some(result),
            Some(event) = session.intake.recv() => Some(Ok(event)),
            else => None,
        }
    }
}

/// One subscription. Dropping it drops every call that is out on it and every
/// answer not yet read, so nothing from an old connection reaches a new one.
pub(super) struct Session {
    pub since: Instant,
    pub taken: Tally,
    pub requests: mpsc::UnboundedSender<Request>,
    pub settler: Arc<dyn Settler>,
    pub granted: watch::Sender<Tally>,
    intake: mpsc::UnboundedReceiver<Event>,
    pub calls: JoinSet<Event>,
}

impl Worker {
    pub fn subscribe(&mut self, delay: Duration) {
        let Pipeline { feed, settings, .. } = &self.pipeline;
        let (feed, rules) = (Arc::clone(feed), &settings.rules);
        let batches = rules.concurrency.min.saturating_add(1);
        let request = Subscribe {
            durable: settings.durable.clone(),
            prefetch: rules
                .batch
                .size
                .saturating_mul(batches)
                .min(rules.hold().units),
            hold: rules.hold(),
            job: settings.is_job(),
        };
        self.chores.spawn(async move {
            sleep(delay).await;
            Event::Subscribed(on_feed(feed.name(), feed.subscribe(&request)).await)
        });
    }

    pub fn open(&mut self, now: Instant, subscription: Subscription) {
        let granted = watch::Sender::default();
        let (requests, asked) = mpsc::unbounded_channel();
        let (events, intake) = mpsc::unbounded_channel();
        let reading = Intake {
            feed: Arc::clone(&self.pipeline.feed),
            reader: subscription.reader,
            granted: granted.subscribe(),
            requests: asked,
            events,
            taken: Tally::default(),
        };
        let mut calls = JoinSet::new();
        calls.spawn(reading.run());
        self.link = Link::Up(Session {
            since: now,
            taken: Tally::default(),
            requests,
            settler: subscription.settler,
            granted,
            intake,
            calls,
        });
        self.subscriptions += 1;
        self.engine.subscribed(subscription.limits);
    }

    pub fn unsubscribe(&mut self) {
        self.link = Link::Down;
        self.engine.unsubscribed();
        self.troubles.forget(Source::Settling);
        self.troubles.forget(Source::DeadLetters);
        if self.ending.is_some() {
            self.engine.reader_stopped();
        }
    }
}
