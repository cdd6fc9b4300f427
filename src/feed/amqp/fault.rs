//! What went wrong with the broker, before it is known whose call it ended.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use lapin::ErrorKind;
use lapin::protocol::AMQPError;

pub(super) type Result<T> = std::result::Result<T, Fault>;

/// How long one call on the broker may take. It covers the wait on an empty stream.
pub(super) const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// Another try may work.
    Passing,
    /// It will not.
    Fatal,
    /// The broker did not answer in time, perhaps because of an alarm.
    TimedOut,
    /// The broker cancelled a consumer.
    Cancelled,
    /// There is no such queue.
    Missing,
    /// Another connection owns this exclusive queue.
    Locked,
    /// The broker's own process for the channel crashed, and it closed the connection.
    Crashed,
    /// A body is over `max_message_size`.
    TooLarge,
    /// A delivery was held past `consumer_timeout`.
    HeldTooLong,
    /// lapin cannot parse a frame. Reconnecting would only cost each prefetched unit a delivery.
    Unreadable,
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub cause: Cause,
    pub message: String,
}

impl Fault {
    pub fn new(cause: Cause, message: impl Display) -> Self {
        Self {
            cause,
            message: message.to_string(),
        }
    }

    pub fn passing(message: impl Display) -> Self {
        Self::new(Cause::Passing, message)
    }

    pub fn fatal(message: impl Display) -> Self {
        Self::new(Cause::Fatal, message)
    }

    pub fn closed() -> Self {
        Self::passing("the channel to RabbitMQ is closed")
    }

    pub fn cancelled() -> Self {
        let why = "RabbitMQ cancelled the consumer; the queue was deleted or its node is down";
        Self::new(Cause::Cancelled, why)
    }

    /// A passive declare needed no permission before RabbitMQ 4.2.6.
    pub fn in_passive_declare(error: lapin::Error) -> Self {
        let is_refused = matches!(error.kind(), ErrorKind::ProtocolError(e) if e.get_id() == 403);
        let mut fault = Self::from(error);
        if is_refused {
            fault.message += ": looking at a queue needs `read` on it, \
                              or `configure` on RabbitMQ 4.2.6 and 4.3.0";
        }
        fault
    }

    pub fn is_fatal(&self) -> bool {
        matches!(
            self.cause,
            Cause::Fatal | Cause::Missing | Cause::Unreadable
        )
    }

    /// Says what was being done.
    pub fn during(self, what: impl Display) -> Self {
        Self::new(self.cause, format!("{what}: {}", self.message))
    }

    fn refusal(error: &AMQPError) -> Self {
        let text = error.get_message().as_str();
        let says = |words| text.contains(words);
        let (cause, cure) = match error.get_id() {
            // A queue whose node is down is a 404 too.
            404 if says("NOT_FOUND - no queue") => (Cause::Missing, ""),
            405 => (Cause::Locked, ""),
            406 if says("message size") => (Cause::TooLarge, "; raise `max_message_size` there"),
            406 if says("acknowledgement") && says("timed out") => (
                Cause::HeldTooLong,
                "; a unit was held for longer than the broker's `consumer_timeout`, so raise it",
            ),
            406 if says("invalid arg") || says("inequivalent arg") => (
                Cause::Fatal,
                "; check that the feed's `kind` fits the queue's type",
            ),
            403 if says("in exclusive use") => (Cause::Locked, ""),
            403 => (Cause::Fatal, "; check the login and its permissions"),
            530 if says("consumers per channel") => (
                Cause::Fatal,
                "; set `consumer_max_per_channel` to 4 or more",
            ),
            530 if !says("limit") && !says("is down") => (Cause::Fatal, ""),
            540 => (
                Cause::Fatal,
                "; check that the feed's `kind` fits the queue's type",
            ),
            541 => (Cause::Crashed, ""),
            _ => (Cause::Passing, ""),
        };
        Self::new(cause, format!("RabbitMQ says \"{text}\"{cure}"))
    }
}

impl From<lapin::Error> for Fault {
    fn from(error: lapin::Error) -> Self {
        match error.kind() {
            ErrorKind::ProtocolError(refusal) => Self::refusal(refusal),
            ErrorKind::IOError(error) => Self::transport(error),
            // The parser's own text may quote the frame.
            ErrorKind::ParsingError(_) => Self::new(
                Cause::Unreadable,
                "the server sent a frame that is not valid AMQP 0-9-1",
            ),
            ErrorKind::InvalidChannelState(..) | ErrorKind::InvalidChannel(_) => Self::closed(),
            ErrorKind::InvalidConnectionState(_) => Self::passing("the connection was lost"),
            _ => Self::passing(error),
        }
    }
}

impl Fault {
    pub fn transport(error: &io::Error) -> Self {
        let tls = error
            .get_ref()
            .and_then(|inner| inner.downcast_ref::<rustls::Error>());
        match tls {
            Some(error) => Self::fatal(format!("TLS failed: {error}")),
            None => Self::passing(format!("the connection failed: {error}")),
        }
    }
}

/// Gives `work` a deadline.
pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| {
        let why = format!("RabbitMQ did not answer in {} s", limit.as_secs());
        Fault::new(Cause::TimedOut, why)
    };
    tokio::time::timeout(limit, work).await.map_err(late)?
}
