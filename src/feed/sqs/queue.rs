//! One queue that exists, and the single calls on it.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::QueueAttributeName as Attribute;

use super::address::{self, Address};
use super::api::{Api, CALL_TIMEOUT, pause_after};
use super::call_limit::CallLimit;
use super::errors::CallError;
use super::message::{self, Arrival, MAX_BYTES};
use super::undecodable;
use crate::feed::{Depth, FeedError};

/// The most that SQS allows. Its default of four days would let dead letters
/// expire over a long weekend.
const CREATED_RETENTION: Duration = Duration::from_hours(14 * 24);
/// A `maxReceiveCount` below this can be used up by a few restarts.
const SAFE_RECEIVE_COUNT: u32 = 5;

pub(super) type Attributes = HashMap<Attribute, String>;

#[derive(Clone)]
pub(super) struct Queue {
    api: Arc<Api>,
    pub name: Arc<str>,
    pub url: Arc<str>,
    /// The largest message that the queue takes.
    pub max_bytes: usize,
    /// Its attributes when it was found.
    settings: Arc<Attributes>,
}

impl Queue {
    pub async fn find(api: &Arc<Api>, address: &Address) -> Result<Option<Self>, FeedError> {
        match Self::look_up(api, address).await {
            Ok(queue) => Ok(Some(queue)),
            Err(CallError::NoQueue) => Ok(None),
            Err(CallError::Other(error)) => Err(error),
        }
    }

    async fn look_up(api: &Arc<Api>, address: &Address) -> Result<Self, CallError> {
        let url = match &address.url {
            Some(url) => url.clone(),
            None => {
                let request = |client: &Client| {
                    let request = client.get_queue_url().queue_name(&address.name);
                    request
                        .set_queue_owner_aws_account_id(address.owner.clone())
                        .send()
                };
                let answer = api.call("GetQueueUrl", CALL_TIMEOUT, request).await?;
                let unnamed = || {
                    FeedError::retry(
                        &api.feed,
                        "the answer to sqs:GetQueueUrl holds no URL; check `endpoint`",
                    )
                };
                answer
                    .queue_url
                    .ok_or_else(|| CallError::Other(unnamed()))?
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
            settings: Arc::new(attributes),
        })
    }

    pub async fn create(api: &Arc<Api>, address: &Address) -> Result<Self, FeedError> {
        let retention = CREATED_RETENTION.as_secs().to_string();
        let mut attributes = Attributes::from([(Attribute::MessageRetentionPeriod, retention)]);
        if address::is_fifo(&address.name) {
            attributes.insert(Attribute::FifoQueue, "true".into());
        }
        let request = |client: &Client| {
            let request = client.create_queue().queue_name(&address.name);
            request.set_attributes(Some(attributes.clone())).send()
        };
        let created = api.call("CreateQueue", CALL_TIMEOUT, request).await;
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
            if let Err(CallError::Other(error)) = created {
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

    pub fn call_limit(&self) -> &CallLimit {
        &self.api.call_limit
    }

    /// Refuses settings under which a message expires before it can be received.
    pub fn validate(&self) -> Result<(), FeedError> {
        let seconds = |name| self.number(&self.settings, &name);
        match (
            seconds(Attribute::DelaySeconds),
            seconds(Attribute::MessageRetentionPeriod),
        ) {
            (Ok(delay), Ok(retention)) if delay >= retention => Err(FeedError::fatal(
                self.feed(),
                format_args!(
                    "the queue's DelaySeconds ({delay}) is not below its MessageRetentionPeriod \
                     ({retention}), so messages expire before they are delivered; change either"
                ),
            )),
            _ => Ok(()),
        }
    }

    pub fn warn_of_low_receive_count(&self) {
        // The count is a number or a string, as whoever set the policy wrote it.
        let count = redrive_policy(&self.settings).and_then(|policy| {
            policy["maxReceiveCount"]
                .to_string()
                .trim_matches('"')
                .parse::<u32>()
                .ok()
        });
        if let Some(count) = count.filter(|count| *count < SAFE_RECEIVE_COUNT) {
            tracing::warn!(
                event = "low_receive_count",
                feed = self.feed(),
                "the queue's RedrivePolicy has a maxReceiveCount of {count}; each stop or crash uses \
                 one receive of the units held, so SQS may set aside units that never failed"
            );
        }
    }

    pub fn is_fifo(&self) -> bool {
        address::is_fifo(&self.name)
    }

    /// As [`Api::call`], with a missing queue as a fatal error.
    pub async fn call<T, E, F>(
        &self,
        action: &str,
        limit: Duration,
        request: impl Fn(&Client) -> F,
    ) -> Result<T, FeedError>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + Error + 'static,
    {
        let result = self.api.call(action, limit, request).await;
        result.map_err(|error| self.error(error))
    }

    fn error(&self, error: CallError) -> FeedError {
        match error {
            CallError::NoQueue => self.api.missing(&self.name),
            CallError::Other(error) => error,
        }
    }

    pub async fn attributes(&self) -> Result<Attributes, FeedError> {
        read_attributes(&self.api, &self.url)
            .await
            .map_err(|error| self.error(error))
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
        let Some(policy) = redrive_policy(attributes) else {
            return Ok(None);
        };
        let fatal = |why: &str| {
            FeedError::fatal(
                self.feed(),
                format_args!("the queue's redrive policy {why}"),
            )
        };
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
    ) -> Result<Vec<Arrival>, FeedError> {
        let request = |client: &Client| {
            let answer = client
                .receive_message()
                .queue_url(&*self.url)
                .max_number_of_messages(count.try_into().unwrap_or(i32::MAX))
                .wait_time_seconds(seconds(wait))
                .visibility_timeout(seconds(hide))
                .message_attribute_names("All")
                .set_message_system_attribute_names(Some(message::SYSTEM_ATTRIBUTES.into()))
                .send();
            async {
                let error = match answer.await {
                    Ok(answer) => {
                        let messages = answer.messages.into_iter().flatten();
                        return Ok(messages
                            .filter_map(|m| message::decode(m, self.is_fifo()))
                            .collect());
                    }
                    Err(error) => error,
                };
                let response = error.raw_response().filter(|raw| raw.status().is_success());
                let body = response.and_then(|raw| raw.body().bytes());
                body.and_then(|body| undecodable::decode_singly(body, self.is_fifo()))
                    .ok_or(error)
            }
        };
        self.call("ReceiveMessage", wait + CALL_TIMEOUT, request)
            .await
    }

    pub async fn purge(&self) -> Result<(), FeedError> {
        let request = |client: &Client| client.purge_queue().queue_url(&*self.url).send();
        self.call("PurgeQueue", CALL_TIMEOUT, request)
            .await
            .map(drop)
    }
}

fn redrive_policy(attributes: &Attributes) -> Option<serde_json::Value> {
    let text = attributes.get(&Attribute::RedrivePolicy)?;
    (!text.is_empty()).then(|| serde_json::from_str(text).unwrap_or_default())
}

async fn read_attributes(api: &Api, url: &str) -> Result<Attributes, CallError> {
    let request = |client: &Client| {
        let request = client.get_queue_attributes().queue_url(url);
        request.attribute_names(Attribute::All).send()
    };
    let answer = api
        .call("GetQueueAttributes", CALL_TIMEOUT, request)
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
