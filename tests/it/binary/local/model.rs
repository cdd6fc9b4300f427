//! Seeded scripts against a model that tracks every entry on its own.

use std::collections::BTreeMap;

use feedmill::retention::{And, Consumed, Counted};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Entry {
    Waiting,
    Delayed,
    Held(usize),
}

#[tokio::test]
async fn spans_behave_as_if_each_entry_had_a_lease_of_its_own() {
    for seed in 0..12 {
        println!("seed {seed}");
        script(fastrand::Rng::with_seed(seed)).await;
    }
}

async fn script(mut random: fastrand::Rng) {
    const KEPT: u64 = 150;
    let Scratch { feed, dir: _dir } = Scratch::keeping(And(Consumed, Counted(KEPT)));
    let mut workers = [
        Worker::of(&feed, durable("d")).await,
        Worker::of(&feed, durable("d")).await,
    ];
    let mut unsettled = BTreeMap::new();
    let mut end = 0;
    for _ in 0..150 {
        let who = random.usize(..workers.len());
        let those = |state| {
            unsettled
                .iter()
                .filter(move |(_, entry)| **entry == state)
                .map(|(offset, _)| *offset)
        };
        let change =
            |offsets: &[u64], state: Option<Entry>, unsettled: &mut BTreeMap<u64, Entry>| {
                for offset in offsets {
                    unsettled.remove(offset);
                    unsettled.extend(state.map(|state| (*offset, state)));
                }
            };
        match random.u8(..12) {
            0..2 => {
                let new = end..end + random.u64(1..60);
                end = new.end;
                publish(&feed, new.clone()).await;
                unsettled.extend(new.map(|offset| (offset, Entry::Waiting)));
            }
            2..5 => {
                let units = random.usize(1..40);
                let expected: Vec<_> = those(Entry::Waiting).take(units).collect();
                assert_eq!(workers[who].take(units).await, expected);
                change(&expected, Some(Entry::Held(who)), &mut unsettled);
            }
            kind @ 5..10 => {
                let share = random.f32();
                let mut some: Vec<_> = those(Entry::Held(who))
                    .filter(|_| random.f32() < share)
                    .collect();
                random.shuffle(&mut some);
                let (how, state) = match kind {
                    5 => (None, Some(Entry::Held(who))),
                    6 => (
                        Some(Settlement::GiveBack(Duration::ZERO)),
                        Some(Entry::Waiting),
                    ),
                    7 => (Some(Settlement::GiveBack(AGES)), Some(Entry::Delayed)),
                    _ => (Some(Settlement::Ack), None),
                };
                // Making a call again is safe.
                for _ in 0..random.u8(1..3) {
                    match how.clone() {
                        Some(how) => workers[who].settle(how, some.clone()).await,
                        None => assert_eq!(
                            workers[who].0.settler.renew(&receipts(some.clone())).await,
                            Ok(Vec::new())
                        ),
                    }
                }
                change(&some, state, &mut unsettled);
            }
            10 => {
                let held: Vec<_> = those(Entry::Held(who)).collect();
                workers[who] = Worker::of(&feed, durable("d")).await;
                change(&held, Some(Entry::Waiting), &mut unsettled);
            }
            _ => {
                feed.trim().await.unwrap();
                let position = unsettled.keys().next().map_or(end, |offset| *offset);
                let oldest = position.max(end.saturating_sub(KEPT));
                unsettled.retain(|offset, _| *offset >= oldest);
                assert_eq!(retained(&feed).await, Vec::from_iter(oldest..end));
            }
        }
        let mut expected = [0; 3];
        for entry in unsettled.values() {
            expected[match entry {
                Entry::Waiting => 0,
                Entry::Delayed => 1,
                Entry::Held(_) => 2,
            }] += 1;
        }
        assert_eq!(counts(&feed, "d").await, expected);
        let bodies: Vec<_> = peek(&feed, Some(&durable("d")))
            .await
            .into_iter()
            .map(|unit| unit.body)
            .collect();
        assert_eq!(
            bodies,
            unsettled.keys().map(u64::to_string).collect::<Vec<_>>()
        );
    }
}
