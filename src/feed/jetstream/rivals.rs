//! Warns when an ordered durable without partitions has a second worker.
//!
//! Each ordered worker greets the others and answers their greetings, so both sides learn of it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use async_nats::Client;
use futures_util::StreamExt;
use tokio_util::task::AbortOnDropHandle;

use super::consumer::presence;
use super::lock::lock;
use crate::feed::Subscribe;

const GREETING: &str = "hello";
const ANSWER: &str = "here";

/// The durables of one feed that have been warned of.
pub(super) type Warned = Arc<Mutex<BTreeSet<String>>>;

#[derive(Clone)]
pub(super) struct Rivals {
    feed: String,
    durable: String,
    worker: String,
    subject: String,
    warned: Warned,
}

impl Rivals {
    /// `None` if the pipeline keeps no order.
    pub fn new(feed: &str, stream: &str, request: &Subscribe, warned: &Warned) -> Option<Self> {
        request.is_ordered.then(|| Self {
            feed: feed.to_owned(),
            durable: request.durable.name.clone(),
            worker: request.worker.clone(),
            subject: format!("{}.ordered", presence(stream, &request.durable.name)),
            warned: Arc::clone(warned),
        })
    }

    /// Greets and listens on one connection, until the handle is dropped.
    pub fn listen(&self, client: &Client) -> AbortOnDropHandle<Option<()>> {
        AbortOnDropHandle::new(tokio::spawn(self.clone().converse(client.clone())))
    }

    async fn converse(self, client: Client) -> Option<()> {
        let say = |word| {
            client.publish(
                self.subject.clone(),
                format!("{word} {}", self.worker).into(),
            )
        };
        let mut heard = client.subscribe(self.subject.clone()).await.ok()?;
        say(GREETING).await.ok()?;
        loop {
            let message = heard.next().await?;
            let text = str::from_utf8(&message.payload).unwrap_or_default();
            if let Some((word @ (GREETING | ANSWER), worker)) = text.split_once(' ')
                && worker != self.worker
            {
                self.warn();
                if word == GREETING {
                    say(ANSWER).await.ok()?;
                }
            }
        }
    }

    pub fn warn(&self) {
        let durable = &self.durable;
        if lock(&self.warned).insert(durable.clone()) {
            tracing::warn!(
                event = "second_worker",
                feed = self.feed,
                durable,
                "another worker reads the durable `{durable}`, so a key's units can run out of order; \
                 set `partitions` on the feed, where `partitions = 1` keeps one worker active"
            );
        }
    }
}
