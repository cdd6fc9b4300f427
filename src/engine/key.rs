//! What a unit is ordered by.

use std::fmt;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::rules::OrderBy;
use crate::unit::Unit;

impl OrderBy {
    /// Two keys with one hash are only ordered needlessly, so the hash can stand for the key.
    pub(super) fn key(&self, unit: &Unit) -> u64 {
        let hasher = FixedState::default();
        match self {
            Self::Feed => 0,
            Self::Id => hasher.hash_one(unit.id.as_ref().map(ToString::to_string)),
            Self::Key => hasher.hash_one(&unit.key),
            Self::Header(name) => hasher.hash_one(unit.headers.get(name).map(|v| v.to_text())),
            Self::Json(pointer) => find(&unit.body, pointer).map_or(0, hash_json),
        }
    }
}

/// The same for every spelling of one value.
fn hash_json(json: &str) -> u64 {
    let hasher = FixedState::default();
    if let Ok(unescaped) = serde_json::from_str::<&str>(json) {
        return hasher.hash_one(unescaped);
    }
    match serde_json::from_str(json) {
        Ok(Value::String(text)) => hasher.hash_one(text.as_str()),
        other => hasher.hash_one(other.ok()),
    }
}

/// The text of the value at a JSON pointer. It builds no tree, which would cost more than the rest of a unit's way.
fn find<'a>(body: &'a [u8], pointer: &str) -> Option<&'a str> {
    let mut steps = pointer.split('/').skip(1);
    let first = match steps.next() {
        Some(step) => child(body, step)?,
        None => serde_json::from_slice(body).ok()?,
    };
    let found = steps.try_fold(first, |json, step| child(json.get().as_bytes(), step));
    found.map(RawValue::get)
}

fn child<'a>(json: &'a [u8], step: &str) -> Option<&'a RawValue> {
    let mut json = serde_json::Deserializer::from_slice(json);
    let found = json.deserialize_any(Step(step)).ok()?;
    json.end().ok().and(found)
}

/// One step of a pointer.
struct Step<'p>(&'p str);

/// Whether a member's name is this step of a pointer.
struct Named<'p>(&'p str);

/// Any other value on the way is an error, and so no key.
impl<'de> Visitor<'de> for Step<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        // Of two members with one name, handlers' parsers keep the last.
        while let Some(is_wanted) = members.next_key_seed(Named(self.0))? {
            if is_wanted {
                found = Some(members.next_value()?);
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        for _ in 0..self.0.parse::<usize>().map_err(A::Error::custom)? {
            if items.next_element::<IgnoredAny>()?.is_none() {
                return Ok(None);
            }
        }
        let Some(found) = items.next_element()? else {
            return Ok(None);
        };
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Some(found))
    }
}

impl<'de> DeserializeSeed<'de> for Named<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<bool, D::Error> {
        json.deserialize_str(self)
    }
}

impl Visitor<'_> for Named<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E>(self, name: &str) -> Result<bool, E> {
        Ok(match self.0.contains('~') {
            true => name == self.0.replace("~1", "/").replace("~0", "~"),
            false => name == self.0,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz::{config, mutants};

    const BODIES: &[&str] = &[
        r#"{"a":{"b":"x","c":[1,{"d":null},"y"]},"e/f":{"~":7},"":0.5}"#,
        r#"[{"a":1},[true,"\u0078"]]"#,
    ];
    const POINTERS: &[&str] = &[
        "", "/", "/a", "/a/b", "/a/b/c", "/a/c/1/d", "/a/c/3", "/e~1f/~0", "/0/a", "/1/1", "/2",
    ];

    fn key(body: &str) -> u64 {
        OrderBy::Json("/id".into()).key(&Unit::new(body.to_owned()))
    }

    #[test]
    fn a_key_is_its_value_however_it_is_spelled() {
        assert_eq!(key(r#"{"id":"é"}"#), key(r#"{ "\u0069d" : "\u00e9" }"#));
        assert_eq!(key(r#"{"id":[1,2]}"#), key(r#"{"id":[ 1, 2 ],"n":3}"#));
        assert_eq!(key(r#"{"id":1,"id":2}"#), key(r#"{"id":2}"#));
        assert_ne!(key(r#"{"id":"a"}"#), key(r#"{"id":"b"}"#));
        assert_ne!(key(r#"{"id":1}"#), key(r#"{"id":2}"#));
    }

    #[test]
    fn only_the_last_member_of_a_name_is_on_the_way() {
        assert_eq!(find(br#"{"a":"x","a":{"b":1}}"#, "/a/b"), Some("1"));
        assert_eq!(find(br#"{"a":{"b":1},"a":"x"}"#, "/a/b"), None);
    }

    #[test]
    fn units_without_the_key_share_one() {
        for body in ["", "7", "[1]", r#"{"id":1"#, r#"{"id":1} x"#] {
            assert_eq!(key(body), key("{}"), "{body}");
        }
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn the_scan_finds_what_a_tree_has(body in mutants(BODIES)) {
            let Ok(tree) = serde_json::from_slice::<Value>(&body) else { return Ok(()) };
            for pointer in POINTERS {
                let found = find(&body, pointer).map(|text| serde_json::from_str::<Value>(text).unwrap());
                prop_assert_eq!(found.as_ref(), tree.pointer(pointer), "{}", pointer);
            }
        }
    }
}
