//! Holds the policies to their algebra, and trimming to a model that judges entry by entry.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const NOW: i64 = 1_000_000;

#[derive(Clone, Debug)]
enum Rule {
    Permanent,
    Counted(u64),
    Timed(u64),
    Consumed,
    All(Vec<Rule>),
    Any(Vec<Rule>),
    Not(Box<Rule>),
}

impl Rule {
    fn keep(&self) -> Keep {
        match self {
            Self::Permanent => Keep::new(Permanent),
            Self::Counted(n) => Keep::new(Counted(*n)),
            Self::Timed(seconds) => Keep::new(Timed(Duration::from_secs(*seconds))),
            Self::Consumed => Keep::new(Consumed),
            Self::All(rules) => Keep::all(rules.iter().map(Self::keep)),
            Self::Any(rules) => Keep::any(rules.iter().map(Self::keep)),
            Self::Not(rule) => Keep::new(Not(rule.keep())),
        }
    }

    fn retains(&self, log: &Model, offset: u64) -> bool {
        match self {
            Self::Permanent => true,
            Self::Counted(n) => log.offsets.end - offset <= *n,
            Self::Timed(seconds) => log.age(offset) <= *seconds,
            Self::Consumed => {
                log.durables.is_empty() || log.durables.iter().any(|at| *at <= offset)
            }
            Self::All(rules) => rules.iter().all(|rule| rule.retains(log, offset)),
            Self::Any(rules) => rules.iter().any(|rule| rule.retains(log, offset)),
            Self::Not(rule) => !rule.retains(log, offset),
        }
    }
}

#[derive(Clone, Debug)]
struct Model {
    offsets: Range<u64>,
    per_second: u64,
    durables: Vec<u64>,
}

impl Model {
    fn of(offsets: Range<u64>) -> Self {
        Self {
            offsets,
            per_second: 1,
            durables: Vec::new(),
        }
    }

    fn age(&self, offset: u64) -> u64 {
        (self.offsets.end - offset) / self.per_second
    }

    fn cut(&self, keep: &mut Keep) -> u64 {
        let log = Log {
            now: at(NOW),
            offsets: self.offsets.clone(),
            length: self.offsets.end - self.offsets.start,
            durables: &self.durables,
        };
        let Ok(cut) = keep.cut(log, |offset| {
            assert!(self.offsets.contains(&offset));
            Ok::<_, Infallible>(at(NOW - self.age(offset).cast_signed()))
        });
        cut
    }

