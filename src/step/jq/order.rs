//! How values compare. Shared parts can make a small value take for ever to go through, so each step is counted.

use std::cmp::Ordering;

use super::value::{Kind, Members, Value};
use crate::step::meter;

pub(super) fn rank(value: &Value) -> u8 {
    match value.kind() {
        Kind::Null => 0,
        Kind::Bool(false) => 1,
        Kind::Bool(true) => 2,
        Kind::Int(_) | Kind::Float(_) | Kind::Digits(_) => 3,
        Kind::String(_) => 4,
        Kind::Array(_) => 5,
        Kind::Object(_) => 6,
    }
}

fn by_name(members: &Members) -> (Vec<&[u8]>, Vec<&Value>) {
    let mut sorted = Vec::from_iter(members.iter().map(|(name, value)| (name.bytes(), value)));
    sorted.sort_unstable_by_key(|(name, _)| *name);
    sorted.into_iter().unzip()
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        meter::step();
        match (self.kind(), other.kind()) {
            (Kind::Int(a), Kind::Int(b)) => a.cmp(b),
            (Kind::String(a), Kind::String(b)) => a.bytes().cmp(b.bytes()),
            (Kind::Array(a), Kind::Array(b)) => a.items.cmp(&b.items),
            // jaq finds a value's type by comparing it with `{}`.
            (Kind::Object(a), Kind::Object(b)) if a.items.is_empty() || b.items.is_empty() => {
                a.items.len().cmp(&b.items.len())
            }
            (Kind::Object(a), Kind::Object(b)) => by_name(&a.items).cmp(&by_name(&b.items)),
            _ => (rank(self).cmp(&rank(other)))
                .then_with(|| self.as_number().cmp(&other.as_number())),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        meter::step();
        match (self.kind(), other.kind()) {
            (Kind::String(a), Kind::String(b)) => a == b,
            (Kind::Array(a), Kind::Array(b)) => a.items == b.items,
            (Kind::Object(a), Kind::Object(b)) => a.items == b.items,
            _ => self.cmp(other).is_eq(),
        }
    }
}

impl Eq for Value {}
