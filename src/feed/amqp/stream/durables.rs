//! A stream's durables as one process sees them: where each stands, and taking one to read or move it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::checkpoint::{CheckpointData, Holder};
use super::checkpoint_cache::CheckpointCache;
use super::claim::Claim;
use super::leases::Leases;
use super::reader::{Context, StreamReader};
use super::record::Stored;
use super::session::Session;
use super::settler::StreamSettler;
use super::succession::Succession;
use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::link::Link;
use crate::feed::amqp::mutex::lock;
use crate::feed::{Durable, Limits, Start, Subscribe, Subscription};

/// Where a durable stands.
pub(super) struct Standing {
    /// All that this process knows, which may be more than is stored.
    pub checkpoint: CheckpointData,
    /// Where a worker would begin after a crash. `None`: at the oldest entry.
    pub stored_position: Option<u64>,
    /// How many units this process holds, if it is the active worker.
    pub held_here: Option<u64>,
}

/// What a worker of a super stream brings to each partition that it takes.
pub(in super::super) struct Seat {
    pub holder: Holder,
    /// The connection for its locks. Entries have another, so that they cannot delay its renewals.
    pub locks: Arc<Link>,
    pub entries: Arc<Link>,
}

pub(super) struct Durables {
    context: Context,
    checkpoints: CheckpointCache,
    succession: Succession,
    /// The latest session of each durable, which may be ahead of its stored checkpoint.
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

impl Durables {
    pub fn new(context: Context, leases: &Arc<Leases>) -> Self {
        Self {
            checkpoints: CheckpointCache::new(&context.broker),
            succession: Succession::new(leases),
            context,
            sessions: Mutex::default(),
        }
    }

    fn session(&self, durable: &Durable) -> Option<Arc<Session>> {
        lock(&self.sessions).get(&durable.name).cloned()
    }

    /// The session in which this process is the durable's active worker.
    pub fn active(&self, durable: &Durable) -> Option<Arc<Session>> {
        self.session(durable)
            .filter(|session| !session.ended().is_cancelled())
    }

    /// The stored checkpoint, or this process's newer one if nobody else has written since.
    fn newer_of(&self, durable: &Durable, stored: Stored) -> CheckpointData {
        let own = self
            .session(durable)
            .filter(|session| session.claim() == stored.claim);
        own.map_or(stored.checkpoint, |session| session.progress().checkpoint())
    }

    pub async fn standing(&self, link: &Arc<Link>, durable: &Durable) -> Result<Standing> {
        if let Some(session) = self.active(durable) {
            let progress = session.progress();
            return Ok(Standing {
                checkpoint: progress.checkpoint(),
                stored_position: session.stored_position(),
                held_here: Some(progress.in_flight()),
            });
        }
        let inspector = &self.context.inspector;
        let (stored_position, checkpoint) = match self.stored(link, durable).await? {
            Some(stored) => (stored.checkpoint.position(), self.newer_of(durable, stored)),
            None => {
                let start = inspector.resolve_start(link, durable.start).await?;
                (start.position(), start)
            }
        };
        Ok(Standing {
            checkpoint,
            stored_position,
            held_here: None,
        })
    }

    /// Reads the stored checkpoint, and fails if it was made for another count of partitions.
    pub async fn stored(&self, link: &Arc<Link>, durable: &Durable) -> Result<Option<Stored>> {
        let stored = self.checkpoints.read(link, durable).await?;
        if let Some(stored) = &stored {
            self.check_partitions(durable, &stored.checkpoint)?;
        }
        Ok(stored)
    }

    fn check_partitions(&self, durable: &Durable, checkpoint: &CheckpointData) -> Result<()> {
        match (
            checkpoint.partitions,
            self.context.broker.options.partitions,
        ) {
            (Some(began), Some(now)) if began != now => Err(Fault::fatal(format!(
                "the durable `{}` began with {began} partitions, and `partitions` is {now}, so keys \
                 have moved; use `feedmill seek` to say where it starts, or use another durable",
                durable.name
            ))),
            _ => Ok(()),
        }
    }

