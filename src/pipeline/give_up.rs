//! Dead-letters parked units for an operator. It leases their lanes as a worker does,
//! and removes a unit only once its letter is confirmed.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::dead_letters::DeadLetterPublisher;
use super::job::Job;
use crate::engine::Cause;
use crate::feed::{Credit, Failures, FeedError, Remedy};
use crate::store::{Changes, Claim, Fetch, Fetched, Key, ParkedUnit, Place, Reply, Request};
use crate::store::{ScopedStore, StoreError, Which};
use crate::unit::letter::IN_HANDLER;

const PAGE: Credit = Credit {
    units: 1000,
    bytes: 8 << 20,
};
/// Long enough to publish a page. If this command is killed, workers wait as long for its lanes.
const LEASE: Duration = Duration::from_secs(30);
/// No worker's lease in a store is longer.
const WORKERS_LEASE: Duration = Duration::from_secs(15);
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// How far a [`GiveUp`] came.
#[derive(Default)]
pub(crate) struct GivenUp {
    pub units: u64,
    /// How many letters the dead-letter feed will never take, and why not the last.
    pub refused: u64,
    pub refusal: Option<FeedError>,
    /// The selected units that are still parked, the refused ones too.
    pub left: u64,
    /// What ended it early. `left` is then not known.
    pub error: Option<FeedError>,
}

pub(crate) struct GiveUp {
    parked: ScopedStore,
    key: Option<Key>,
    /// `None` discards the units.
    letters: Option<DeadLetterPublisher>,
    /// How long to wait for lanes that a worker has. It outlasts a dead worker's lease.
    patience: Duration,
    worker: u64,
    serial: u64,
    /// The leased lanes that have more to read.
    unread: BTreeMap<u64, Unread>,
    /// Units whose letters are confirmed, which the next exchange removes.
    done: Vec<Place>,
    tally: GivenUp,
}

struct Unread {
    after: u64,
    /// The lane's end when it was claimed. What a worker adds later is not chased.
    last: u64,
    /// Why the lane waits, for the units that have no failure of their own.
    reason: String,
}

impl GiveUp {
    /// For the units of this key, or with none for all.
    pub fn new(job: &Job, parked: ScopedStore, key: Option<Key>) -> Self {
        let publisher = |dead| DeadLetterPublisher::new(&job.name, job.feed.name(), dead);
        Self {
            parked,
            key,
            letters: job.dead_letters.as_ref().map(publisher),
            patience: job.durable.lease.min(WORKERS_LEASE) + Duration::from_secs(2),
            worker: fastrand::u64(..1 << 63),
            serial: 0,
            unread: BTreeMap::new(),
            done: Vec::new(),
            tally: GivenUp::default(),
        }
    }

    /// A stop takes effect between pages, so that no unit is left both dead and parked.
    pub async fn run(mut self, stop: &CancellationToken) -> GivenUp {
        let worked = self.work(stop).await;
        let ended = self.leave().await;
        match worked.and(ended) {
            Ok(left) => self.tally.left = left,
            Err(error) => self.tally.error = Some(error),
        }
        self.tally
    }

    async fn work(&mut self, stop: &CancellationToken) -> Result<(), FeedError> {
        // Workers may go on parking, so it ends once it has seen as many as there are now.
        let wanted = self.count().await?;
        let mut deadline = Instant::now() + self.patience;
        while !stop.is_cancelled()
            && (self.tally.units + self.tally.refused < wanted || !self.unread.is_empty())
        {
            let was_fetching = !self.unread.is_empty();
            let page = self.next_page().await?;
            if !page.is_empty() {
                self.publish(page).await?;
                deadline = Instant::now() + self.patience;
            } else if !was_fetching {
                if Instant::now() >= deadline || self.count().await? <= self.tally.refused {
                    break;
                }
                sleep(LOOK_AGAIN).await;
            }
        }
        Ok(())
    }

