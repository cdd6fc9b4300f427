//! A stream's durables as one process sees them: where each stands, and taking one to read or move it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::checkpoint::CheckpointData;
use super::claim::Claim;
use super::reader::{Context, StreamReader};
use super::record::Stored;
use super::session::Session;
use super::settler::StreamSettler;
use super::store::Store;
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

pub(super) struct Durables {
    context: Context,
    /// The latest session of each durable, which may be ahead of its stored checkpoint.
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

impl Durables {
    pub fn new(context: Context) -> Self {
        Self {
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
        let Context {
            broker, inspector, ..
        } = &self.context;
        let (stored_position, checkpoint) = match Store::of(broker, durable)?.read(link).await? {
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

    /// Stores and returns where a durable that has just been locked goes on.
    async fn resume(&self, claim: &mut Claim, durable: &Durable) -> Result<CheckpointData> {
        let Context {
            broker,
            inspector,
            crashes,
            ..
        } = &self.context;
        let link = claim.link();
        let mut checkpoint = match claim.begin().await? {
            Some(stored) => {
                let checkpoint = self.newer_of(durable, stored);
                if checkpoint.next > Some(0) {
                    // The entry that crashes a connection may be the newest.
                    let newest = if crashes.any() {
                        None
                    } else {
                        inspector.newest(&link).await?
                    };
                    inspector
                        .verify(&link, &durable.name, &checkpoint, newest)
                        .await?;
                }
                let recorded = checkpoint.start.as_deref();
                durable
                    .start
                    .report_unused(&broker.feed, &durable.name, recorded);
                checkpoint
            }
            None => self.new_checkpoint(&link, durable, durable.start).await?,
        };
        checkpoint.ensure_incarnation();
        claim.save(checkpoint.clone()).await?.or_fail()?;
        Ok(checkpoint)
    }

    /// `None`: another worker is the active one.
    pub async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>> {
        let Some(claim) = self.lock(&request.durable).await? else {
            return Ok(None);
        };
        let started = self.start(claim, request).await;
        self.context.crashes.after_start(started).map(Some)
    }

    async fn start(&self, mut claim: Claim, request: &Subscribe) -> Result<Subscription> {
        let checkpoint = match self.resume(&mut claim, &request.durable).await {
            Ok(checkpoint) => checkpoint,
            Err(fault) => {
                claim.release().await;
                return Err(fault);
            }
        };
        let limits = Limits {
            incarnation: checkpoint.incarnation.unwrap_or_default(),
            ..Limits::default()
        };
        let link = claim.link();
        let settler = StreamSettler::start(&self.context.broker, claim, checkpoint);
        lock(&self.sessions).insert(request.durable.name.clone(), Arc::clone(settler.session()));
        let reader = StreamReader::open(
            self.context.clone(),
            Arc::clone(&settler),
            link,
            request.hold,
        )
        .await?;
        Ok(Subscription {
            reader: Box::new(reader),
            settler,
            limits,
        })
    }

    async fn lock(&self, durable: &Durable) -> Result<Option<Claim>> {
        let broker = &self.context.broker;
        broker.ensure(&broker.reads().await?).await?;
        Claim::lock(broker, durable).await
    }

    /// Locks a durable for an operator's command.
    pub async fn lock_idle(&self, durable: &Durable) -> Result<Claim> {
        self.lock(durable).await?.ok_or_else(|| {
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
        Ok(checkpoint)
    }
}
