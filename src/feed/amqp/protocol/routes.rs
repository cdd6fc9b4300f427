//! Who waits for what on one connection: requests for their responses, and inboxes for chunks.

use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::frames::{OK, Response};
use super::inbox::Inbox;
use crate::feed::amqp::fault::{Fault, Result};

/// A subscription's id is one byte.
const MAX_SUBSCRIPTIONS: usize = 256;

/// What a response means for a subscription. It is applied in the order of the broker's frames.
#[derive(Clone, Copy)]
pub(super) enum Effect {
    None,
    Begins(u8),
    /// No more of its chunks follow, so its id can be used again.
    Ends(u8),
}

struct Route {
    stream: String,
    inbox: Arc<Inbox>,
    has_begun: bool,
}

#[derive(Default)]
pub(super) struct Routes {
    subscriptions: HashMap<u8, Route>,
    requests: HashMap<u32, (Effect, oneshot::Sender<Response>)>,
    last_correlation: u32,
    fault: Option<Fault>,
}

impl Routes {
    /// Fails if the connection has ended.
    pub fn check(&self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    pub fn has_room(&self) -> bool {
        self.fault.is_none() && self.subscriptions.len() < MAX_SUBSCRIPTIONS
    }

    /// Reserves an id for a subscription.
    pub fn add(&mut self, stream: &str, inbox: &Arc<Inbox>) -> Result<u8> {
        self.check()?;
        let id = (0..=u8::MAX).find(|id| !self.subscriptions.contains_key(id));
        let id = id.ok_or_else(|| Fault::passing("a connection has 256 subscriptions already"))?;
        let route = Route {
            stream: stream.to_owned(),
            inbox: Arc::clone(inbox),
            has_begun: false,
        };
        self.subscriptions.insert(id, route);
        Ok(id)
    }

    pub fn inbox(&self, id: u8) -> Option<Arc<Inbox>> {
        (self.subscriptions.get(&id)).map(|route| Arc::clone(&route.inbox))
    }

    /// Notes a request, and returns its correlation id. The receiver fails if the connection ends.
    pub fn expect(&mut self, effect: Effect) -> (u32, oneshot::Receiver<Response>) {
        let (sender, receiver) = oneshot::channel();
        self.last_correlation = self.last_correlation.wrapping_add(1);
        if self.fault.is_none() {
            (self.requests).insert(self.last_correlation, (effect, sender));
        }
        (self.last_correlation, receiver)
    }

    pub fn respond(&mut self, response: Response) {
        let Some((effect, sender)) = self.requests.remove(&response.correlation) else {
            return;
        };
        match effect {
            Effect::None => {}
            Effect::Begins(id) => {
                if let Some(route) = self.subscriptions.get_mut(&id) {
                    route.has_begun = response.code == OK;
                }
            }
            Effect::Ends(id) => drop(self.subscriptions.remove(&id)),
        }
        _ = sender.send(response);
    }

    /// Ends the subscriptions to a stream. One that is still to be answered is not concerned.
    pub fn cancel(&mut self, stream: &[u8]) {
        for route in self.subscriptions.values() {
            if route.has_begun && route.stream.as_bytes() == stream {
                route.inbox.fail(Fault::cancelled());
            }
        }
    }

    pub fn fail(&mut self, fault: Fault) {
        for (_, route) in self.subscriptions.drain() {
            route.inbox.fail(fault.clone());
        }
        self.requests.clear();
        self.fault = Some(fault);
    }
}
