//! A stream's records in order, read ahead within `hold`.
//!
//! Half of `hold` is for chunks that wait, and half for chunks that the units' bodies keep alive.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::chunk::Chunk;
use super::client::Client;
use super::decoder::Decoder;
use super::dialect::Dialect;
use super::records::{Record, Records, unreadable};
use super::subscription::{Subscription, Wanted};
use super::window::Window;
use crate::feed::Credit;
use crate::feed::amqp::fault::{Cause, DEADLINE, Fault, Result, within};
use crate::feed::amqp::stream_consumer::At;

/// The most bytes of chunks that bodies keep alive, however large `hold` is.
const MAX_LENT: usize = 16 << 20;

pub(in super::super) struct Entries {
    client: Arc<Client>,
    hold: Credit,
    decoder: Decoder,
    window: Window,
    subscription: Option<Subscription>,
    /// Kept here, so that it survives a dropped call.
    opening: Option<BoxFuture<'static, Result<Subscription>>>,
    /// Where the next chunk should begin. `None`: at the oldest entry.
    next: Option<u64>,
    /// The chunk that is being read.
    records: Option<Records>,
    front: Option<Record>,
    /// What stands in the place of the next record.
    fault: Option<Fault>,
    /// Retention has removed chunks, and no chunk with messages has come since.
    is_overtaken: bool,
    retained_from: u64,
}

impl Entries {
    /// Reads from offset `next`, or else from the oldest entry.
    pub fn new(client: &Arc<Client>, next: Option<u64>, hold: Credit) -> Self {
        Self {
            client: Arc::clone(client),
            hold,
            decoder: client.decoder((hold.bytes / 2).min(MAX_LENT)),
            window: Window::new(hold),
            subscription: None,
            opening: None,
            next,
            records: None,
            front: None,
            fault: None,
            is_overtaken: false,
            retained_from: 0,
        }
    }

    pub fn front(&self) -> Option<&Record> {
        self.front.as_ref()
    }

    /// Takes the oldest record, and decodes the next if its chunk is at hand.
    pub fn pop(&mut self) -> Option<Record> {
        let record = self.front.take()?;
        self.advance();
        Some(record)
    }

    /// Where reading went on when retention last overtook it. Any later jump passes no message.
    pub fn retained_from(&self) -> u64 {
        self.retained_from
    }

    /// Subscribes at the next chunk. Cancel-safe.
    pub async fn open(&mut self) -> Result<()> {
        let opening = self.opening.get_or_insert_with(|| {
            let client = Arc::clone(&self.client);
            let wanted = Wanted {
                at: At::or_first(self.next),
                credit: 1,
                limit: Window::limit(self.hold),
                with_bookkeeping: true,
            };
            async move { within(DEADLINE, client.subscribe(wanted)).await }.boxed()
        });
        let opened = opening.await;
        self.opening = None;
        // The old one is kept until now, since only it can tell that the stream has been replaced.
        if let Some(old) = self.subscription.take() {
            old.inbox().check()?;
        }
        (self.subscription, self.window) = (Some(opened?), Window::new(self.hold));
        Ok(())
    }

    /// Waits until there is a record. If there is one already, it waits only for a fault. Cancel-safe.
    pub async fn fill(&mut self) -> Result<()> {
        loop {
            if self.front.is_none() {
                self.advance();
                if self.front.is_some() {
                    return Ok(());
                }
                if let Some(fault) = &self.fault {
                    return Err(fault.clone());
                }
            }
            let inbox = self.subscription.as_ref().map(Subscription::inbox);
            inbox.map_or(Ok(()), |inbox| inbox.check())?;
            match (inbox, &self.front) {
                (None, Some(_)) => std::future::pending().await,
                (None, None) => self.open().await?,
                (Some(inbox), None) if inbox.is_used_up() => self.open().await?,
                (Some(inbox), _) => inbox.changed().await,
            }
        }
    }

    /// Gives up the subscription. The next one is opened when the present chunk has been read.
    pub fn unsubscribe(&mut self) {
        (self.subscription, self.opening) = (None, None);
    }

    /// Unsubscribes, and drops what is ready.
    pub fn close(&mut self) {
        self.unsubscribe();
        (self.records, self.front) = (None, None);
    }

    fn advance(&mut self) {
        if self.fault.is_none() {
            match self.decode() {
                Ok(record) => self.front = record,
                Err(fault) => (self.fault, self.records) = (Some(fault), None),
            }
        }
    }

    fn decode(&mut self) -> Result<Option<Record>> {
        loop {
            if let Some(records) = &mut self.records
                && let Some(record) = records.next(&mut self.decoder)?
            {
                return Ok(Some(record));
            }
            self.records = None;
            let Some((chunk, dialect)) = self.take_chunk() else {
                return Ok(None);
            };
            self.begin(chunk, dialect)?;
        }
    }

    /// Takes a chunk that has arrived, and asks for as many more as there is room for.
    fn take_chunk(&mut self) -> Option<(Chunk, Dialect)> {
        let subscription = self.subscription.as_ref()?;
        let chunk = subscription.inbox().take();
        if let Some(chunk) = &chunk {
            let offsets = chunk.header.offsets();
            self.window.took(Credit {
                units: (offsets.end - offsets.start) as usize,
                bytes: chunk.weight(),
            });
        }
        let more = self.window.grant(chunk.is_some());
        if more > 0 && !subscription.inbox().is_dropping() {
            subscription.grant(more);
        }
        Some((chunk?, subscription.dialect()))
    }

    fn begin(&mut self, chunk: Chunk, dialect: Dialect) -> Result<()> {
        let (offsets, from) = (chunk.header.offsets(), self.next.unwrap_or(0));
        // A replica that is behind takes an offset past its end to mean its next chunk.
        if offsets.end <= from {
            return Ok(());
        }
        self.is_overtaken |= offsets.start > from;
        self.next = Some(offsets.end);
        if !chunk.header.has_messages() {
            return Ok(());
        }
        if std::mem::take(&mut self.is_overtaken) {
            self.retained_from = offsets.start;
        }
        match Records::of(chunk, from, dialect, &self.decoder) {
            Ok(records) => self.records = Some(records),
            Err(fault) if fault.cause == Cause::Passing => {
                if self.client.stays_damaged(offsets.start) {
                    let why = "is damaged each time that it is read";
                    return Err(unreadable("chunk", offsets, why).during(fault.message));
                }
                return Err(fault);
            }
            Err(fault) => return Err(fault),
        }
        Ok(())
    }
}
