//! SQS, at an emulator.

use std::cell::{Cell, RefCell};

use async_trait::async_trait;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::config::retry::RetryConfig;
use aws_sdk_sqs::config::{BehaviorVersion, Credentials, Region, StalledStreamProtectionConfig};
use aws_sdk_sqs::types::{
    DeleteMessageBatchRequestEntry, Message, QueueAttributeName, SendMessageBatchRequestEntry,
};
use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{Broker, Each, Result};

const POLLERS: u16 = 16;
/// What one request may carry.
const MAX_ENTRIES: usize = 10;
const MAX_BYTES: usize = 1 << 20;

pub struct Sqs {
    client: Client,
    endpoint: String,
}

impl Sqs {
    pub fn new(endpoint: &str) -> Self {
        let config = aws_sdk_sqs::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(aws_smithy_http_client::Builder::new().build_http())
            .endpoint_url(endpoint)
            .region(Region::new("us-east-1"))
            .credentials_provider(Credentials::new("testing", "testing", None, None, "bare"))
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        Self {
            client: Client::from_conf(config.build()),
            endpoint: endpoint.into(),
        }
    }

    fn url(&self, name: &str) -> String {
        format!("{}/000000000000/{name}", self.endpoint)
    }

    async fn send(&self, url: &str, bodies: &[Bytes]) -> Result {
        let mut request = self.client.send_message_batch().queue_url(url);
        for (index, body) in bodies.iter().enumerate() {
            let entry = SendMessageBatchRequestEntry::builder().id(index.to_string());
            request = request.entries(entry.message_body(str::from_utf8(body)?).build()?);
        }
        match request.send().await?.failed.first() {
            Some(failure) => Err(format!("a send failed: {failure:?}").into()),
            None => Ok(()),
        }
    }

    async fn receive(&self, url: &str) -> Result<Vec<Message>> {
        let request = self.client.receive_message().queue_url(url);
        let request = request.max_number_of_messages(10).wait_time_seconds(20);
        Ok(request.send().await?.messages.unwrap_or_default())
    }

    async fn acknowledge(&self, url: &str, messages: Vec<Message>) -> Result<usize> {
        let mut request = self.client.delete_message_batch().queue_url(url);
        for (index, message) in messages.into_iter().enumerate() {
            let entry = DeleteMessageBatchRequestEntry::builder().id(index.to_string());
            request = request.entries(entry.set_receipt_handle(message.receipt_handle).build()?);
        }
        Ok(request.send().await?.successful.len())
    }
}

#[async_trait(?Send)]
impl Broker for Sqs {
    async fn create(&self, name: &str) -> Result {
        self.client.create_queue().queue_name(name).send().await?;
        Ok(())
    }

    async fn delete(&self, name: &str) -> Result {
        let request = self.client.delete_queue().queue_url(self.url(name));
        request.send().await?;
        Ok(())
    }

    async fn publish(&self, name: &str, bodies: &[Bytes]) -> Result {
        let (url, largest) = (self.url(name), bodies.iter().map(Bytes::len).max());
        let entries = (MAX_BYTES / largest.unwrap_or(1)).clamp(1, MAX_ENTRIES);
        stream::iter(bodies.chunks(entries))
            .map(Ok)
            .try_for_each_concurrent(usize::from(POLLERS), |some| self.send(&url, some))
            .await
    }

    async fn left(&self, name: &str) -> Result<Option<u64>> {
        let request = self.client.get_queue_attributes().queue_url(self.url(name));
        let answer = request
            .attribute_names(QueueAttributeName::ApproximateNumberOfMessages)
            .attribute_names(QueueAttributeName::ApproximateNumberOfMessagesNotVisible)
            .send()
            .await?;
        let counts = answer.attributes.ok_or("SQS gave no counts")?.into_values();
        let counts = counts.map(|count| Ok(count.parse::<u64>()?));
        counts.sum::<Result<u64>>().map(Some)
    }

    async fn consume(&self, name: &str, units: u64, window: Option<u16>, each: Each<'_>) -> Result {
        let (url, each, deleted) = (self.url(name), RefCell::new(each), Cell::new(0));
        let poll = async || -> Result {
            while deleted.get() < units {
                let messages = self.receive(&url).await?;
                for body in messages.iter().filter_map(Message::body) {
                    each.borrow_mut()(body.as_bytes())?;
                }
                if !messages.is_empty() {
                    let count = self.acknowledge(&url, messages).await?;
                    deleted.set(deleted.get() + count as u64);
                }
            }
            Ok(())
        };
        let mut pollers: FuturesUnordered<_> =
            (0..window.unwrap_or(POLLERS)).map(|_| poll()).collect();
        // The first to end has seen the last delete, and the others are in long polls.
        pollers.next().await.ok_or("there is no poller")?
    }
}
