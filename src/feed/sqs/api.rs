//! The AWS client: how it is set up, and the one way in which it is called.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_sqs::Client;
use aws_sdk_sqs::config::{Credentials, SharedHttpClient, StalledStreamProtectionConfig};
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use tokio::time::timeout;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use super::SqsOptions;
use super::address::Address;
use super::errors::{self, Fault};
use super::width::{MAX_CALLS, Width};
use crate::feed::{FeedError, Remedy};

/// How long a call may take beyond its wait. A third of the default lease,
/// so that a renewal that goes unanswered can still be made again in time.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
const CONNECT: Duration = Duration::from_secs(5);
/// Long enough to span two reads of an end check, and short enough that a
/// NAT gateway has not forgotten the connection.
const KEEP_IDLE: Duration = Duration::from_secs(20);
/// The pauses between the tries of a call that cannot leave retrying to its caller.
const PAUSES_MS: [u64; 4] = [25, 100, 250, 600];

pub(super) struct Api {
    pub client: Client,
    pub feed: Arc<str>,
    /// Of batch calls. Polls have their own.
    pub width: Width,
    /// The endpoint or the region, for errors.
    place: String,
    /// Credentials that have worked once are worth waiting for.
    has_answered: AtomicBool,
}

impl Api {
    pub async fn load(
        feed: &Arc<str>,
        options: &SqsOptions,
        address: &Address,
    ) -> Result<Self, FeedError> {
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http_client().map_err(|why| FeedError::fatal(feed, why))?)
            .timeout_config(TimeoutConfig::builder().connect_timeout(CONNECT).build())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        if let Some(region) = options.region.as_ref().or(address.region.as_ref()) {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some(profile) = &options.profile {
            loader = loader.profile_name(profile);
        }
        if let Some((id, secret)) = &options.access_key {
            let secret = secret.expose().map_err(|why| FeedError::fatal(feed, why))?;
            loader =
                loader.credentials_provider(Credentials::new(id, secret, None, None, "feedmill"));
        }
        let Ok(mut shared) = timeout(PATIENCE, unlogged(Box::pin(loader.load()))).await else {
            return Err(FeedError::retry(
                feed,
                "timed out looking for the AWS region; set `region`",
            ));
        };
        let Some(region) = shared.region().cloned() else {
            return Err(FeedError::fatal(
                feed,
                "no AWS region is known; set `region` or AWS_REGION",
            ));
        };
        if let (None, Some(origin)) = (shared.endpoint_url(), &address.origin) {
            shared = shared.into_builder().endpoint_url(origin).build();
        }
        // Set here and not on the loader, so that STS and SSO keep their own endpoints and retries.
        let mut config =
            aws_sdk_sqs::config::Builder::from(&shared).retry_config(RetryConfig::disabled());
        if let Some(endpoint) = &options.endpoint {
            config = config.endpoint_url(endpoint);
        }
        Ok(Self {
            client: Client::from_conf(config.build()),
            feed: Arc::clone(feed),
            width: Width::new(MAX_CALLS / 8, MAX_CALLS),
            place: match options.endpoint.as_ref().or(address.origin.as_ref()) {
                Some(endpoint) => format!("at {endpoint}"),
                None => format!("in {region}"),
            },
            has_answered: AtomicBool::new(false),
        })
    }

    /// Makes one attempt, and abandons it after `limit`.
    pub async fn call<T, E>(
        &self,
        action: &str,
        limit: Duration,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T, Fault>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let (remedy, why) = match timeout(limit, unlogged(request)).await {
            Ok(Ok(output)) => {
                self.has_answered.store(true, Ordering::Relaxed);
                return Ok(output);
            }
            Ok(Err(error)) if errors::is_missing_queue(&error) => return Err(Fault::NoQueue),
            Ok(Err(error)) => errors::of_call(&error, self.has_answered.load(Ordering::Relaxed)),
            Err(_) => (
                Remedy::Retry,
                format!("no answer within {} s", limit.as_secs()),
            ),
        };
        let message = format_args!("sqs:{action} failed {}: {why}", self.place);
        Err(Fault::Other(FeedError::new(remedy, &self.feed, message)))
    }

    pub fn missing(&self, queue: &str) -> FeedError {
        let message = format_args!(
            "the queue `{queue}` does not exist {}; check its name, region and account, or set `create = true`",
            self.place
        );
        FeedError::fatal(&self.feed, message)
    }
}

/// Waits before another try. False once `tries` is enough.
pub(super) async fn pause_after(tries: &mut usize) -> bool {
    let Some(&most) = PAUSES_MS.get(*tries) else {
        return false;
    };
    *tries += 1;
    tokio::time::sleep(Duration::from_millis(fastrand::u64(most / 2..=most))).await;
    true
}

/// The SDK's own trace lines hold message bodies and session tokens.
fn unlogged<F: Future>(future: F) -> impl Future<Output = F::Output> {
    future.with_subscriber(Dispatch::none())
}

fn http_client() -> Result<SharedHttpClient, impl std::fmt::Display> {
    // The SDK asserts that system roots exist, even for an endpoint without TLS.
    static HAS_ROOTS: LazyLock<bool> =
        LazyLock::new(|| !rustls_native_certs::load_native_certs().certs.is_empty());
    let trust = TrustStore::empty().with_native_roots(*HAS_ROOTS);
    TlsContext::builder()
        .with_trust_store(trust)
        .build()
        .map(|context| {
            aws_smithy_http_client::Builder::new()
                .pool_idle_timeout(KEEP_IDLE)
                .tls_provider(Provider::Rustls(CryptoMode::Ring))
                .tls_context(context)
                .build_https()
        })
}
