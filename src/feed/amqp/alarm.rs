//! A memory or disk alarm, as a feed's connections report it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::{Stream, StreamExt};
use lapin::Event;

use super::mutex::lock;

/// It outlives the connections, so that one alarm is logged once however often they are replaced.
pub(super) struct Alarm {
    feed: Arc<str>,
    /// The broker's words, such as "low on memory".
    reason: Mutex<Option<String>>,
    /// Lets each confirm look without taking the lock.
    is_raised: AtomicBool,
}

impl Alarm {
    pub fn new(feed: Arc<str>) -> Self {
        Self {
            feed,
            reason: Mutex::default(),
            is_raised: AtomicBool::new(false),
        }
    }

    /// Follows the events of one connection.
    pub async fn watch(self: Arc<Self>, events: impl Stream<Item = Event>) {
        let mut events = std::pin::pin!(events);
        while let Some(event) = events.next().await {
            match event {
                Event::ConnectionBlocked(reason) => self.raise(reason),
                Event::ConnectionUnblocked => self.clear(),
                _ => {}
            }
        }
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised.load(Ordering::Relaxed)
    }

    /// A clause for an error, while the alarm lasts.
    pub fn describe(&self) -> Option<String> {
        lock(&self.reason).as_deref().map(describe)
    }

    fn raise(&self, alarm: String) {
        let mut reason = lock(&self.reason);
        if reason.as_ref() != Some(&alarm) {
            let feed = &*self.feed;
            tracing::warn!(event = "broker_alarm", feed, alarm, "{}", describe(&alarm));
        }
        *reason = Some(alarm);
        self.is_raised.store(true, Ordering::Relaxed);
    }

    pub fn clear(&self) {
        let mut reason = lock(&self.reason);
        self.is_raised.store(false, Ordering::Relaxed);
        if let Some(alarm) = reason.take() {
            let feed = &*self.feed;
            tracing::info!(
                event = "broker_alarm_cleared",
                feed,
                alarm,
                "RabbitMQ takes messages again"
            );
        }
    }
}

fn describe(reason: &str) -> String {
    format!("RabbitMQ has raised the alarm {reason:?}, and takes no message until it ends")
}
