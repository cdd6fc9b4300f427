//! One connection to one server. It never reconnects, so an answer on it proves
//! that the server got everything that was sent before.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::{Client, Event, HeaderMap, Message, Request, RequestErrorKind, ServerError};
use bytes::Bytes;
use tokio::sync::{Semaphore, broadcast, watch};
use tokio::time::sleep;

use super::fault::{DEADLINE, Fault, Result};
use super::login::Login;

/// async-nats gives up after three of these in silence.
const PING: Duration = Duration::from_secs(10);
/// A server syncs files for each consumer that it makes or deletes. With hundreds
/// of those waiting, every request would time out and be made again.
const SLOW_AT_ONCE: usize = 8;
/// Where workers show that they are there. Any login may listen under `_INBOX`.
pub(super) const PRESENCE: &str = "_INBOX.feedmill";

pub(super) struct Link {
    pub client: Client,
    version: [u32; 3],
    signals: Arc<Signals>,
    slow_requests: Semaphore,
}

struct Signals {
    address: String,
    lost: watch::Sender<Option<Fault>>,
    /// The server's errors about subjects that this login may not publish to.
    denials: broadcast::Sender<String>,
}

impl Signals {
    fn on_event(&self, event: Event) {
        match event {
            Event::Disconnected | Event::Closed => self.mark_lost(Fault::passing(format!(
                "the connection to {} was lost",
                self.address
            ))),
            Event::ServerError(ServerError::Other(text)) => {
                if text.contains("Violation for Publish") {
                    self.denials.send(text).ok();
                } else if text.contains("Violation for Subscription") && !text.contains(PRESENCE) {
                    self.mark_lost(Fault::fatal("this login may not subscribe to `_INBOX.>`"));
                }
            }
            _ => {}
        }
    }

    fn mark_lost(&self, fault: Fault) {
        self.lost.send_modify(|lost| {
            lost.get_or_insert(fault);
        });
    }
}

impl Link {
    pub async fn connect(login: &Login) -> Result<Arc<Self>> {
        let signals = Arc::new(Signals {
            address: login.address.clone(),
            lost: watch::Sender::default(),
            denials: broadcast::Sender::new(64),
        });
        let listener = Arc::clone(&signals);
        // The client's own reconnect would use stale secrets, and cannot be turned off.
        // So it gets one try, late enough that the client has been dropped by then.
        let has_tried = AtomicBool::new(false);
        let delay = move |_| Duration::from_secs(has_tried.swap(true, Ordering::Relaxed).into());
        let options = login.options().await?;
        let connecting = options
            .name("feedmill")
            .max_reconnects(1)
            .reconnect_delay_callback(delay)
            .ignore_discovered_servers()
            .connection_timeout(DEADLINE)
            .ping_interval(PING)
            .request_timeout(None)
            .skip_subject_validation(true)
            .event_callback(move |event| {
                listener.on_event(event);
                std::future::ready(())
            })
            .connect(login.address.as_str());
        let client = connecting.await.map_err(|error| login.refused(&error))?;
        let version = client.server_info().version;
        let mut numbers = version.split(['.', '-']).map(|n| n.parse().unwrap_or(0));
        Ok(Arc::new(Self {
            version: std::array::from_fn(|_| numbers.next().unwrap_or(0)),
            client,
            signals,
            slow_requests: Semaphore::new(SLOW_AT_ONCE),
        }))
    }

    pub fn version(&self) -> [u32; 3] {
        self.version
    }

    pub fn is_at_least(&self, version: [u32; 3]) -> bool {
        self.version >= version
    }

    pub fn is_alive(&self) -> bool {
        self.signals.lost.borrow().is_none()
    }

    pub async fn lost(&self) -> Fault {
        let mut lost = self.signals.lost.subscribe();
        let fault = lost.wait_for(Option::is_some).await.ok();
        let fault = fault.and_then(|fault| fault.clone());
        fault.unwrap_or_else(|| Fault::passing("the connection was closed"))
    }

    /// Ends when the server refuses a publish to `subject` that is made after this call.
    pub fn denied(&self, subject: &str) -> impl Future<Output = Fault> + Send + use<> {
        let mut denials = self.signals.denials.subscribe();
        let subject = subject.to_owned();
        async move {
            loop {
                match denials.recv().await {
                    Ok(text) if text.contains(&format!("\"{subject}\"")) => {
                        return Fault::fatal(format!("this login may not publish to `{subject}`"));
                    }
                    Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
                    _ => {}
                }
            }
        }
    }

    /// Ends when the link is lost, or the server refuses a later publish to `subject`.
    pub fn broken(self: &Arc<Self>, subject: &str) -> impl Future<Output = Fault> + Send + use<> {
        let (link, denied) = (Arc::clone(self), self.denied(subject));
        async move {
            tokio::select! {
                fault = link.lost() => fault,
                fault = denied => fault,
            }
        }
    }

    /// Makes a request that is slow for the server, once few others are out.
    pub async fn in_turn<T>(&self, request: impl Future<Output = T>) -> T {
        let _turn = self.slow_requests.acquire().await;
        request.await
    }

    /// Does work that publishes to `subject`, unless the link fails or time runs out first.
    pub async fn guard<T>(
        &self,
        subject: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let denied = self.denied(subject);
        tokio::select! {
            biased;
            fault = self.lost() => Err(fault),
            result = work => result,
            fault = denied => Err(fault),
            () = sleep(DEADLINE) => Err(Fault::passing(format!(
                "{} gave no answer on `{subject}` within {DEADLINE:?}",
                self.signals.address
            ))),
        }
    }

    pub async fn request(
        &self,
        subject: &str,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<Message> {
        let request = Request::new().headers(headers).payload(payload);
        let answer = async {
            let answer = self.client.send_request(subject.to_owned(), request).await;
            answer.map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => Fault::unheard(subject),
                RequestErrorKind::MaxPayloadExceeded => Fault::fatal(error),
                _ => Fault::passing(error),
            })
        };
        self.guard(subject, answer).await
    }
}
