//! The options of an SQS feed.

use crate::Secret;

/// Which queue an [`Sqs`](super::Sqs) feed uses, and how to reach it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SqsOptions {
    /// The queue's name or URL. A name that ends in `.fifo` is a FIFO queue.
    pub queue: String,
    /// Overrides the region of the queue's URL, the environment and the profile.
    pub region: Option<String>,
    /// Where to send requests, in place of AWS's public endpoint.
    pub endpoint: Option<String>,
    /// The profile to read in AWS's config files.
    pub profile: Option<String>,
    /// Create the queue if it is missing.
    pub create: bool,
    /// An access key's id and secret, in place of the AWS SDK's usual chain.
    /// The secret is read again when AWS refuses it.
    pub access_key: Option<(String, Secret)>,
}

impl SqsOptions {
    /// An existing queue, reached the way the environment says.
    pub fn new(queue: impl Into<String>) -> Self {
        Self {
            queue: queue.into(),
            region: None,
            endpoint: None,
            profile: None,
            create: false,
            access_key: None,
        }
    }
}
