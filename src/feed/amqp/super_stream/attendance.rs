//! The work of staying a member: renewing the lease, sending beats, and keeping the roster.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::lease::Lease;
use super::notice::{Notice, Word};
use super::peers::Peers;
use super::presence::{Inbox, Presence};
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{DEADLINE, Fault, Result, within};
use crate::feed::amqp::stream::{Seat, lease_queue};
use crate::feed::{Durable, Roster};

/// Renewals and beats in one lease. Two thirds of it are safe, so one may come late by more than its interval.
const BEATS: u32 = 4;
/// How long a newcomer listens for the others once its hello has come back.
const ANSWERS: Duration = Duration::from_millis(100);
/// The least time between beats, so that many hellos at once get one answer.
const ANSWER_GAP: Duration = Duration::from_millis(50);
/// The time between beats while a peer is overdue.
const OVERDUE_GAP: Duration = Duration::from_millis(250);

pub(super) struct Attendance {
    seat: Arc<Seat>,
    lease: Lease,
    presence: Presence,
    joined: Instant,
    interval: Duration,
    /// Asks for a beat.
    beat: Notify,
    roster: watch::Sender<Roster>,
}

/// What the task that listens keeps to itself.
pub(super) struct Listener {
    inbox: Inbox,
    peers: Peers,
    owes_answer: bool,
}

impl Attendance {
    /// Takes a lease, says hello, and listens for the answers.
    pub async fn begin(
        broker: &Arc<Broker>,
        durable: &Durable,
        seat: &Arc<Seat>,
    ) -> Result<(Self, Listener)> {
        let (holder, link) = (&seat.holder, &seat.locks);
        let (presence, inbox) = Presence::open(broker, link, durable, holder.token).await?;
        let queue = lease_queue(broker, durable, holder)?;
        let lease = Lease::open(link, queue, holder.lease_ms).await?;
        let joined = Instant::now();
        let this = Self {
            seat: Arc::clone(seat),
            lease,
            presence,
            joined,
            interval: Duration::from_millis(holder.lease_ms.into()) / BEATS,
            beat: Notify::new(),
            roster: watch::Sender::new(Roster {
                workers: 1,
                rank: 0,
                valid_until: joined.into_std(),
            }),
        };
        let mut listener = Listener {
            inbox,
            peers: Peers::new(this.interval, joined),
            owes_answer: false,
        };
        this.say(Word::Hello).await?;
        while !this.hear(&mut listener).await? {}
        if let Ok(Err(fault)) = timeout(ANSWERS, this.listen(&mut listener)).await {
            return Err(fault);
        }
        // Only now, so that the first roster has all its time ahead.
        this.renew().await?;
        Ok((this, listener))
    }

    pub fn roster(&self) -> watch::Receiver<Roster> {
        self.roster.subscribe()
    }

    /// Keeps the membership until something ends it.
    pub async fn keep(&self, mut listener: Listener) -> Fault {
        let Err(fault) = tokio::select! {
            ended = self.keep_lease() => ended,
            ended = self.send_beats() => ended,
            ended = self.listen(&mut listener) => ended,
        };
        fault
    }

    /// Ends the lease and says goodbye. `keep` has stopped, so no beat follows.
    pub async fn end(&self) -> Result<()> {
        let ended = self.lease.end().await;
        self.say(Word::Goodbye).await.and(ended)
    }

    async fn say(&self, word: Word) -> Result<()> {
        let notice = Notice {
            word,
            from: self.seat.holder.clone(),
            // Rounded up, so that a beat sent at a peer's deadline does not seem to precede it.
            sent_ms: self.joined.elapsed().as_millis() as u64 + 1,
        };
        within(DEADLINE, self.presence.send(&notice, word == Word::Goodbye)).await
    }

    async fn renew(&self) -> Result<()> {
        let valid_until = self.lease.renew().await?.into_std();
        self.roster.send_modify(|it| it.valid_until = valid_until);
        Ok(())
    }

    async fn keep_lease(&self) -> Result<Infallible> {
        loop {
            sleep(self.interval).await;
            // Otherwise a worker with no partition would never find out, and could take none.
            if !self.seat.entries.is_alive() {
                return Err(Fault::passing("the connection was lost"));
            }
            self.beat.notify_one();
            self.renew().await?;
        }
    }

    async fn send_beats(&self) -> Result<Infallible> {
        loop {
            self.beat.notified().await;
            // The second try has a new connection, if the first lost its own.
            if self.say(Word::Beat).await.is_err() {
                self.say(Word::Beat).await?;
            }
        }
    }

    /// Hears notices, and asks for the beats that they call for. Cancel-safe.
    async fn listen(&self, listener: &mut Listener) -> Result<Infallible> {
        let mut asked = self.joined;
        loop {
            let due = match listener.peers.next_deadline() {
                _ if listener.owes_answer => Some(asked + ANSWER_GAP),
                deadline => deadline.map(|it| it.max(asked + OVERDUE_GAP)),
            };
            tokio::select! {
                heard = self.hear(listener) => { heard?; }
                () = sleep_until(due.unwrap_or(asked)), if due.is_some() => {
                    (asked, listener.owes_answer) = (Instant::now(), false);
                    self.beat.notify_one();
                }
            }
        }
    }

    /// Takes in one notice, and says whether it was this member's own. Cancel-safe.
    async fn hear(&self, listener: &mut Listener) -> Result<bool> {
        let notice = listener.inbox.next().await?;
        let (own, peers, now) = (&self.seat.holder, &mut listener.peers, Instant::now());
        let is_own = notice.from == *own;
        if is_own {
            let sent = Duration::from_millis(notice.sent_ms).min(now - self.joined);
            peers.echoed(self.joined + sent, now);
        } else if notice.word == Word::Goodbye {
            peers.left(&notice.from.worker);
        } else if notice.from.worker != own.worker {
            if notice.word == Word::Hello {
                peers.roll_call(now);
                listener.owes_answer = true;
            }
            let lease = Duration::from_millis(notice.from.lease_ms.into());
            peers.heard(notice.from.worker, lease, now);
        }
        let (workers, rank) = peers.count_and_rank(&own.worker);
        self.roster.send_if_modified(|roster| {
            let before = *roster;
            (roster.workers, roster.rank) = (workers, rank);
            *roster != before
        });
        Ok(is_own)
    }
}
