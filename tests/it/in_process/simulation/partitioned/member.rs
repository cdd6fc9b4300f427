//! One worker's membership: its heartbeats, the rosters that reach it, and its takes.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use feedmill::feed::{Member, Roster, Subscribe, Subscription};
use feedmill::{FeedError, async_trait};
use tokio::time::{Instant, timeout, timeout_at};

use super::super::chance::{millis, one_in};
use super::super::network::Link;
use super::super::world::State;
use super::connection::Connection;
use super::subscription::subscription;

/// A heartbeat that failed is sent again after this long.
const RESEND: Duration = Duration::from_millis(200);

pub async fn join(link: &Link, request: &Subscribe) -> Result<Arc<dyn Member>, FeedError> {
    let (sent, lease) = (Instant::now(), link.world.plan.layout().lease);
    let join = |state: &mut State| {
        let seat = state.take_seat(link.worker, &request.worker);
        let (workers, rank) = state.seats.view(seat);
        let knowledge = Knowledge {
            roster: Roster {
                workers,
                rank,
                valid_until: valid_until(sent, lease),
            },
            is_told: false,
            beat_at: sent + lease / 4,
            news: None,
        };
        ModelMember {
            connection: Arc::new(Connection::new(link.clone(), seat)),
            knowledge: Mutex::new(knowledge),
        }
    };
    Ok(Arc::new(link.ask(join).await?))
}

fn valid_until(sent: Instant, lease: Duration) -> std::time::Instant {
    (sent + lease * 2 / 3).into_std()
}

struct ModelMember {
    connection: Arc<Connection>,
    knowledge: Mutex<Knowledge>,
}

#[derive(Clone, Copy)]
struct Knowledge {
    roster: Roster,
    is_told: bool,
    beat_at: Instant,
    /// A count and a rank that are on their way, and when they arrive. By then they may be wrong.
    news: Option<(Instant, (usize, usize))>,
}

impl ModelMember {
    /// Returns once the roster has changed. The lease is renewed only while the pipeline waits here.
    async fn learn(&self, known: &mut Knowledge) -> Result<(), FeedError> {
        let (link, seat) = (self.connection.link(), self.connection.seat());
        let (layout, changed) = (link.world.plan.layout(), link.world.now().seats.changed());
        loop {
            link.thaw().await;
            self.connection.check(&link.world.now())?;
            if link.world.now().seats.get(seat).is_gone {
                return pending().await;
            }
            let now = Instant::now();
            if known.beat_at <= now {
                let renew = link.ask(|state| state.renew_seat(seat));
                match timeout(layout.lease / 4, renew).await {
                    Ok(Ok(true)) => {
                        known.roster.valid_until = valid_until(now, layout.lease);
                        known.beat_at = now + layout.lease / 4;
                        return Ok(());
                    }
                    Ok(Err(error)) if !layout.is_silent && one_in(8) => return Err(error),
                    _ => known.beat_at = Instant::now() + RESEND,
                }
                continue;
            }
            if let Some((_, view)) = known.news.take_if(|(due, _)| *due <= now) {
                (known.roster.workers, known.roster.rank) = view;
                return Ok(());
            }
            let due = {
                let state = link.world.now();
                let view = state.seats.view(seat);
                let is_news = view != (known.roster.workers, known.roster.rank);
                if is_news && !state.processes[link.worker].is_absent() {
                    (known.news).get_or_insert((now + millis(0..=layout.latest_roster), view));
                }
                let others = [known.news.map(|it| it.0), state.seats.next_lapse()];
                others.into_iter().flatten().fold(known.beat_at, Ord::min)
            };
            timeout_at(due, changed.notified()).await.ok();
        }
    }
}

#[async_trait]
impl Member for ModelMember {
    async fn roster(&self) -> Result<Roster, FeedError> {
        let mut known = *self.knowledge.lock().unwrap();
        if std::mem::replace(&mut known.is_told, true) {
            self.learn(&mut known).await?;
        }
        *self.knowledge.lock().unwrap() = known;
        Ok(known.roster)
    }

    async fn take(&self, partition: u32, _: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        let (partition, seat) = (partition as usize, self.connection.seat());
        let take = |state: &mut State| {
            let is_seated = !state.seats.get(seat).is_gone;
            let tenure = is_seated.then(|| state.begin_tenure(partition, seat))??;
            let changed = state.partitions.changed(partition);
            Some(subscription(&self.connection, (partition, tenure), changed))
        };
        self.connection.call(take).await
    }

    async fn leave(&self) -> Result<(), FeedError> {
        let leave = |state: &mut State| {
            state.seats.unsteady_until(Instant::now());
            state.end_seat(self.connection.seat());
        };
        self.connection.call(leave).await
    }
}
