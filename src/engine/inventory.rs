//! What a pipeline holds, for someone on call. It shows nothing of a body.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::Serialize;

use super::evidence::Evidence;
use super::gauge::Gauge;
use super::ledger::{Entry, Stage};
use super::rules::Rules;
use super::tries::key_name;
use crate::unit::Unit;
use crate::unit::letter::is_id;

const MOST_UNITS: usize = 100;
const MOST_KEYS: usize = 20;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Inventory {
    /// How many units are not finished. With an id, how many have it.
    held: usize,
    /// The oldest first.
    units: Vec<HeldUnit>,
    /// The fullest first.
    keys: Vec<HeldKey>,
}

#[derive(Debug, Serialize)]
struct HeldUnit {
    id: Option<String>,
    key: Option<String>,
    held_seconds: f64,
    #[serde(flatten)]
    wait: Wait,
}

/// A key waits for what its first unit does.
#[derive(Debug, Serialize)]
struct HeldKey {
    key: String,
    units: usize,
    #[serde(flatten)]
    wait: Wait,
}

#[derive(Debug, Serialize)]
struct Wait {
    waits_for: &'static str,
    attempts: u32,
    reason: Option<String>,
    next_try_seconds: Option<f64>,
}

impl Inventory {
    /// With an `id`, only that unit and those that the steps have made of it.
    pub(super) fn new(now: Instant, id: Option<&str>, gauge: &Gauge<'_>, rules: &Rules) -> Self {
        let (ledger, evidence) = (gauge.held.ledger(), gauge.evidence);
        let lent: HashMap<_, _> = gauge.dispatcher.running().units().collect();
        let is_over =
            |it: &Entry| matches!(it.stage, Stage::Split | Stage::Recording | Stage::Settling);
        let mut all: Vec<_> = (ledger.iter().filter(|(_, entry)| !is_over(entry)))
            .map(|(slot, entry)| (entry, lent.get(&slot).copied().unwrap_or(&entry.unit)))
            .filter(|(_, unit)| id.is_none_or(|id| has_id(unit, id)))
            .collect();
        all.sort_unstable_by_key(|(entry, _)| entry.sequence);

        let mut keys = HashMap::default();
        for &(entry, unit) in all.iter().filter(|(entry, _)| entry.lane_key() != 0) {
            keys.entry(entry.lane_key()).or_insert((0, entry, unit)).0 += 1;
        }
        let mut keys: Vec<_> = keys.into_values().collect();
        keys.sort_unstable_by_key(|(units, first, _)| (Reverse(*units), first.sequence));

        let wait = |entry: &Entry| Wait {
            waits_for: waits_for(entry, evidence, rules),
            attempts: entry.attempts(),
            reason: Some(entry.reason().to_owned()).filter(|reason| !reason.is_empty()),
            next_try_seconds: (evidence.waits_until(now, entry)).map(|at| seconds(at - now)),
        };
        let unit = |&(entry, unit): &(&Entry, &Unit)| HeldUnit {
            id: unit.id.as_ref().map(ToString::to_string),
            key: key_name(unit, rules),
            held_seconds: seconds(now - entry.arrived),
            wait: wait(entry),
        };
        let key = |(units, first, unit)| HeldKey {
            key: key_name(unit, rules).unwrap_or_default(),
            units,
            wait: wait(first),
        };
        Self {
            held: all.len(),
            units: all.iter().take(MOST_UNITS).map(unit).collect(),
            keys: keys.into_iter().take(MOST_KEYS).map(key).collect(),
        }
    }
}

fn has_id(unit: &Unit, id: &str) -> bool {
    let own = unit.id.as_ref().map(ToString::to_string);
    let is_source = |own: &str| {
        own.match_indices('#')
            .any(|(end, _)| is_id(id, &own[..end]))
    };
    own.is_some_and(|own| is_id(id, &own) || is_source(&own))
}

fn waits_for(entry: &Entry, evidence: &Evidence, rules: &Rules) -> &'static str {
    match entry.stage {
        Stage::Stepping => "steps",
        Stage::Screening | Stage::Checking | Stage::Parking | Stage::Recording => "store",
        Stage::Ready if evidence.pipeline().is_open() => "breaker",
        Stage::Ready if rules.order_by.is_some() => "turn_in_key",
        Stage::Ready => "turn",
        Stage::BehindTwin => "twin",
        Stage::Running => "handler",
        Stage::Delayed => "retry",
        Stage::Exhausted => "evidence",
        Stage::Paused => "breaker",
        Stage::Writing => "dead_letters",
        Stage::Storing => "output",
        Stage::Split | Stage::Settling => "settlement",
        Stage::Left => "stop",
    }
}

fn seconds(span: Duration) -> f64 {
    span.as_millis() as f64 / 1000.0
}
