//! Seeded scripts that must give the same deliveries on `feedmill::memory` and on a real server.

use std::time::Duration;

use async_nats::{Subject, Subscriber};
use feedmill::memory::{Cursor, MemoryStream};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use tokio::task::coop::unconstrained;

use super::fixture::Stream;
use crate::support::within;

const HOUR: Duration = Duration::from_secs(3600);
const CURSORS: usize = 4;

/// A delivery's offset, how often it has been delivered, and its body.
type Seen = (u64, u32, Vec<u8>);

/// The same stream and durable, in memory and on the server.
struct Twins {
    seed: u64,
    memory: MemoryStream,
    cursors: Vec<Cursor>,
    server: Stream,
    inbox: String,
    messages: Subscriber,
    /// Each cursor's current delivery on the server.
    current: Vec<Option<(u64, Subject)>>,
}

impl Twins {
    async fn new(seed: u64, ack_wait: Duration) -> Self {
        let (memory, server) = (MemoryStream::new(), Stream::new().await);
        let config = json!({"ack_wait": ack_wait.as_nanos() as u64});
        server.add_consumer("work", config).await;
        let inbox = server.client.new_inbox();
        Self {
            seed,
            cursors: (0..CURSORS)
                .map(|_| memory.cursor("work", ack_wait))
                .collect(),
            messages: server.client.subscribe(inbox.clone()).await.unwrap(),
            current: vec![None; CURSORS],
            memory,
            server,
            inbox,
        }
    }

    async fn publish(&self, body: String) {
        self.server.send("", &body).await;
        self.memory.publish(body);
    }

    async fn pull(&mut self, cursor: usize, patience: Duration) -> Option<Seen> {
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.work", self.server.name());
        let request = json!({"batch": 1, "expires": patience.as_nanos() as u64}).to_string();
        let sent =
            self.server
                .client
                .publish_with_reply(subject, self.inbox.clone(), request.into());
        sent.await.unwrap();
        let what = format!("a delivery under seed {}", self.seed);
        let message = within(&what, self.messages.next()).await.unwrap();
        let reply = message.reply?;
        let words: Vec<_> = reply.split('.').collect();
        let (deliveries, offset) = (words[4].parse().unwrap(), words[5].parse().unwrap());
        self.current[cursor] = Some((offset, reply.clone()));
        Some((offset, deliveries, message.payload.to_vec()))
    }

    /// Takes what is due on both, or with `wait` what will be. Returns its offset.
    async fn next(&mut self, cursor: usize, wait: bool) -> Option<u64> {
        let next = unconstrained(self.cursors[cursor].next());
        let due = if wait {
            Some(next.await)
        } else {
            next.now_or_never()
        };
        let due = due.map(|due| due.unwrap().unwrap());
        let expected = due.map(|due| (due.offset, due.deliveries, due.body.to_vec()));
        let patience = expected.as_ref().map_or(Duration::from_millis(5), |_| HOUR);
        assert_eq!(
            self.pull(cursor, patience).await,
            expected,
            "seed {}",
            self.seed
        );
        expected.map(|(offset, ..)| offset)
    }

    async fn say(&mut self, cursor: usize, word: Word) {
        let (ours, reply) = (&mut self.cursors[cursor], self.current[cursor].clone());
        let (result, text) = match word {
            Word::Ack => (ours.ack().await, "+ACK".to_owned()),
            Word::Term => (ours.term(None).await, "+TERM".to_owned()),
            Word::InProgress => (ours.in_progress().await, "+WPI".to_owned()),
            Word::Nak(delay) if delay.is_zero() => (ours.nak(delay).await, "-NAK".to_owned()),
            Word::Nak(delay) => {
                let text = format!(r#"-NAK {{"delay":{}}}"#, delay.as_nanos());
                (ours.nak(delay).await, text)
            }
        };
        assert_eq!(result.is_ok(), reply.is_some(), "seed {}", self.seed);
        if let Some((_, reply)) = reply {
            self.server
                .client
                .request(reply, text.into())
                .await
                .unwrap();
        }
        self.current[cursor].take_if(|_| !matches!(word, Word::InProgress));
    }
}

#[derive(Clone, Copy)]
enum Word {
    Ack,
    Term,
    InProgress,
    Nak(Duration),
}

async fn script(seed: u64) {
    let mut twins = Twins::new(seed, HOUR).await;
    let mut random = fastrand::Rng::with_seed(seed);
    // The server redelivers in the order of the naks, and memory the oldest first.
    // So a nak is left out where it would put an older entry behind a newer one.
    let mut given_back: Vec<u64> = Vec::new();
    for step in 0..150 {
        let cursor = random.usize(..CURSORS);
        let held = twins.current[cursor].as_ref().map(|(offset, _)| *offset);
        match random.u8(..16) {
            0..3 => twins.publish(format!("{seed}-{step}")).await,
            3..9 => {
                let taken = twins.next(cursor, false).await;
                given_back.retain(|offset| Some(*offset) != taken);
            }
            9..11 => twins.say(cursor, Word::Ack).await,
            11 => twins.say(cursor, Word::Term).await,
            12 => twins.say(cursor, Word::InProgress).await,
            13 => twins.say(cursor, Word::Nak(HOUR)).await,
            _ if held >= given_back.last().copied() => {
                given_back.extend(held);
                twins.say(cursor, Word::Nak(Duration::ZERO)).await;
            }
            _ => {}
        }
    }
    while twins.next(0, false).await.is_some() {
        twins.say(0, Word::Ack).await;
    }
}

/// One entry at a time, so that no outcome hangs on which of two timers fires first.
async fn timed_script(seed: u64) {
    let mut twins = Twins::new(seed, Duration::from_secs(3)).await;
    let mut random = fastrand::Rng::with_seed(seed);
    twins.publish("entry".into()).await;
    let mut cursor = 0;
    twins.next(cursor, true).await;
    for _ in 0..2 {
        match random.u8(..3) {
            0 => {
                twins
                    .say(cursor, Word::Nak(Duration::from_millis(200)))
                    .await
            }
            1 => twins.say(cursor, Word::InProgress).await,
            _ => {}
        }
        cursor = random.usize(..CURSORS);
        assert_eq!(twins.next(cursor, true).await, Some(1));
    }
    twins.say(cursor, Word::Ack).await;
    assert_eq!(twins.next(cursor, false).await, None);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn memory_delivers_what_the_server_does() {
    for seed in 0..12 {
        script(seed).await;
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn memory_redelivers_after_a_delay_or_an_ack_wait_as_the_server_does() {
    join_all((0..6).map(timed_script)).await;
}
