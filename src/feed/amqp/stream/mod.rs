//! Streams: a log in which each durable has a checkpoint and one active worker.

mod exclusion;
mod progress;
mod reader;
mod session;
mod store;
mod survey;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use jiff::Timestamp;

use self::progress::{Place, was_trimmed};
use self::reader::StreamReader;
use self::session::{Session, StreamSettler};
use self::store::{Claim, Store, Stored};
use self::survey::{Survey, end};
use super::broker::{Broker, Kind};
use super::fault::{self, Fault};
use super::link::Link;
use super::publisher::AmqpPublisher;
use super::tap::{At, Entry, Tap};
use super::{AmqpOptions, content, lock, marker};
use crate::feed::{
    Depth, Durable, Feed, FeedError, Limits, Marker, Publisher, Shortfall, Start, Subscribe,
    Subscription, Terms,
};
use crate::unit::{Unit, UnitId};

const PEEK_PREFETCH: u16 = 64;

/// A RabbitMQ stream, read over AMQP 0-9-1.
///
/// One worker is active for each durable, and the others stand by. The value
/// remembers what it has settled, so after a lost connection only the rest comes again.
///
/// ```
/// use feedmill::feed::{AmqpOptions, AmqpStream, Connection};
///
/// let broker = Connection::new("amqp://worker:secret@localhost:5672/%2f");
/// let orders = AmqpStream::new("orders", AmqpOptions::new(broker, "orders"));
/// ```
pub struct AmqpStream {
    broker: Arc<Broker>,
    survey: Survey,
    /// The latest session of each durable, which may be ahead of its checkpoint.
    sessions: Mutex<HashMap<String, Arc<Session>>>,
    /// A loss noticed after this belongs to the present job.
    born: Timestamp,
    /// Where the stream ends according to the marker that was read last.
    sealed_end: AtomicU64,
}

/// A durable's place, and what this process knows beyond it.
struct Standing {
    place: Place,
    /// How many units this process holds, if it is the active worker.
    held_here: Option<u64>,
}

fn unit_of(broker: &Broker, Entry { offset, message }: Entry) -> Unit {
    let mut unit = content::decode(message, &broker.options.queue);
    unit.offset = Some(offset);
    unit.id
        .get_or_insert_with(|| UnitId::at(&broker.feed, offset));
    unit
}

impl AmqpStream {
    /// A feed with this name. It connects when it is first used.
    pub fn new(name: impl Into<String>, options: AmqpOptions) -> Self {
        let broker = Broker::new(name.into(), Kind::Stream, options);
        Self {
            survey: Survey::new(&broker),
            broker,
            sessions: Mutex::default(),
            born: Timestamp::now(),
            sealed_end: AtomicU64::new(0),
        }
    }

    fn session(&self, durable: &Durable) -> Option<Arc<Session>> {
        lock(&self.sessions).get(&durable.name).cloned()
    }

    /// The stored place, or this process's newer one if nobody else has written since.
    fn freshest(&self, durable: &Durable, stored: Stored) -> Place {
        let own = self
            .session(durable)
            .filter(|session| session.claim == stored.claim);
        own.map_or(stored.place, |session| lock(&session.progress).place())
    }

    async fn standing(&self, link: &Arc<Link>, durable: &Durable) -> fault::Result<Standing> {
        if let Some(session) = self
            .session(durable)
            .filter(|session| !session.ended.is_cancelled())
        {
            let progress = lock(&session.progress);
            return Ok(Standing {
                place: progress.place(),
                held_here: Some(progress.in_flight()),
            });
        }
        let place = match Store::of(&self.broker, durable)?.read(link).await? {
            Some(stored) => self.freshest(durable, stored),
            None => self.survey.pin(link, durable.start).await?,
        };
        Ok(Standing {
            place,
            held_here: None,
        })
    }

