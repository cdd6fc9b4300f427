//! One queue that exists, and the single calls on it.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::{Message, MessageSystemAttributeName, QueueAttributeName as Attribute};

use super::address::{self, Address};
use super::api::{Api, PATIENCE, pause_after};
use super::errors::Fault;
use super::message::MAX_BYTES;
use super::width::Width;
use crate::feed::{Depth, FeedError};

/// The most that SQS allows. Its default of four days would let dead letters
/// expire over a long weekend.
const CREATED_RETENTION: Duration = Duration::from_hours(14 * 24);

pub(super) type Attributes = HashMap<Attribute, String>;

#[derive(Clone)]
pub(super) struct Queue {
    api: Arc<Api>,
    pub name: Arc<str>,
    pub url: Arc<str>,
    /// The largest message that the queue takes.
    pub max_bytes: usize,
}

impl Queue {
    pub async fn find(api: &Arc<Api>, address: &Address) -> Result<Option<Self>, FeedError> {
        match Self::look_up(api, address).await {
            Ok(queue) => Ok(Some(queue)),
            Err(Fault::NoQueue) => Ok(None),
            Err(Fault::Other(error)) => Err(error),
        }
    }

    async fn look_up(api: &Arc<Api>, address: &Address) -> Result<Self, Fault> {
        let url = match &address.url {
            Some(url) => url.clone(),
            None => {
                let request = api.client.get_queue_url().queue_name(&address.name);
                let request = request.set_queue_owner_aws_account_id(address.owner.clone());
                let answer = api
                    .call("GetQueueUrl", PATIENCE, Box::pin(request.send()))
                    .await?;
                let unnamed = || {
                    FeedError::retry(
                        &api.feed,
                        "the answer to sqs:GetQueueUrl holds no URL; check `endpoint`",
                    )
                };
                answer.queue_url.ok_or_else(|| Fault::Other(unnamed()))?
            }
        };
        let attributes = read_attributes(api, &url).await?;
        let max_bytes = attributes
            .get(&Attribute::MaximumMessageSize)
            .and_then(|n| n.parse().ok());
        Ok(Self {
            api: Arc::clone(api),
            name: address.name.as_str().into(),
            url: url.into(),
            max_bytes: max_bytes.unwrap_or(MAX_BYTES).min(MAX_BYTES),
        })
    }

    pub async fn create(api: &Arc<Api>, address: &Address) -> Result<Self, FeedError> {
        let mut request = api
            .client
            .create_queue()
            .queue_name(&address.name)
            .attributes(
                Attribute::MessageRetentionPeriod,
                CREATED_RETENTION.as_secs().to_string(),
            );
        if address::is_fifo(&address.name) {
            request = request.attributes(Attribute::FifoQueue, "true");
        }
        let created = api
            .call("CreateQueue", PATIENCE, Box::pin(request.send()))
            .await;
        // A new queue takes up to a second to appear, and someone else may have made it first.
        let mut tries = 0;
        loop {
            if let Some(queue) = Self::find(api, address).await? {
                if created.is_ok() {
                    tracing::info!(
                        event = "queue_created",
                        feed = &*api.feed,
                        "created the SQS queue {}",
                        queue.name
                    );
                }
                return Ok(queue);
            }
            if let Err(Fault::Other(error)) = created {
                return Err(error);
            }
            if !pause_after(&mut tries).await {
                let why = format_args!(
                    "the queue `{}` was created, but is not there yet",
                    address.name
                );
                return Err(FeedError::retry(&api.feed, why));
            }
        }
    }

    pub fn feed(&self) -> &str {
        &self.api.feed
    }

    pub fn client(&self) -> &Client {
        &self.api.client
    }

    pub fn width(&self) -> &Width {
        &self.api.width
    }

    pub fn is_fifo(&self) -> bool {
        address::is_fifo(&self.name)
    }

    /// Makes one attempt. The SDK's futures are large, so this one is boxed at once.
    pub fn call<T, E>(
        &self,
        action: &str,
        limit: Duration,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> impl Future<Output = Result<T, FeedError>>
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let call = self.api.call(action, limit, Box::pin(request));
        async { call.await.map_err(|fault| self.error(fault)) }
    }

