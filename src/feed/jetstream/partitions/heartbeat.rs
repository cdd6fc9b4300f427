//! Renews a worker's record, follows the others', and removes those whose lease has ended.
//!
//! One write renews all of a worker's partitions. A removal names the revision that was seen
//! to lapse, and a renewal the revision before it, so only one of the two can succeed.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Subscriber;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::membership::{Membership, channel};
use super::peers::{News, Peers};
use super::records::WorkerRecord;
use super::registry::Key;
use crate::feed::jetstream::api::in_bulk;
use crate::feed::jetstream::fault::{Fault, Result};
use crate::feed::jetstream::info::Stream;
use crate::feed::jetstream::versioned;
use crate::feed::{Remedy, Roster};

/// How soon a failed call is made again. A lease is running meanwhile.
const RETRY: Duration = Duration::from_millis(200);

pub struct Heartbeat {
    membership: Arc<Membership>,
    /// `None` after any trouble, when news may have been missed.
    listener: Option<Listener>,
    peers: Peers,
    revision: u64,
    /// When the last renewal that succeeded was sent.
    renewed: Instant,
}

struct Listener {
    news: Subscriber,
    broken: BoxFuture<'static, Fault>,
}

impl Heartbeat {
    pub async fn start(membership: &Arc<Membership>, stream: &Stream) -> Result<Self> {
        let (listener, registry) = (listen(membership).await?, membership.registry().await?);
        let (key, renewed) = (Key::Worker(membership.worker()), Instant::now());
        let mut heartbeat = Self {
            membership: Arc::clone(membership),
            listener: Some(listener),
            peers: Peers::default(),
            revision: registry.put(stream, key, membership.record()).await?,
            renewed,
        };
        heartbeat.meet_peers().await?;
        Ok(heartbeat)
    }

    pub fn roster(&self) -> Roster {
        Roster {
            workers: self.peers.count() + 1,
            rank: self.peers.count_before(self.membership.worker()),
            valid_until: self.valid_until().into_std(),
        }
    }

    fn lease(&self) -> Duration {
        self.membership.record().lease()
    }

    fn valid_until(&self) -> Instant {
        self.renewed + self.lease() * 2 / 3
    }

    /// Returns why this worker has lost its place.
    pub async fn run(mut self, rosters: &watch::Sender<Result<Roster>>) -> Fault {
        let mut cause = "this process was held up, or the server did not answer".to_owned();
        while Instant::now() < self.valid_until() {
            match timeout_at(self.valid_until(), self.step()).await {
                Ok(Ok(())) => {
                    let roster = self.roster();
                    rosters.send_if_modified(|known| {
                        let is_news = known.as_ref().is_ok_and(|known| *known != roster);
                        *known = Ok(roster);
                        is_news
                    });
                }
                Ok(Err(fault)) if fault.remedy != Remedy::Retry => return fault,
                Ok(Err(fault)) => {
                    (self.listener, cause) = (None, fault.message);
                    sleep(RETRY.min(self.lease() / 10)).await;
                }
                Err(_) => {}
            }
        }
        let why = format!("this worker's lease on its partitions was not renewed in time: {cause}");
        Fault::new(Remedy::Reopen, why)
    }

    async fn step(&mut self) -> Result<()> {
        let renewal = self.renewed + self.lease() / 4;
        let Some(listener) = &mut self.listener else {
            self.listener = Some(listen(&self.membership).await?);
            self.renew().await?;
            return self.meet_peers().await;
        };
        let lapse = self.peers.next_to_end().map_or(renewal, |(_, _, end)| end);
        tokio::select! {
            biased;
            fault = &mut listener.broken => Err(fault),
            () = sleep_until(renewal) => {
                self.renew().await?;
                // A worker that joins tells the others, so one that is alone has nobody to tell.
                match self.peers.count() {
                    0 => Ok(()),
                    _ => self.announce().await,
                }
            }
            Some(message) = listener.news.next() => {
                if let Ok(news) = versioned::parse::<News>(&message.payload)
                    && news.worker != self.membership.worker()
                {
                    self.peers.hear(news, Instant::now());
                }
                Ok(())
            }
            () = sleep_until(lapse) => self.remove_lapsed().await,
        }
    }