    /// Where a durable that has just been claimed goes on.
    async fn resume(&self, claim: &mut Claim, durable: &Durable) -> fault::Result<Place> {
        let link = Arc::clone(&claim.channel.link);
        let place = match claim.begin().await? {
            Some(stored) => {
                let place = self.freshest(durable, stored);
                if place.next > Some(0) {
                    let newest = self.survey.newest(&link).await?;
                    self.survey
                        .verify(&link, &durable.name, &place, newest)
                        .await?;
                }
                place
            }
            None => self.survey.pin(&link, durable.start).await?,
        };
        Ok(place)
    }

    async fn open(&self, request: &Subscribe) -> fault::Result<Option<Subscription>> {
        let (broker, durable) = (&self.broker, &request.durable);
        broker.ensure(&broker.reads().await?).await?;
        let Some(mut claim) = Claim::lock(broker, durable).await? else {
            return Ok(None);
        };
        let place = match self.resume(&mut claim, durable).await {
            Ok(place) => place,
            Err(fault) => {
                claim.release().await;
                return Err(
                    fault.in_reader("an entry near the checkpoint or the end of the stream")
                );
            }
        };
        claim.write(place.clone()).await?;
        let link = Arc::clone(&claim.channel.link);
        let settler = StreamSettler::start(broker, claim, place);
        lock(&self.sessions).insert(durable.name.clone(), Arc::clone(&settler.session));
        let reader = StreamReader::open(Arc::clone(&settler), link, request.hold).await?;
        Ok(Some(Subscription {
            reader: Box::new(reader),
            settler,
            limits: Limits::default(),
        }))
    }

    async fn count(&self, durable: &Durable) -> fault::Result<Depth> {
        let link = self.broker.reads().await?;
        let mut depth = Depth::new(self.name(), false);
        if self.broker.find(&link).await?.is_none() {
            return Ok(depth);
        }
        // The place is read first, so that the tail cannot be older than it.
        let Standing { place, held_here } = self.standing(&link, durable).await?;
        let newest = self.survey.newest(&link).await?;
        if held_here.is_none() {
            self.survey
                .verify(&link, &durable.name, &place, newest)
                .await?;
        }
        let mut next = place.next.unwrap_or(0);
        if next < end(newest) && (held_here.is_none() || place.next.is_none()) {
            next = next.max(self.survey.oldest(&link).await?);
        }
        let open = place.open_count();
        depth.in_flight = match held_here {
            Some(held) => held,
            None if open > 0 && exclusion::is_held(&self.broker, durable).await? => open,
            None => 0,
        };
        // A reader sees its own node's replica, which may be behind the producer's.
        let (seen, sealed) = (end(newest), self.sealed_end.load(Ordering::Relaxed));
        if seen < sealed {
            depth.note = Some(format!(
                "the marker has the stream end at offset {sealed}, and on this node it ends at \
                 {seen}; if the stream was created again, seal it again"
            ));
        }
        depth.visible = seen.max(sealed).saturating_sub(next) + open - depth.in_flight;
        depth.position = place.position().or(Some(next));
        Ok(depth)
    }

    /// Offsets that retention took from the durable during this job, or that it has yet to miss.
    async fn loss(
        &self,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> fault::Result<Option<(u64, u64)>> {
        let link = self.broker.reads().await?;
        if self.broker.find(&link).await?.is_none() {
            return Ok(None);
        }
        let place = self.standing(&link, durable).await?.place;
        let since = marker
            .and_then(|marker| marker.started)
            .map_or(self.born, |at| at.min(self.born));
        if let Some(loss) = place.lost.filter(|loss| loss.noticed >= since) {
            return Ok(Some((loss.first, loss.last)));
        }
        let Some(position) = place.position() else {
            return Ok(None);
        };
        if position >= end(self.survey.newest(&link).await?) {
            return Ok(None);
        }
        let oldest = self.survey.oldest(&link).await?;
        let is_lost =
            was_trimmed(position, oldest) || (position < oldest && !place.open.is_empty());
        Ok(is_lost.then(|| (position, oldest - 1)))
    }

    /// Locks a durable for an operator's command.
    async fn seize(&self, durable: &Durable) -> fault::Result<Claim> {
        self.broker.ensure(&self.broker.reads().await?).await?;
        Claim::lock(&self.broker, durable).await?.ok_or_else(|| {
            Fault::fatal(format!(
                "a worker holds the durable `{}`; stop it first",
                durable.name
            ))
        })
    }

    async fn move_to(&self, claim: &mut Claim, to: Start) -> fault::Result<()> {
        let place = self.survey.pin(&claim.channel.link, to).await?;
        claim.begin().await?;
        claim.write(place).await
    }
}

#[async_trait]
impl Feed for AmqpStream {
    fn name(&self) -> &str {
        &self.broker.feed
    }

