//! The faults. Each strikes a worker that is at work, and is over when it returns.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::crew::Crew;
use super::server::Server;
use crate::support::{Kind, Signal};

/// A worker that froze while it wrote to a local feed holds up the others until it wakes.
const LONGEST_LOCAL_FREEZE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// `kill -9`, and a new worker.
    Kill,
    /// A worker stops cleanly, and a new one joins.
    Rejoin,
    /// A worker is frozen until others have done its units.
    Freeze,
    /// A worker's connections are closed.
    Cut,
    /// The broker refuses every worker for a while.
    Refusal,
    /// A worker's connections stall, and then deliver all that was held back.
    Stall,
    /// A worker's connections go silent for good.
    Silence,
    /// `kill -9` of the broker, and a restart.
    BrokerKill,
    /// The `file` handler's disk fills up in the middle of a line.
    FullOutput,
    /// Nothing can be written under `state_dir`.
    FullState,
}

impl Fault {
    pub async fn strike(self, crew: &mut Crew<'_>, server: Option<&Server>, rng: &mut Rng) {
        // Drawn first, so that the seed gives the same schedule whatever the workers do.
        let delay = Duration::from_millis(rng.u64(..500));
        let length = Duration::from_millis(rng.u64(200..4000));
        let then_kill = rng.bool();

        let victim = next_at_work(crew).await;
        crew.watch(delay).await;
        match self {
            Self::Kill => {
                crew.kill(victim);
                crew.watch(length / 4).await;
                crew.start(victim);
            }
            Self::Rejoin => {
                crew.dismiss(victim).await;
                crew.watch(length / 4).await;
                crew.start(victim);
            }
            Self::Freeze => {
                crew.signal(victim, Signal::STOP);
                crew.watch(length).await;
                let is_local = crew.site.kind == Kind::Local;
                catch_up(crew, is_local.then_some(LONGEST_LOCAL_FREEZE)).await;
                crew.signal(victim, Signal::CONT);
            }
            Self::Cut => crew.proxy(victim).cut(),
            Self::Refusal => {
                crew.slots().for_each(|slot| crew.proxy(slot).refuse());
                crew.watch(length).await;
                crew.slots().for_each(|slot| crew.proxy(slot).restore());
            }
            Self::Stall => {
                crew.proxy(victim).silence();
                crew.watch(length).await;
                crew.proxy(victim).restore();
            }
            Self::Silence => {
                crew.proxy(victim).strand();
                crew.watch(length).await;
                catch_up(crew, None).await;
            }
            Self::BrokerKill => {
                let restart = server.expect("a broker of the test's own").restart();
                let watch = async {
                    loop {
                        crew.watch(length).await;
                    }
                };
                tokio::select! {
                    () = restart => {}
                    never = watch => never,
                }
            }
            Self::FullOutput | Self::FullState => {
                let event = match self {
                    Self::FullOutput => "breaker_opened",
                    _ => "feed_unreachable",
                };
                fill_disks(crew, self, event).await;
                crew.watch(length).await;
                if then_kill {
                    crew.kill(victim);
                    crew.start(victim);
                }
                crew.slots().for_each(|slot| crew.limit_files(slot, None));
            }
        }
    }
}

/// The next worker to finish a batch, or any if the job's units are done.
async fn next_at_work(crew: &mut Crew<'_>) -> usize {
    let before = crew.ledger().shares.clone();
    let at_work = |crew: &Crew<'_>| {
        let mut slots = crew.slots();
        slots.find(|slot| crew.ledger().shares[*slot] > before[*slot])
    };
    crew.until("a batch", |crew| at_work(crew).is_some() || crew.is_done())
        .await;
    at_work(crew).unwrap_or_default()
}

/// Waits until every unit published so far has been handled.
async fn catch_up(crew: &mut Crew<'_>, limit: Option<Duration>) {
    let (since, issued) = (Instant::now(), crew.ledger().issued());
    crew.until("others to take over", |crew| {
        crew.ledger().owed().range(..issued).next().is_none()
            || limit.is_some_and(|limit| since.elapsed() > limit)
    })
    .await;
}

/// Fills every worker's disk, and waits until one of them says so.
async fn fill_disks(crew: &mut Crew<'_>, fault: Fault, event: &str) {
    // Any sooner, and what writes a worker's log would inherit the limit.
    crew.until("the workers to start", |crew| crew.is_up())
        .await;
    let complaints = |crew: &Crew<'_>| {
        let each = crew.slots().map(|slot| crew.logged(slot, event));
        each.sum::<usize>()
    };
    let before = complaints(crew);
    for slot in crew.slots() {
        let room = match fault {
            Fault::FullOutput => crew.output_size(slot) + 5,
            _ => 0,
        };
        crew.limit_files(slot, Some(room));
    }
    crew.until("a complaint of the full disk", |crew| {
        complaints(crew) > before || crew.is_done()
    })
    .await;
}