    fn error(&self, fault: Fault) -> FeedError {
        match fault {
            Fault::NoQueue => self.api.missing(&self.name),
            Fault::Other(error) => error,
        }
    }

    pub async fn attributes(&self) -> Result<Attributes, FeedError> {
        read_attributes(&self.api, &self.url)
            .await
            .map_err(|fault| self.error(fault))
    }

    /// An attribute that is left out is an error: a count must never default to zero.
    pub fn number(&self, attributes: &Attributes, name: &Attribute) -> Result<u64, FeedError> {
        let number = attributes.get(name).and_then(|text| text.parse().ok());
        number.ok_or_else(|| {
            FeedError::retry(
                self.feed(),
                format_args!("SQS did not report the queue's {name}"),
            )
        })
    }

    pub async fn depth(&self) -> Result<Depth, FeedError> {
        let attributes = self.attributes().await?;
        let count = |name| self.number(&attributes, &name);
        Ok(Depth {
            visible: count(Attribute::ApproximateNumberOfMessages)?,
            delayed: count(Attribute::ApproximateNumberOfMessagesDelayed)?,
            in_flight: count(Attribute::ApproximateNumberOfMessagesNotVisible)?,
            ..Depth::new(self.feed(), true)
        })
    }

    /// The queue to which SQS itself moves a message that was received too often.
    pub async fn redrive_target(&self, attributes: &Attributes) -> Result<Option<Self>, FeedError> {
        let Some(policy) = attributes
            .get(&Attribute::RedrivePolicy)
            .filter(|text| !text.is_empty())
        else {
            return Ok(None);
        };
        let fatal = |why: &str| {
            FeedError::fatal(
                self.feed(),
                format_args!("the queue's redrive policy {why}"),
            )
        };
        let policy: serde_json::Value = serde_json::from_str(policy).unwrap_or_default();
        let address = policy["deadLetterTargetArn"]
            .as_str()
            .and_then(Address::from_arn);
        let address = address.ok_or_else(|| fatal("names no target"))?;
        match Self::find(&self.api, &address).await? {
            None => Err(fatal(&format!(
                "names {:?}, which does not exist; create it or remove the policy",
                address.name
            ))),
            target => Ok(target),
        }
    }

    /// Waits up to `wait` for at most `count` messages, which SQS then hides for `hide`.
    pub async fn receive(
        &self,
        count: usize,
        wait: Duration,
        hide: Duration,
    ) -> Result<Vec<Message>, FeedError> {
        let request = self
            .client()
            .receive_message()
            .queue_url(&*self.url)
            .max_number_of_messages(count.try_into().unwrap_or(i32::MAX))
            .wait_time_seconds(seconds(wait))
            .visibility_timeout(seconds(hide))
            .message_attribute_names("All")
            .message_system_attribute_names(MessageSystemAttributeName::SentTimestamp)
            .message_system_attribute_names(MessageSystemAttributeName::MessageGroupId);
        let answer = self
            .call("ReceiveMessage", wait + PATIENCE, request.send())
            .await?;
        Ok(answer.messages.unwrap_or_default())
    }

    pub async fn purge(&self) -> Result<(), FeedError> {
        let request = self.client().purge_queue().queue_url(&*self.url);
        self.call("PurgeQueue", PATIENCE, request.send())
            .await
            .map(drop)
    }
}

async fn read_attributes(api: &Api, url: &str) -> Result<Attributes, Fault> {
    let request = api
        .client
        .get_queue_attributes()
        .queue_url(url)
        .attribute_names(Attribute::All);
    let answer = api
        .call("GetQueueAttributes", PATIENCE, Box::pin(request.send()))
        .await?;
    Ok(answer.attributes.unwrap_or_default())
}

/// SQS counts in whole seconds. Rounding up keeps a lease or a delay from being cut short.
pub(super) fn seconds(duration: Duration) -> i32 {
    duration
        .as_millis()
        .div_ceil(1000)
        .try_into()
        .unwrap_or(i32::MAX)
}