    fn terms(&self) -> Terms {
        Terms {
            log: true,
            ..Terms::default()
        }
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        self.broker.call(self.open(request)).await
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        self.broker.call(self.count(durable)).await
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        let record = self.broker.call(marker::read(&self.broker)).await?;
        self.sealed_end
            .store(record.tail.unwrap_or(0), Ordering::Relaxed);
        Ok(record.into_marker())
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        let broker = &self.broker;
        let write = async {
            let Some(marker) = marker else {
                return marker::remove(broker).await;
            };
            let link = broker.reads().await?;
            broker.ensure(&link).await?;
            marker::write(broker, marker, Some(end(self.survey.newest(&link).await?))).await
        };
        broker.call(write).await
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.broker.call(AmqpPublisher::open(&self.broker)).await
    }

    async fn audit(
        &self,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        let loss = self.broker.call(self.loss(durable, marker)).await?;
        Ok(loss.map(|(first, last)| {
            Shortfall::Dropped(format!(
                "the stream's retention removed offsets {first} to {last} before the durable `{}` had settled them",
                durable.name
            ))
        }))
    }

    async fn check(&self) -> Result<(), FeedError> {
        let check = async {
            let link = self.broker.reads().await?;
            // A dead-letter stream is usually empty, and a job's verdict waits for proof of that.
            if self
                .broker
                .find(&link)
                .await?
                .is_some_and(|stream| stream.message_count() == 0)
            {
                self.survey.watch(&link).await?;
            }
            Ok(())
        };
        self.broker.call(check).await
    }

    async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        let broker = &self.broker;
        let open = async {
            let link = broker.reads().await?;
            let Some(stream) = broker.find(&link).await? else {
                return Ok(None);
            };
            let place = match durable {
                Some(durable) => self.standing(&link, durable).await?.place,
                None => Place::default(),
            };
            let newest = self.survey.newest(&link).await?;
            if let Some(durable) = durable {
                self.survey
                    .verify(&link, &durable.name, &place, newest)
                    .await?;
            }
            if place.position().unwrap_or(0) >= end(newest) {
                return Ok(None);
            }
            let tap = Tap::open(
                &link,
                stream.name(),
                At::or_first(place.position()),
                PEEK_PREFETCH,
            )
            .await?;
            Ok(Some((tap, place, end(newest))))
        };
        let Some((mut tap, place, end)) = broker.call(open).await? else {
            return Ok(());
        };
        loop {
            let entry = broker.call(tap.next()).await?;
            tap.spend(&entry);
            let is_last = entry.offset >= end - 1;
            if !(place.is_settled(entry.offset) || visit(unit_of(broker, entry))) || is_last {
                return broker.call(tap.close()).await;
            }
        }
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        let mut claim = self.broker.call(self.seize(durable)).await?;
        let moved = self.broker.call(self.move_to(&mut claim, to)).await;
        claim.release().await;
        moved
    }

    async fn forget(&self, durable: &Durable) -> Result<(), FeedError> {
        let claim = self.broker.call(self.seize(durable)).await?;
        let erased = self.broker.call(claim.erase()).await;
        claim.release().await;
        erased
    }

    /// A stream cannot erase entries. Says how many the durable furthest behind has passed.
    async fn purge(&self, durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        let mut passed = 0;
        for durable in durables {
            passed = passed.max(self.depth(durable).await?.total());
            self.seek(durable, Start::Next).await?;
        }
        Ok(Some(passed))
    }

    async fn close(&self) {
        self.survey.stop_watching();
        self.broker.close().await;
    }
}
