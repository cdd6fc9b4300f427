//! The `keep` key: a retention policy as data that can be compared.

use std::time::Duration;

use serde_json::json;

use super::reader::{Shape, YEAR, duration_in, integer, one_of, words};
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
    /// Policies nest, so the schema refers to one definition.
    pub fn shape<'s>() -> Shape<'s, Self> {
        let reference = || json!({ "allOf": [{ "$ref": "#/definitions/keep" }] });
        Shape::new(reference, |value| Self::definition().read(value))
    }

    pub fn definition<'s>() -> Shape<'s, Self> {
        const WHAT: &str = r#""unconsumed", "forever" or a table such as { last = 1000 }"#;
        let last = integer(1..=i64::MAX as u64).map(Self::Last);
        let age = duration_in(Duration::from_millis(1)..=YEAR * 100).map(Self::NewerThan);
        let all = Self::shape().list().map(Self::All);
        let any = Self::shape().list().map(Self::Any);
        let not = Self::shape().map(|policy| Self::Not(Box::new(policy)));
        words(&[("unconsumed", Self::Unconsumed), ("forever", Self::Forever)])
            .or_table(one_of([
                ("last", "The newest entries, this many.", last),
                ("newer_than", "The entries younger than this.", age),
                ("all", "What all of these would retain.", all),
                ("any", "What any of these would retain.", any),
                ("not", "What this would not retain.", not),
            ]))
            .expecting(WHAT, |raw| raw.is_str() || raw.is_table())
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
