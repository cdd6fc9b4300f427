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
use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use super::address::{self, Address};
use super::call_limit::{CallLimit, MAX_CALLS};
use super::errors::{self, CallError};
use super::options::SqsOptions;
use crate::feed::{FeedError, Remedy};

/// How long a call may take beyond its wait. A third of the default lease,
/// so that a renewal that goes unanswered can still be made again in time.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT: Duration = Duration::from_secs(5);
/// Long enough to span two reads of an end check, and short enough that a
/// NAT gateway has not forgotten the connection.
const KEEP_IDLE: Duration = Duration::from_secs(20);
/// The pauses between the tries of a call that cannot leave retrying to its caller.
const PAUSES_MS: [u64; 4] = [25, 100, 250, 600];

pub(super) struct Api {
    pub feed: Arc<str>,
    /// For batch calls. Polls have a limit of their own.
    pub call_limit: CallLimit,
    /// Replaced when its credentials stop working.
    client: Mutex<Arc<Client>>,
    /// What a new client is made from. The region is always set.
    options: SqsOptions,
    origin: Option<String>,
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
        let mut options = options.clone();
        options.region = options.region.or_else(|| address.region.clone());
        let client = new_client(feed, &options, address.origin.as_deref()).await?;
        let Some(region) = client.config().region() else {
            return Err(FeedError::fatal(
                feed,
                "no AWS region is known; set `region` or AWS_REGION",
            ));
        };
        options.region = Some(region.to_string());
        Ok(Self {
            feed: Arc::clone(feed),
            call_limit: CallLimit::new(MAX_CALLS / 8, MAX_CALLS),
            place: match options.endpoint.as_ref().or(address.origin.as_ref()) {
                Some(endpoint) => format!("at {}", address::origin_of(endpoint)),
                None => format!("in {region}"),
            },
            client: Mutex::new(Arc::new(client)),
            options,
            origin: address.origin.clone(),
            has_answered: AtomicBool::new(false),
        })
    }

    /// Makes one attempt, and abandons it after `limit`. If it failed for its
    /// credentials, they are loaded afresh for one more, since they may have been rotated.
    pub async fn call<T, E, F>(
        &self,
        action: &str,
        limit: Duration,
        request: impl Fn(&Client) -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let mut may_reload = true;
        let (remedy, why) = loop {
            let client = Arc::clone(&*self.client.lock().await);
            // The SDK's futures are large.
            let (remedy, why) = match timeout(limit, unlogged(Box::pin(request(&client)))).await {
                Ok(Ok(output)) => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    return Ok(output);
                }
                Ok(Err(error)) if errors::is_missing_queue(&error) => {
                    return Err(CallError::NoQueue);
                }
                Ok(Err(error)) => {
                    let has_answered = self.has_answered.load(Ordering::Relaxed);
                    let (remedy, why) = errors::of_call(&error, has_answered);
                    // Credentials that were refused on their first use have only just been read.
                    may_reload &= errors::is_about_credentials(&error)
                        && (has_answered || remedy == Remedy::Retry);
                    (remedy, why)
                }
                Err(_) => {
                    break (
                        Remedy::Retry,
                        format!("no answer within {} s", limit.as_secs()),
                    );
                }
            };
            if !std::mem::take(&mut may_reload) || self.replace(&client).await.is_err() {
                break (remedy, why);
            }
        };
        let message = format_args!("sqs:{action} failed {}: {why}", self.place);
        Err(CallError::Other(FeedError::new(
            remedy, &self.feed, message,
        )))
    }

    /// A client reads AWS's config files only once, so new keys need a new client.
    async fn replace(&self, stale: &Arc<Client>) -> Result<(), FeedError> {
        let mut client = self.client.lock().await;
        if Arc::ptr_eq(&client, stale) {
            *client =
                Arc::new(new_client(&self.feed, &self.options, self.origin.as_deref()).await?);
        }
        Ok(())
    }

    pub fn missing(&self, queue: &str) -> FeedError {
        let message = format_args!(
            "the queue `{queue}` does not exist {}; check its name, region and account, or set `create = true`",
            self.place
        );
        FeedError::fatal(&self.feed, message)
    }
}

async fn new_client(
    feed: &str,
    options: &SqsOptions,
    origin: Option<&str>,
) -> Result<Client, FeedError> {
    // STS, SSO and sign-in use this HTTP client too.
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .http_client(http_client().map_err(|why| FeedError::fatal(feed, why))?)
        .timeout_config(TimeoutConfig::builder().connect_timeout(CONNECT).build())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
    if let Some(region) = &options.region {
        loader = loader.region(Region::new(region.clone()));
    }
    if let Some(profile) = &options.profile {
        loader = loader.profile_name(profile);
    }
    if let Some((id, secret)) = &options.access_key {
        let secret = secret.clone();
        let secret = tokio::task::spawn_blocking(move || secret.expose()).await;
        let secret = secret.unwrap_or_else(|why| Err(why.into()));
        let secret = secret.map_err(|why| FeedError::fatal(feed, why))?;
        loader = loader.credentials_provider(Credentials::new(id, secret, None, None, "feedmill"));
    }
    let Ok(mut shared) = timeout(CALL_TIMEOUT, unlogged(Box::pin(loader.load()))).await else {
        return Err(FeedError::retry(
            feed,
            "timed out looking for the AWS region; set `region`",
        ));
    };
    if let (None, Some(origin)) = (shared.endpoint_url(), origin) {
        shared = shared.into_builder().endpoint_url(origin).build();
    }
    // Set here and not on the loader, so that STS and SSO keep their own endpoints and retries.
    let mut config =
        aws_sdk_sqs::config::Builder::from(&shared).retry_config(RetryConfig::disabled());
    if let Some(endpoint) = &options.endpoint {
        config = config.endpoint_url(endpoint);
    }
    if options.endpoint.is_some() || origin.is_some() {
        // The SDK refuses these two together with an endpoint that it did not choose.
        config = config.use_fips(false).use_dual_stack(false);
    }
    Ok(Client::from_conf(config.build()))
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
