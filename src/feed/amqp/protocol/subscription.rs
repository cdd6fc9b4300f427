//! One subscription to a stream, on a shared connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::chunk::Chunk;
use super::command::{CREDIT, Command, STREAM_STATS, SUBSCRIBE, UNSUBSCRIBE};
use super::connection::Connection;
use super::dialect::Dialect;
use super::fields::Fields;
use super::frames::{OK, Response};
use super::inbox::Inbox;
use super::routes::Effect;
use crate::feed::amqp::fault::{Cause, Fault, Result};
use crate::feed::amqp::stream_consumer::At;

const NO_SUCH_STREAM: u16 = 2;
const NOT_AVAILABLE: u16 = 6;
const ACCESS_REFUSED: u16 = 16;

/// What to subscribe to.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub at: At,
    /// 0 or 1. RabbitMQ 4 pauses whenever no more than half of the first credit is left.
    pub credit: u16,
    /// The limit of its inbox.
    pub limit: usize,
    /// The broker's own chunks come too, so that only retention leaves a jump in the offsets.
    pub with_bookkeeping: bool,
}

/// Dropping it unsubscribes.
pub(in super::super) struct Subscription {
    connection: Arc<Connection>,
    /// `None` once it has unsubscribed.
    id: Option<u8>,
    inbox: Arc<Inbox>,
}

impl Subscription {
    /// `None`: the connection's node has no running replica of the stream.
    pub(super) async fn open(
        connection: &Arc<Connection>,
        stream: &str,
        wanted: Wanted,
    ) -> Result<Option<Self>> {
        let inbox = Arc::new(Inbox::new(wanted.limit));
        let id = connection.routes().add(stream, &inbox)?;
        let subscription = Self {
            connection: Arc::clone(connection),
            id: Some(id),
            inbox,
        };
        let properties: &[_] = match wanted.with_bookkeeping {
            true => &[("chunk_selector", "all")],
            false => &[],
        };
        let response = connection.request(SUBSCRIBE, Effect::Begins(id), |it| {
            let it = it.u8(id).string(stream).start(wanted.at);
            it.u16(wanted.credit).map(properties)
        });
        match connection.response(response).await?.code {
            OK => Ok(Some(subscription)),
            NOT_AVAILABLE => Ok(None),
            NO_SUCH_STREAM => Err(Fault::new(
                Cause::Missing,
                format!(
                    "there is no stream `{stream}` on `stream_port`; it was deleted, or it is a \
                     queue, not a stream, or that port is another broker's"
                ),
            )),
            ACCESS_REFUSED => Err(Fault::fatal(format!(
                "RabbitMQ refused to let `{stream}` be read; check the login and its permissions"
            ))),
            code => Err(Fault::passing(format!(
                "RabbitMQ refused the subscription to `{stream}` with code {code}"
            ))),
        }
    }

    pub(super) fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    pub(super) fn dialect(&self) -> Dialect {
        Dialect::of(self.connection.version())
    }

    /// Whether its connection and its replica have been up ever since it began.
    pub fn is_alive(&self) -> bool {
        self.inbox.check().is_ok()
    }

    /// Asks for this many more chunks.
    pub(super) fn grant(&self, chunks: u16) {
        if let (Some(id), 1..) = (self.id, chunks) {
            (self.connection).send(Command::new(CREDIT).u8(id).u16(chunks));
        }
    }

    /// Whether the broker says that `stream` has never held anything. RabbitMQ 3.10 cannot be asked.
    pub async fn is_known_empty(&self, stream: &str) -> Result<bool> {
        if self.connection.version().0 < 4 {
            return Ok(false);
        }
        let response =
            (self.connection).request(STREAM_STATS, Effect::None, |it| it.string(stream));
        let stats = self.connection.response(response).await?.rest;
        let is_unset = |name| Fields::new(&stats).find(name, Fields::u64) == Some(u64::MAX);
        Ok(is_unset("first_chunk_id") && is_unset("committed_chunk_id"))
    }

    /// Ends it, and returns its first chunk if one comes within `patience`. The broker sends a
    /// chunk that it has before it reads the next request, so for that no patience is needed.
    pub(super) async fn first_chunk(mut self, patience: Duration) -> Result<Option<Chunk>> {
        if !patience.is_zero() {
            _ = timeout(patience, self.inbox.changed()).await;
        }
        if let Some(response) = self.unsubscribe() {
            self.connection.response(response).await?;
        }
        match self.inbox.take() {
            None => self.inbox.check().map(|()| None),
            chunk => Ok(chunk),
        }
    }

    fn unsubscribe(&mut self) -> Option<oneshot::Receiver<Response>> {
        let id = self.id.take()?;
        Some((self.connection).request(UNSUBSCRIBE, Effect::Ends(id), |it| it.u8(id)))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.inbox.discard();
        self.unsubscribe();
    }
}