    fn cut_by(&self, policy: impl Policy) -> u64 {
        self.cut(&mut Keep::new(policy))
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn rules() -> impl Strategy<Value = Rule> {
    let leaf = prop_oneof![
        1 => Just(Rule::Permanent),
        4 => (0..4000u64).prop_map(Rule::Counted),
        4 => (0..1000u64).prop_map(Rule::Timed),
        3 => Just(Rule::Consumed),
    ];
    leaf.prop_recursive(3, 12, 3, |rule| {
        prop_oneof![
            prop::collection::vec(rule.clone(), 0..4).prop_map(Rule::All),
            prop::collection::vec(rule.clone(), 0..4).prop_map(Rule::Any),
            rule.prop_map(|rule| Rule::Not(Box::new(rule))),
        ]
    })
}

fn logs() -> impl Strategy<Value = Model> {
    let durables = prop::collection::vec(0..6000u64, 0..3);
    (0..1000u64, 0..5000u64, 1..20u64, durables).prop_map(
        |(first, length, per_second, durables)| Model {
            offsets: first..first + length,
            per_second,
            durables,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn trimming_stops_exactly_at_the_first_entry_retained(rule in rules(), log in logs()) {
        let expected = log.offsets.clone().find(|offset| rule.retains(&log, *offset));
        prop_assert_eq!(log.cut(&mut rule.keep()), expected.unwrap_or(log.offsets.end));
    }

    #[test]
    fn the_operators_form_a_boolean_algebra(a in rules(), b in rules(), c in rules(), log in logs()) {
        let (a, b, c) = (|| a.keep(), || b.keep(), || c.keep());
        prop_assert_eq!(log.cut_by(Not(Not(a()))), log.cut_by(a()));
        prop_assert_eq!(log.cut_by(And(a(), b())), log.cut_by(And(b(), a())));
        prop_assert_eq!(log.cut_by(Or(a(), b())), log.cut_by(a()).min(log.cut_by(b())));
        prop_assert_eq!(log.cut_by(Not(And(a(), b()))), log.cut_by(Or(Not(a()), Not(b()))));
        prop_assert_eq!(
            log.cut_by(And(a(), Or(b(), c()))),
            log.cut_by(Or(And(a(), b()), And(a(), c())))
        );
        prop_assert_eq!(log.cut_by(And(a(), Permanent)), log.cut_by(a()));
        prop_assert_eq!(log.cut_by(Or(a(), Not(a()))), log.offsets.start);
        prop_assert_eq!(log.cut_by(And(a(), Not(a()))), log.offsets.end);
    }

    #[test]
    fn unconsumed_never_drops_an_unsettled_entry(other in rules(), log in logs()) {
        let unsettled = log.durables.iter().min().map_or(0, |at| *at).max(log.offsets.start);
        prop_assert!(log.cut(&mut Keep::default()) <= unsettled);
        prop_assert!(log.cut_by(Or(other.keep(), Consumed)) <= unsettled);
    }
}

/// Drops this many entries in all.
struct Budget(u64);

impl Policy for Budget {
    type State = u64;

    fn initial(&self) -> u64 {
        self.0
    }

    fn retain(&self, left: u64, statistics: &Statistics<'_>) -> (u64, bool) {
        left.checked_sub(statistics.entries())
            .map_or((left, true), |left| (left, false))
    }
}

#[test]
fn state_moves_only_with_the_answers_that_count_and_lasts_between_rounds() {
    let mut keep = Keep::any([Keep::new(Budget(3000)), Keep::new(Counted(1))]);
    let mut untouched = keep.clone();
    assert_eq!(Model::of(0..2001).cut(&mut keep), 2000);
    // The budget was asked about entry 2,000 too, and spent one on it.
    assert_eq!(Model::of(2000..9000).cut(&mut keep), 2999);
    assert_eq!(Model::of(0..9000).cut(&mut untouched), 3000);
}

#[test]
fn both_operands_are_always_asked() {
    let statistics = Statistics::new(at(NOW), 0..10, 0..=3);
    let or = Or(Permanent, Budget(10));
    assert_eq!(or.retain(or.initial(), &statistics), (((), 6), true));
    let and = And(Budget(5), Budget(10));
    assert_eq!(and.retain(and.initial(), &statistics), ((1, 6), false));
}

#[test]
fn no_question_spans_more_than_1024_entries() {
    struct Widest(Arc<Mutex<u64>>);
    impl Policy for Widest {
        type State = ();
        fn initial(&self) {}
        fn retain(&self, (): (), statistics: &Statistics<'_>) -> ((), bool) {
            let mut widest = self.0.lock().unwrap();
            *widest = statistics.entries().max(*widest);
            ((), false)
        }
    }
    let widest = Arc::default();
    assert_eq!(
        Model::of(0..100_000).cut_by(Widest(Arc::clone(&widest))),
        100_000
    );
    assert_eq!(*widest.lock().unwrap(), 1024);
}

#[test]
fn gaps_never_make_counted_retain_too_few() {
    // Whichever 60 of these offsets hold entries, the newest ten start at 50 or later.
    let log = Log {
        now: at(NOW),
        offsets: 0..100,
        length: 60,
        durables: &[],
    };
    let cut = Keep::new(Counted(10)).cut(log, |_| Ok::<_, Infallible>(at(NOW)));
    assert_eq!(cut, Ok(50));
}

#[test]
fn an_entry_from_the_future_is_retained() {
    let mut statistics = Statistics::new(at(NOW), 0..1, 0..=0);
    statistics.last_timestamp = at(NOW + 60);
    assert!(Timed(Duration::ZERO).retain((), &statistics).1);
}
