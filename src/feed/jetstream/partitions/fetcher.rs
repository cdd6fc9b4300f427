//! The task that reads a partition ahead of the pipeline, in order and with no hole.
//!
//! The server numbers its deliveries and never repeats one. Those that did not arrive, as on a lost
//! connection, are read through the API. That also carries a message which the client cannot parse.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Message;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::lookout::Lookout;
use super::tenure::Tenure;
use crate::backoff::Backoff;
use crate::feed::jetstream::api::Api;
use crate::feed::jetstream::content::{Decoder, is_delete_marker, is_stored_delete_marker};
use crate::feed::jetstream::fault::{Fault, Result};
use crate::feed::jetstream::inbox::{Event, PullInbox};
use crate::feed::jetstream::info::{Consumer, Sequences, Stream};
use crate::feed::jetstream::inspect::takes_every_entry;
use crate::feed::jetstream::recovery::is_mangled;
use crate::feed::{Credit, Delivery, Remedy};

/// The consumer is read when nothing has come for this long, though something may have.
/// A cluster's new leader knows nothing of the old one's pulls, and says nothing.
const QUIET: Duration = Duration::from_secs(5);
/// Trouble that comes back within this time is not met at once.
const RELAPSE: Duration = Duration::from_secs(1);

pub struct Fetcher {
    tenure: Arc<Tenure>,
    inbox: PullInbox,
    decoder: Decoder,
    hold: Credit,
    /// The deliveries up to this number were read through the API, and may still arrive.
    fetched: u64,
    /// When to read the consumer, unless units come first.
    check: Option<Instant>,
    lookout: Lookout,
}

impl Fetcher {
    pub async fn open(
        tenure: &Arc<Tenure>,
        api: &Api<'_>,
        stream: &Stream,
        consumer: &Consumer,
        hold: Credit,
    ) -> Result<Self> {
        Ok(Self {
            tenure: Arc::clone(tenure),
            inbox: PullInbox::open(api, stream, consumer).await?.patient(),
            decoder: Decoder::new(api.stream, stream),
            hold: Credit {
                units: hold.units.max(1),
                bytes: hold.bytes.max(1),
            },
            fetched: 0,
            check: None,
            lookout: Lookout::new(takes_every_entry(stream, consumer)),
        })
    }

