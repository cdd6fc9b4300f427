//! Makes each kind of feed from its config.

use std::sync::Arc;

use super::feeds::{FeedConfig, FeedKind};
use super::keep::KeepConfig;
use crate::feed::{self, Feed, FileMarked};

/// `None` for a kind that is not compiled in.
pub(super) fn build(config: &FeedConfig, name: &str) -> Option<Arc<dyn Feed>> {
    let keep = config.keep.as_ref().map(KeepConfig::build);
    let feed: Arc<dyn Feed> = match config.kind.clone() {
        FeedKind::Local { state_dir } => {
            let mut options = feed::LocalOptions::new(state_dir);
            options.keep = keep.unwrap_or_default();
            options.durables.clone_from(&config.durables);
            Arc::new(feed::LocalFeed::new(name, options))
        }
        #[cfg(feature = "amqp")]
        FeedKind::AmqpStream {
            server,
            stream,
            gaps,
            partitions,
            stream_port,
        } => {
            use super::feeds::GapsConfig;
            let mut options = amqp(config, server, stream);
            (options.partitions, options.stream_port) = (partitions, stream_port);
            options.gaps = match gaps {
                GapsConfig::Warn => feed::Gaps::Warn,
                GapsConfig::Fail => feed::Gaps::Fail,
                GapsConfig::Ignore => feed::Gaps::Ignore,
            };
            Arc::new(feed::AmqpStream::new(name, options))
        }
        #[cfg(feature = "amqp")]
        FeedKind::AmqpQueue { server, queue } => {
            Arc::new(feed::AmqpQueue::new(name, amqp(config, server, queue)))
        }
        #[cfg(feature = "jetstream")]
        FeedKind::JetStream {
            server,
            stream,
            subject,
            partitions,
            token,
            creds,
        } => {
            let mut options = feed::JetStreamOptions::new(connection(server), stream);
            (options.subject, options.partitions) = (subject, partitions);
            options.token = token.map(|token| token.secret());
            options.creds = creds;
            options.create = config.create;
            options.keep = keep;
            options.durables.clone_from(&config.durables);
            Arc::new(feed::JetStream::new(name, options))
        }
        #[cfg(feature = "sqs")]
        FeedKind::Sqs {
            queue,
            region,
            endpoint,
            profile,
        } => {
            let mut options = feed::SqsOptions::new(queue);
            options.region = region;
            options.endpoint = endpoint;
            options.profile = profile;
            options.create = config.create;
            Arc::new(feed::Sqs::new(name, options))
        }
        #[cfg(not(all(feature = "amqp", feature = "jetstream", feature = "sqs")))]
        _ => return None,
    };
    Some(match &config.marker_file {
        Some(path) => Arc::new(FileMarked::new(feed, path)),
        None => feed,
    })
}

#[cfg(feature = "amqp")]
fn amqp(config: &FeedConfig, server: super::feeds::Server, queue: String) -> feed::AmqpOptions {
    let mut options = feed::AmqpOptions::new(connection(server), queue);
    options.create = config.create;
    options
}

#[cfg(any(feature = "amqp", feature = "jetstream"))]
fn connection(server: super::feeds::Server) -> feed::Connection {
    feed::Connection {
        urls: server.urls.iter().map(|url| url.secret()).collect(),
        username: server.username.map(|username| username.secret()),
        password: server.password.map(|password| password.secret()),
        tls: server.tls,
    }
}
