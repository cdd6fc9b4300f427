//! Makes each kind of feed from its config.

use std::sync::Arc;

use super::FeedConfig;
use super::feeds::FeedKind;
use super::keep::KeepConfig;
use crate::feed::{self, Feed, FileMarked};

impl FeedConfig {
    /// `None` for a kind that is not compiled in.
    pub(super) fn build(&self, name: &str) -> Option<Arc<dyn Feed>> {
        let keep = self.keep.as_ref().map(KeepConfig::build);
        let feed: Arc<dyn Feed> = match self.kind.clone() {
            FeedKind::Local { state_dir } => {
                let mut options = feed::LocalOptions::new(state_dir);
                options.keep = keep.unwrap_or_default();
                options.durables.clone_from(&self.durables);
                Arc::new(feed::LocalFeed::new(name, options))
            }
            #[cfg(feature = "amqp")]
            FeedKind::AmqpStream {
                server,
                stream,
                gaps,
            } => {
                use super::feeds::GapsConfig;
                let mut options = self.amqp(server, stream);
                options.gaps = match gaps {
                    GapsConfig::Warn => feed::Gaps::Warn,
                    GapsConfig::Fail => feed::Gaps::Fail,
                    GapsConfig::Ignore => feed::Gaps::Ignore,
                };
                Arc::new(feed::AmqpStream::new(name, options))
            }
            #[cfg(feature = "amqp")]
            FeedKind::AmqpQueue { server, queue } => {
                Arc::new(feed::AmqpQueue::new(name, self.amqp(server, queue)))
            }
            #[cfg(feature = "jetstream")]
            FeedKind::JetStream {
                server,
                stream,
                subject,
                token,
                creds,
            } => {
                let mut options = feed::JetStreamOptions::new(server.connection(), stream);
                options.subject = subject;
                options.token = token.map(|token| token.secret());
                options.creds = creds;
                options.create = self.create;
                options.keep = keep;
                options.durables.clone_from(&self.durables);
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
                options.create = self.create;
                Arc::new(feed::Sqs::new(name, options))
            }
            #[cfg(not(all(feature = "amqp", feature = "jetstream", feature = "sqs")))]
            _ => return None,
        };
        Some(match &self.marker_file {
            Some(path) => Arc::new(FileMarked::new(feed, path)),
            None => feed,
        })
    }

    #[cfg(feature = "amqp")]
    fn amqp(&self, server: super::feeds::Server, queue: String) -> feed::AmqpOptions {
        let mut options = feed::AmqpOptions::new(server.connection(), queue);
        options.create = self.create;
        options
    }
}

#[cfg(any(feature = "amqp", feature = "jetstream"))]
impl super::feeds::Server {
    fn connection(self) -> feed::Connection {
        feed::Connection {
            urls: self.urls.iter().map(|url| url.secret()).collect(),
            username: self.username.map(|username| username.secret()),
            password: self.password.map(|password| password.secret()),
            tls: self.tls,
        }
    }
}