    /// Stores and returns where a durable that has just been locked goes on.
    /// `None`: the partition's former owner may still be at work.
    async fn resume(
        &self,
        claim: &mut Claim,
        link: &Arc<Link>,
        durable: &Durable,
        holder: Option<&Holder>,
    ) -> Result<Option<CheckpointData>> {
        let broker = &self.context.broker;
        let mut checkpoint = match claim.begin().await? {
            Some(stored) => {
                let (id, checkpoint) = (stored.claim, self.newer_of(durable, stored));
                self.check_partitions(durable, &checkpoint)?;
                if let (Some(former), Some(holder)) = (&checkpoint.holder, holder)
                    && former.worker != holder.worker
                    && self.succession.must_wait(durable, id, former).await?
                {
                    return Ok(None);
                }
                self.verify(link, durable, &checkpoint).await?;
                // One warning is enough for all the partitions.
                if broker.partition().unwrap_or(0) == 0 {
                    let (feed, recorded) = (&broker.feed, checkpoint.start.as_deref());
                    durable.start.report_unused(feed, &durable.name, recorded);
                }
                checkpoint
            }
            None if holder.is_some() && matches!(durable.start, Start::Offset(1..)) => {
                return Err(Fault::fatal(
                    "`start` is an offset, but each partition counts its own; \
                     use \"first\", \"next\" or a time",
                ));
            }
            None => self.new_checkpoint(link, durable, durable.start).await?,
        };
        checkpoint.ensure_incarnation();
        checkpoint.holder = holder.cloned();
        claim.save(checkpoint.clone()).await?.or_fail()?;
        Ok(Some(checkpoint))
    }

    /// Fails if this is not the stream that `checkpoint` was made in.
    async fn verify(
        &self,
        link: &Arc<Link>,
        durable: &Durable,
        checkpoint: &CheckpointData,
    ) -> Result<()> {
        if checkpoint.next <= Some(0) {
            return Ok(());
        }
        let inspector = &self.context.inspector;
        // The entry that crashes a connection may be the newest.
        let newest = if self.context.crashes.any() {
            None
        } else {
            inspector.newest(link).await?
        };
        inspector
            .verify(link, &durable.name, checkpoint, newest)
            .await
    }

    /// `None`: another worker is the active one. With no `seat` it makes a connection of its own.
    pub async fn subscribe(
        &self,
        request: &Subscribe,
        seat: Option<&Seat>,
    ) -> Result<Option<Subscription>> {
        if self.succession.is_waiting(&request.durable).await? {
            return Ok(None);
        }
        let shared = seat.map(|seat| &seat.locks);
        let Some(claim) = self.lock(&request.durable, shared).await? else {
            return Ok(None);
        };
        let started = self.start(claim, request, seat).await;
        self.context.crashes.after_start(started)
    }

    async fn start(
        &self,
        mut claim: Claim,
        request: &Subscribe,
        seat: Option<&Seat>,
    ) -> Result<Option<Subscription>> {
        let link = seat.map_or_else(|| claim.link(), |seat| Arc::clone(&seat.entries));
        let holder = seat.map(|seat| &seat.holder);
        let resumed = self.resume(&mut claim, &link, &request.durable, holder);
        let checkpoint = match resumed.await {
            Ok(Some(checkpoint)) => checkpoint,
            other => {
                claim.release().await;
                return other.map(|_| None);
            }
        };
        let limits = Limits {
            incarnation: checkpoint.incarnation.unwrap_or_default(),
            ..Limits::default()
        };
        let settler = StreamSettler::start(&self.context.broker, claim, checkpoint);
        lock(&self.sessions).insert(request.durable.name.clone(), Arc::clone(settler.session()));
        let reader = StreamReader::open(
            self.context.clone(),
            Arc::clone(&settler),
            link,
            request.hold,
        )
        .await?;
        Ok(Some(Subscription {
            reader: Box::new(reader),
            settler,
            limits,
        }))
    }

    async fn lock(&self, durable: &Durable, shared: Option<&Arc<Link>>) -> Result<Option<Claim>> {
        let broker = &self.context.broker;
        // Whoever shares a connection among partitions has looked for them all.
        if shared.is_none() {
            broker.ensure(&broker.reads().await?).await?;
        }
        Claim::lock(broker, durable, shared).await
    }

    /// Locks a durable for an operator's command, on `shared` or else on a new connection.
    pub async fn lock_idle(&self, durable: &Durable, shared: Option<&Arc<Link>>) -> Result<Claim> {
        self.lock(durable, shared).await?.ok_or_else(|| {
            Fault::fatal(format!(
                "a worker holds the durable `{}`; stop it first",
                durable.name
            ))
        })
    }

    pub async fn move_to(&self, claim: &mut Claim, durable: &Durable, to: Start) -> Result<()> {
        let checkpoint = self.new_checkpoint(&claim.link(), durable, to).await?;
        claim.begin_at(checkpoint).await
    }

    async fn new_checkpoint(
        &self,
        link: &Arc<Link>,
        durable: &Durable,
        at: Start,
    ) -> Result<CheckpointData> {
        let mut checkpoint = self.context.inspector.resolve_start(link, at).await?;
        checkpoint.start = Some(durable.start.to_string());
        checkpoint.partitions = self.context.broker.options.partitions;
        Ok(checkpoint)
    }
}