    async fn renew(&mut self) -> Result<()> {
        let (membership, sent) = (&self.membership, Instant::now());
        let (registry, key) = (
            membership.registry().await?,
            Key::Worker(membership.worker()),
        );
        loop {
            if let Some(revision) = registry
                .replace(key, self.revision, membership.record())
                .await?
            {
                (self.revision, self.renewed) = (revision, sent);
                return Ok(());
            }
            // An earlier renewal may have been stored, and only its confirm lost.
            let stored = registry.get::<WorkerRecord>(key).await?;
            if stored
                .value
                .is_none_or(|it| it.session != membership.session())
            {
                let why = "this worker's lease on its partitions has ended";
                return Err(Fault::new(Remedy::Reopen, why));
            }
            if std::mem::replace(&mut self.revision, stored.revision) == stored.revision {
                return Err(Fault::passing("an earlier renewal is still being stored"));
            }
        }
    }

    async fn announce(&mut self) -> Result<()> {
        let news = News {
            worker: self.membership.worker().to_owned(),
            revision: self.revision,
            lease_ms: Some(self.membership.record().lease_ms),
        };
        tell(&self.membership, &news).await
    }

    /// Reads every worker's record. Their ages are measured against this worker's own,
    /// which has just been written, so only the server's clock is involved.
    async fn meet_peers(&mut self) -> Result<()> {
        let written = Instant::now();
        self.announce().await?;
        let me = self.membership.worker();
        let registry = self.membership.registry().await?;
        let now = registry.get::<WorkerRecord>(Key::Worker(me)).await?.time;
        let mut names = registry.workers().await?;
        names.retain(|name| name != me);
        let reads = names
            .iter()
            .map(|it| registry.get::<WorkerRecord>(Key::Worker(it)));
        let records = in_bulk(reads.collect()).await?;
        self.peers = Peers::default();
        for (worker, stored) in names.into_iter().zip(records) {
            let Some(record) = stored.value else {
                if stored.revision > 0 {
                    registry.erase(stored.revision).await;
                }
                continue;
            };
            let age = Duration::try_from(now.duration_since(stored.time));
            let left = record.lease().saturating_sub(age.unwrap_or_default());
            let news = News {
                worker,
                revision: stored.revision,
                lease_ms: Some(left.as_millis() as u64),
            };
            self.peers.hear(news, written);
        }
        self.remove_lapsed().await
    }

    async fn remove_lapsed(&mut self) -> Result<()> {
        while let Some((worker, revision, end)) = self.peers.next_to_end()
            && end <= Instant::now()
        {
            let (worker, registry) = (worker.to_owned(), self.membership.registry().await?);
            let key = Key::Worker(&worker);
            let removal = registry.remove(key, revision).await?;
            let (revision, record) = match removal {
                Some(removal) => (removal, None),
                None => {
                    let stored = registry.get::<WorkerRecord>(key).await?;
                    if stored.revision == revision {
                        return Err(Fault::passing(
                            "a dead worker's record is still being removed",
                        ));
                    }
                    (stored.revision, stored.value)
                }
            };
            self.peers.remove(&worker);
            let news = News {
                worker,
                revision,
                lease_ms: record.map(|it| it.lease_ms),
            };
            if removal.is_some() {
                tell(&self.membership, &news).await?;
            }
            self.peers.hear(news, Instant::now());
        }
        Ok(())
    }
}

async fn listen(membership: &Membership) -> Result<Listener> {
    let api = membership.context().broker().api().await?;
    let subject = channel(api.stream, &membership.durable().name);
    let subscribe = api.link.client.subscribe(subject.clone());
    let subscribe = subscribe.map(|it| it.map_err(Fault::passing));
    let news = api.link.guard(&subject, subscribe).await?;
    let broken = api.link.broken(&subject).boxed();
    Ok(Listener { news, broken })
}

pub async fn tell(membership: &Membership, news: &News) -> Result<()> {
    let api = membership.context().broker().api().await?;
    let subject = channel(api.stream, &membership.durable().name);
    let publish = api
        .link
        .client
        .publish(subject.clone(), versioned::write(news)?.into());
    let publish = publish.map(|it| it.map_err(Fault::passing));
    api.link.guard(&subject, publish).await
}