    pub fn spawn(self) -> AbortOnDropHandle<()> {
        let closing = self.tenure.closing().clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            closing.run_until_cancelled(self.run()).await;
        }))
    }

    async fn run(mut self) {
        let mut backoff = Backoff::new(fastrand::u64(..));
        loop {
            let began = Instant::now();
            let trouble = self.flow().await.err();
            // The first try comes at once, unless the last one helped only for a moment.
            if began.elapsed() > RELAPSE {
                backoff.reset();
            } else if trouble.is_some() {
                sleep(backoff.failed()).await;
            }
            while let Err(fault) = self.catch_up(trouble.clone()).await {
                let remedy = fault.remedy;
                let error = fault.of(self.tenure.broker().feed());
                self.tenure.queue().report_error(error);
                if remedy != Remedy::Retry {
                    return;
                }
                sleep(backoff.failed()).await;
            }
            self.tenure.queue().report_working();
        }
    }

    /// Pulls until there is a reason to read the consumer.
    async fn flow(&mut self) -> Result<()> {
        let tenure = Arc::clone(&self.tenure);
        let mut growth = tenure.membership().growth().subscribe();
        let mut timer = pin!(sleep_until(self.check.unwrap_or_else(Instant::now)));
        loop {
            self.lookout.explain(&tenure).await?;
            let room = self.room();
            if self.inbox.pulls().awaited() == 0 {
                self.lookout.between_pulls(&tenure, room.is_some()).await?;
            }
            let pull = room.and_then(|room| self.inbox.pulls().next(Instant::now(), room));
            tokio::select! {
                biased;
                event = self.inbox.wait(pull) => match event {
                    Event::Sent => drop(self.check.get_or_insert(Instant::now() + QUIET)),
                    Event::Message(first) => {
                        if !self.take(Some(*first))? {
                            return Ok(());
                        }
                    }
                    Event::Broken(fault) => return Err(fault),
                    Event::Silence => return Ok(()),
                },
                () = tenure.queue().drained(), if pull.is_none() => {}
                Ok(()) = growth.changed() => drop(self.check.get_or_insert(Instant::now())),
                // The timer is moved only when it rings, since units put the check off all the time.
                () = &mut timer, if self.check.is_some() => match self.check {
                    Some(due) if due > Instant::now() => timer.as_mut().reset(due),
                    _ => return Ok(()),
                },
            }
        }
    }

    /// `None` until half of the queue is free, so that pulls are few and large.
    fn room(&self) -> Option<Credit> {
        let (hold, queued) = (self.hold, self.tenure.queue().length());
        (queued.units <= hold.units / 2 && queued.bytes <= hold.bytes / 2).then(|| Credit {
            units: hold.units - queued.units,
            bytes: hold.bytes - queued.bytes,
        })
    }

    /// Queues the deliveries at hand, as far as none is missing. Returns whether none is.
    fn take(&mut self, first: Option<Message>) -> Result<bool> {
        let (mut deliveries, mut is_whole) = (Vec::new(), true);
        let (tenure, fetched) = (&self.tenure, self.fetched);
        // The ledger is not locked while units are decoded, since the pipeline settles meanwhile.
        let mut last = tenure.ledger().newest().consumer_seq;
        let mut arrivals = Vec::new();
        let summary = self.inbox.take(first, |message, info| {
            let number = info.at.consumer_seq;
            is_whole &= number <= fetched || number == last + 1;
            if is_whole && number > fetched {
                last = number;
                arrivals.push((info.at, !is_delete_marker(&message)));
                let unit = self.decoder.delivered(&message, info);
                deliveries.push(Delivery::new(unit, info.at.stream_seq));
            }
        });
        if summary.deliveries > 0 {
            self.check = Some(Instant::now() + QUIET);
        }
        self.admit(&arrivals, deliveries);
        summary.fault.map_or(Ok(is_whole), Err)
    }

    /// Queues those that are units and are not settled. Each has its sequences, and whether it is a unit.
    fn admit(&mut self, arrivals: &[(Sequences, bool)], mut deliveries: Vec<Delivery>) {
        let (mut ledger, mut arrival) = (self.tenure.ledger(), arrivals.iter());
        deliveries.retain(|_| {
            let Some(&(at, is_unit)) = arrival.next() else {
                return false;
            };
            self.lookout.came(ledger.newest().stream_seq, at.stream_seq);
            let is_new = ledger.admit(at);
            if !is_unit {
                ledger.settle(at.stream_seq);
            }
            is_new && is_unit
        });
        drop(ledger);
        if deliveries.len() < arrivals.len() {
            self.tenure.changed().notify_one();
        }
        self.tenure.queue().push(deliveries);
    }

    /// Reads the consumer, fetches what it has sent and did not arrive, and makes ready to pull again.
    async fn catch_up(&mut self, trouble: Option<Fault>) -> Result<()> {
        let tenure = Arc::clone(&self.tenure);
        let api = tenure.broker().api().await?;
        let consumer = tenure.consumer(&api).await?;
        if let Some(fault) = trouble.filter(Fault::is_fatal) {
            return Err(fault);
        }
        let (sent, newest) = (consumer.delivered, tenure.ledger().newest());
        if sent.consumer_seq < newest.consumer_seq {
            let why = format!(
                "the server has forgotten deliveries of partition {}",
                tenure.partition()
            );
            return Err(Fault::new(Remedy::Reopen, why));
        }
        // What was sent before that answer has usually arrived with it.
        self.take(None).ok();
        if sent.consumer_seq > tenure.ledger().newest().consumer_seq {
            self.fetch(&api, sent).await?;
        }
        if !Arc::ptr_eq(self.inbox.link(), &api.link) {
            self.inbox = PullInbox::open(&api, &api.info().await?, &consumer)
                .await?
                .patient();
        }
        let is_drained = consumer.num_pending == 0;
        if is_drained {
            self.lookout.drained();
        }
        if consumer.num_waiting == 0 {
            self.inbox.write_off();
        }
        let is_at_rest = is_drained || self.inbox.pulls().awaited() == 0;
        self.check = (!is_at_rest).then(|| Instant::now() + QUIET);
        Ok(())
    }

    async fn fetch(&mut self, api: &Api<'_>, sent: Sequences) -> Result<()> {
        loop {
            let newest = self.tenure.ledger().newest();
            let next = api
                .next_entry(newest.stream_seq + 1, self.tenure.filters())
                .await?;
            let Some(entry) = next.filter(|entry| entry.seq <= sent.stream_seq) else {
                break;
            };
            let at = Sequences {
                consumer_seq: newest.consumer_seq + 1,
                stream_seq: entry.seq,
            };
            let is_unit = !is_stored_delete_marker(&entry);
            let mangled = is_mangled(api, &entry)
                .await?
                .then_some("its subject is not UTF-8");
            let (unit, flaw) = self.decoder.stored(entry);
            let mut delivery = Delivery::new(unit, at.stream_seq);
            delivery.refused = mangled.or(flaw).map(|flaw| {
                format!(
                    "the message at sequence {} cannot be read: {flaw}",
                    at.stream_seq
                )
                .into()
            });
            self.admit(&[(at, is_unit)], vec![delivery]);
        }
        self.tenure.ledger().count_to(sent.consumer_seq);
        self.fetched = sent.consumer_seq;
        Ok(())
    }
}