    /// Reads on in the lanes that it has, and claims others when those are through.
    async fn next_page(&mut self) -> Result<Vec<(Place, ParkedUnit)>, FeedError> {
        let fetch = |(&lane, unread): (&u64, &Unread)| Fetch {
            lane,
            after: unread.after,
            units: PAGE.units,
        };
        let fetches: Vec<_> = self.unread.iter().map(fetch).collect();
        let claim = fetches.is_empty().then(|| Claim {
            which: Which::Selected(self.key.clone()),
            lanes: PAGE.units,
            units: PAGE.units,
        });
        let changes = Changes {
            budget: PAGE,
            fetches: fetches.clone(),
            claim,
            ..Changes::default()
        };
        let reply = self.exchange(changes).await?;
        let mut page = Vec::new();
        for (Fetch { lane, .. }, fetched) in fetches.into_iter().zip(reply.fetched) {
            if let (Some(unread), Some(fetched)) = (self.unread.remove(&lane), fetched) {
                self.read(lane, unread, fetched, &mut page);
            }
        }
        for claimed in reply.claimed {
            let unread = Unread {
                after: 0,
                last: claimed.head.last,
                reason: claimed.wait.reason,
            };
            self.read(claimed.lane, unread, claimed.head, &mut page);
        }
        Ok(page)
    }

    fn read(
        &mut self,
        lane: u64,
        mut unread: Unread,
        fetched: Fetched,
        page: &mut Vec<(Place, ParkedUnit)>,
    ) {
        for (position, mut parked) in fetched.units {
            if parked.history.reason.is_empty() {
                parked.history.reason.clone_from(&unread.reason);
            }
            page.push((Place { lane, position }, parked));
            unread.after = position;
        }
        if unread.after < unread.last.min(fetched.last) {
            self.unread.insert(lane, unread);
        }
    }

    /// A unit whose letter is refused stays, and its lane stays leased, so that no claim finds it again.
    async fn publish(&mut self, page: Vec<(Place, ParkedUnit)>) -> Result<(), FeedError> {
        let letter = |(place, ParkedUnit { unit, history, .. })| {
            let cause = Cause {
                id: unit.id.clone(),
                reason: match history.reason.as_str() {
                    "" => "given up by an operator".to_owned(),
                    reason => format!("given up by an operator: {reason}"),
                },
                attempts: history.attempts,
                // One that no step has changed may as well pass them again.
                stage: unit.lineage.is_some().then_some(IN_HANDLER),
                origin: None,
            };
            (place, (unit, cause))
        };
        let (places, letters): (Vec<Place>, Vec<_>) = page.into_iter().map(letter).unzip();
        let failures = match &self.letters {
            Some(publisher) => publisher.publish(letters).await?,
            None => Failures::new(),
        };
        let (mut failures, mut result) = (BTreeMap::from_iter(failures), Ok(()));
        for (index, place) in places.into_iter().enumerate() {
            match failures.remove(&index) {
                None => {
                    self.done.push(place);
                    self.tally.units += 1;
                }
                Some(error) if error.remedy() == Remedy::Skip => {
                    self.tally.refused += 1;
                    self.tally.refusal = Some(error);
                }
                Some(error) => result = Err(error),
            }
        }
        result
    }

    /// Frees its lanes, and says how many of the selected units are left.
    async fn leave(&mut self) -> Result<u64, FeedError> {
        if self.serial > 0 {
            let changes = Changes {
                leaves: true,
                ..Changes::default()
            };
            self.exchange(changes).await?;
        }
        self.count().await
    }

    async fn exchange(&mut self, changes: Changes) -> Result<Reply, FeedError> {
        self.serial += 1;
        let changes = Changes {
            worker: self.worker,
            serial: self.serial,
            // Even after a lost reply its lanes must stay its own, or `done` would do nothing.
            confirmed: self.serial - 1,
            lease: LEASE,
            done: self.done.clone(),
            ..changes
        };
        let request = Request {
            changes: Some(changes),
            ..Request::default()
        };
        let reply = self
            .parked
            .store
            .exchange(&self.parked.scope, request)
            .await;
        let reply = reply.map_err(|error| self.of_feed(error))?;
        self.done.clear();
        Ok(reply)
    }

    /// How many units are selected, leased or not.
    async fn count(&self) -> Result<u64, FeedError> {
        let ScopedStore { store, scope } = &self.parked;
        let counted = match &self.key {
            None => store.counts(scope).await.map(|counts| counts.units),
            Some(key) => {
                let mut units = 0;
                let mut visit = |_| {
                    units += 1;
                    true
                };
                let read = store.units(scope, Some(key), &mut visit).await;
                read.map(|()| units)
            }
        };
        counted.map_err(|error| self.of_feed(error))
    }

    fn of_feed(&self, error: StoreError) -> FeedError {
        error.of_feed(&self.parked.scope.feed)
    }
}
