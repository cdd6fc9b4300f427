//! The brokers' own clients, which stand for a producer that knows nothing of feedmill.

use async_nats::jetstream::{self, stream};
use aws_sdk_sqs::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_sqs::types::{QueueAttributeName, SendMessageBatchRequestEntry};
use futures_util::future::join_all;
use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};

use super::{Kind, Site};

/// How many publishes wait for their confirms together, which also bounds a stream's chunks.
const AT_ONCE: usize = 250;

/// The queue or subject of a partition. A site without partitions has its own name.
pub(super) fn address(site: &Site, partition: u32) -> String {
    match site.partitions {
        None => site.name.clone(),
        Some(_) if site.kind.is_rabbitmq_stream() => format!("{}-{partition}", site.name),
        Some(_) => format!("{}.{partition}", site.name),
    }
}

fn addresses(site: &Site) -> impl Iterator<Item = String> {
    (0..site.partitions.unwrap_or(1)).map(|partition| address(site, partition))
}

pub(super) async fn create(site: &Site) {
    let name = site.name.as_str();
    match site.kind {
        Kind::Local | Kind::Memory => {}
        Kind::Stream(_) | Kind::NativeStream(_) => declare(site, "stream").await,
        Kind::Quorum(_) => declare(site, "quorum").await,
        Kind::Classic(_) => declare(site, "classic").await,
        Kind::JetStream | Kind::CurrentJetStream => {
            let wildcard = site.partitions.map_or("", |_| ".*");
            let config = stream::Config {
                name: name.into(),
                subjects: vec![format!("{name}{wildcard}")],
                ..Default::default()
            };
            nats(site).await.create_stream(config).await.unwrap();
        }
        Kind::Sqs | Kind::Fifo => {
            let mut request = sqs(site).create_queue().queue_name(name);
            if site.kind == Kind::Fifo {
                request = request.attributes(QueueAttributeName::FifoQueue, "true");
            }
            request.send().await.unwrap();
        }
    }
}

/// Publishes each body to the [`address`] that comes with it.
pub(super) async fn publish(site: &Site, messages: &[(String, String)]) {
    let name = site.name.as_str();
    match site.kind {
        Kind::Local | Kind::Memory => unreachable!("it has no client but feedmill"),
        Kind::Stream(_) | Kind::NativeStream(_) | Kind::Quorum(_) | Kind::Classic(_) => {
            let (connection, channel) = amqp(site).await;
            channel.confirm_select(Default::default()).await.unwrap();
            let channel = &channel;
            for some in messages.chunks(AT_ONCE) {
                // Each is written in the order of its first poll.
                let confirms = join_all(some.iter().map(|(queue, body)| async move {
                    let (options, properties) = Default::default();
                    let sent = channel.basic_publish(
                        "".into(),
                        queue.as_str().into(),
                        options,
                        body.as_bytes(),
                        properties,
                    );
                    sent.await.unwrap().await.unwrap()
                }));
                assert!(confirms.await.iter().all(lapin::Confirmation::is_ack));
            }
            connection.close(200, "".into()).await.unwrap();
        }
        Kind::JetStream | Kind::CurrentJetStream => {
            let nats = nats(site).await;
            for some in messages.chunks(AT_ONCE) {
                let mut acks = Vec::new();
                for (subject, body) in some {
                    let sent = nats.publish(subject.clone(), body.clone().into());
                    acks.push(sent.await.unwrap());
                }
                for ack in acks {
                    ack.await.unwrap();
                }
            }
        }
        Kind::Sqs | Kind::Fifo => {
            let sqs = sqs(site);
            let url = queue_url(&sqs, name).await.expect("the queue exists");
            for ten in messages.chunks(10) {
                let entries = ten.iter().enumerate().map(|(id, (_, body))| {
                    let group = (site.kind == Kind::Fifo).then(|| super::unique("group"));
                    let entry = SendMessageBatchRequestEntry::builder()
                        .id(id.to_string())
                        .message_body(body);
                    let entry = entry.set_message_group_id(group.clone());
                    entry.set_message_deduplication_id(group).build().unwrap()
                });
                let request = sqs.send_message_batch().queue_url(&url);
                let sent = request.set_entries(Some(entries.collect())).send().await;
                assert_eq!(sent.unwrap().failed(), []);
            }
        }
    }
}

