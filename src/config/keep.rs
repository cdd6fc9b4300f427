//! The `keep` key: a retention policy as data that can be compared.

use std::time::Duration;

use super::scalars::YEAR;
use super::tree::Value;
use crate::retention::{Consumed, Counted, Keep, Not, Permanent, Timed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum KeepConfig {
    Unconsumed,
    Forever,
    Last(u64),
    NewerThan(Duration),
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
}

impl KeepConfig {
    pub fn read(value: &Value<'_>) -> Option<Self> {
        if value.raw.is_str() {
            let forever = value.choice(&[("unconsumed", false), ("forever", true)])?;
            return Some(if forever {
                Self::Forever
            } else {
                Self::Unconsumed
            });
        }
        if !value.raw.is_table() {
            return value.expected(r#""unconsumed", "forever" or a table such as { last = 1000 }"#);
        }
        value.table(
            |table| match table.one_of(&["last", "newer_than", "all", "any", "not"])? {
                ("last", count) => count.integer(1..=i64::MAX as u64).map(Self::Last),
                ("newer_than", age) => age
                    .duration_in(Duration::from_millis(1)..=YEAR * 100)
                    .map(Self::NewerThan),
                ("all", policies) => policies.list(Self::read).map(Self::All),
                ("any", policies) => policies.list(Self::read).map(Self::Any),
                (_, policy) => Some(Self::Not(Box::new(Self::read(&policy)?))),
            },
        )
    }

    pub fn build(&self) -> Keep {
        match self {
            Self::Unconsumed => Keep::new(Consumed),
            Self::Forever => Keep::new(Permanent),
            Self::Last(count) => Keep::new(Counted(*count)),
            Self::NewerThan(age) => Keep::new(Timed(*age)),
            Self::All(policies) => Keep::all(policies.iter().map(Self::build)),
            Self::Any(policies) => Keep::any(policies.iter().map(Self::build)),
            Self::Not(policy) => Keep::new(Not(policy.build())),
        }
    }
}
