//! JetStream. It pulls over a plain subscription, which costs less than the crate's `messages()`.

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::{self, Context, stream};
use async_nats::{Client, StatusCode, Subject};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};

use crate::{Broker, Each, Result};

const PULL: u16 = 1000;
const DURABLE: &str = "bare";

pub struct JetStream {
    client: Client,
    context: Context,
}

impl JetStream {
    pub async fn connect(url: &str) -> Result<Self> {
        let client = async_nats::connect(url).await?;
        let context = jetstream::new(client.clone());
        Ok(Self { client, context })
    }

    async fn consumers(&self, name: &str) -> Result<Vec<jetstream::consumer::Info>> {
        let stream = self.context.get_stream(name).await?;
        Ok(stream.consumers().try_collect().await?)
    }
}

#[async_trait(?Send)]
impl Broker for JetStream {
    async fn create(&self, name: &str) -> Result {
        let config = stream::Config {
            name: name.into(),
            subjects: vec![name.into()],
            ..Default::default()
        };
        self.context.create_stream(config).await?;
        Ok(())
    }

    async fn delete(&self, name: &str) -> Result {
        self.context.delete_stream(name).await?;
        Ok(())
    }

    async fn publish(&self, name: &str, bodies: &[Bytes]) -> Result {
        let subject = Subject::from(name);
        let mut acks = Vec::new();
        for body in bodies {
            acks.push(self.context.publish(subject.clone(), body.clone()).await?);
        }
        for ack in acks {
            ack.await?;
        }
        Ok(())
    }

    async fn left(&self, name: &str) -> Result<Option<u64>> {
        // A partitioned stream has a consumer for each partition.
        let consumers = self.consumers(name).await?;
        if consumers.is_empty() {
            return Err("the stream has no durable".into());
        }
        let left = consumers.iter();
        let left = left.map(|it| it.num_pending + it.num_ack_pending as u64);
        Ok(Some(left.sum()))
    }

    async fn rewind(&self, name: &str) -> Result {
        for durable in self.consumers(name).await? {
            let delete = self.context.delete_consumer_from_stream(durable.name, name);
            delete.await?;
        }
        Ok(())
    }

    async fn consume(&self, name: &str, units: u64, window: Option<u16>, each: Each<'_>) -> Result {
        let (client, size) = (&self.client, u64::from(window.unwrap_or(PULL)));
        let config = pull::Config {
            durable_name: Some(DURABLE.into()),
            ack_policy: AckPolicy::Explicit,
            max_ack_pending: -1,
            ..Default::default()
        };
        self.context.create_consumer_on_stream(config, name).await?;
        let inbox = Subject::from(client.new_inbox());
        let mut messages = client.subscribe(inbox.clone()).await?;
        let next = Subject::from(format!("$JS.API.CONSUMER.MSG.NEXT.{name}.{DURABLE}"));
        let request = Bytes::from(format!(r#"{{"batch":{size}}}"#));
        let mut asked = 0;
        for taken in 1..=units {
            // A second pull is always waiting, so the server never stands idle.
            while asked < units.min(taken + size) {
                let pull = client.publish_with_reply(next.clone(), inbox.clone(), request.clone());
                pull.await?;
                asked += size;
            }
            let message = messages.next().await.ok_or("the subscription ended")?;
            if let Some(status) = message.status.filter(|&status| status != StatusCode::OK) {
                return Err(format!("a pull was answered with {status}").into());
            }
            each(&message.payload)?;
            let ack = message.reply.ok_or("a message has no ack subject")?;
            if taken < units {
                client.publish(ack, Bytes::new()).await?;
            } else {
                // The server takes acknowledgements in order, so this answer stands for all.
                client.request(ack, Bytes::new()).await?;
            }
        }
        Ok(())
    }
}