/// Deletes the site if it exists, and what feedmill keeps beside it.
pub(super) async fn delete(site: &Site) {
    let name = site.name.as_str();
    match site.kind {
        Kind::Local | Kind::Memory => {}
        Kind::Stream(_) | Kind::NativeStream(_) | Kind::Quorum(_) | Kind::Classic(_) => {
            let (connection, channel) = amqp(site).await;
            let beside = [
                "marker",
                "checkpoint.work",
                "checkpoint.other",
                "checkpoint.redrive",
            ];
            let whole = site.partitions.map(|_| site.name.clone());
            for name in addresses(site).chain(whole) {
                let beside = beside.map(|what| format!("{name}.feedmill.{what}"));
                for queue in beside.into_iter().chain([name]) {
                    let deleted = channel.queue_delete(queue.into(), Default::default());
                    deleted.await.unwrap();
                }
            }
            if site.partitions.is_some() {
                let deleted = channel.exchange_delete(name.into(), Default::default());
                deleted.await.unwrap();
            }
            connection.close(200, "".into()).await.unwrap();
        }
        Kind::JetStream | Kind::CurrentJetStream => {
            let nats = nats(site).await;
            if nats.get_stream(name).await.is_ok() {
                nats.delete_stream(name).await.unwrap();
            }
        }
        Kind::Sqs | Kind::Fifo => {
            let sqs = sqs(site);
            if let Some(url) = queue_url(&sqs, name).await {
                sqs.delete_queue().queue_url(url).send().await.unwrap();
            }
        }
    }
}

async fn amqp(site: &Site) -> (lapin::Connection, lapin::Channel) {
    let connection = lapin::Connection::connect(&site.url, Default::default())
        .await
        .unwrap();
    let channel = connection.create_channel().await.unwrap();
    (connection, channel)
}

async fn declare(site: &Site, queue_type: &str) {
    let (connection, channel) = amqp(site).await;
    let options = QueueDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let mut arguments = FieldTable::default();
    arguments.insert(
        "x-queue-type".into(),
        AMQPValue::LongString(queue_type.into()),
    );
    for queue in addresses(site) {
        let declared = channel.queue_declare(queue.into(), options, arguments.clone());
        declared.await.unwrap();
    }
    if site.partitions.is_some() {
        bind_super_stream(site, &channel).await;
    }
    connection.close(200, "".into()).await.unwrap();
}

/// Makes the exchange and the bindings that `rabbitmq-streams add_super_stream` would.
async fn bind_super_stream(site: &Site, channel: &lapin::Channel) {
    let table = |name: &str, value| {
        let mut table = FieldTable::default();
        table.insert(name.into(), value);
        table
    };
    let name = site.name.as_str();
    let options = ExchangeDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let mark = table("x-super-stream", AMQPValue::Boolean(true));
    let declared = channel.exchange_declare(name.into(), ExchangeKind::Direct, options, mark);
    declared.await.unwrap();
    for (number, queue) in (0..).zip(addresses(site)) {
        let order = table("x-stream-partition-order", AMQPValue::LongInt(number));
        let (key, options) = (number.to_string().into(), Default::default());
        let bound = channel.queue_bind(queue.into(), name.into(), key, options, order);
        bound.await.unwrap();
    }
}

async fn nats(site: &Site) -> jetstream::Context {
    let mut context = jetstream::new(async_nats::connect(&site.url).await.unwrap());
    context.set_timeout(super::PATIENCE);
    context
}

fn sqs(site: &Site) -> aws_sdk_sqs::Client {
    let config = aws_sdk_sqs::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .http_client(aws_smithy_http_client::Builder::new().build_http())
        .credentials_provider(Credentials::new("testing", "testing", None, None, "tests"))
        .region(Region::new(std::env::var("AWS_REGION").unwrap()))
        .endpoint_url(&site.url);
    aws_sdk_sqs::Client::from_conf(config.build())
}

async fn queue_url(sqs: &aws_sdk_sqs::Client, name: &str) -> Option<String> {
    sqs.get_queue_url()
        .queue_name(name)
        .send()
        .await
        .ok()?
        .queue_url
}
