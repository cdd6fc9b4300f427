//! A selector's value in a unit.

mod skim;

use std::borrow::Cow;
use std::fmt;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::rules::OrderBy;
use crate::unit::Unit;

/// A log line shows this much of a key.
const LONGEST_NAME: usize = 100;
/// A whole number of so many digits fits in 64 bits, so a parser would write it the same again.
const EXACT_DIGITS: usize = 19;

/// Two keys with one hash are only ordered needlessly, so in memory the hash stands for the key.
/// Zero and one are left free.
pub(super) fn hash(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key).max(2)
}

impl OrderBy {
    /// It is empty where the selector finds nothing. Stores keep it, so it must never change.
    pub(super) fn value<'a>(&self, unit: &'a Unit) -> Cow<'a, [u8]> {
        let text = match self {
            Self::Feed => unit.partition.map(|number| number.to_string().into()),
            Self::Id => unit.id.as_ref().map(|id| id.to_string().into()),
            Self::Key => unit.key.as_deref().map(Cow::from),
            Self::Header(name) => unit.headers.get(name).map(|value| value.to_text()),
            Self::Json(pointer) => find(&unit.body, pointer).map(spell_json),
        };
        match text.unwrap_or_default() {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        }
    }

    /// A unit's key, for the log. One from a body is shown as a short hash.
    pub(super) fn name(&self, unit: &Unit) -> String {
        let value = self.value(unit);
        match self {
            _ if value.is_empty() => "(none)".to_owned(),
            Self::Json(_) => format!("#{:08x}", crc32fast::hash(&value)),
            _ => String::from_utf8_lossy(&value[..value.len().min(LONGEST_NAME)]).into_owned(),
        }
    }
}

/// The same for every spelling of one value. `json` is valid.
fn spell_json(json: &str) -> Cow<'_, str> {
    let is_whole_number = || json.len() <= EXACT_DIGITS && json.bytes().all(|b| b.is_ascii_digit());
    match json.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
        Some(text) if text.bytes().all(|byte| byte != b'\\') => return text.into(),
        None if is_whole_number() => return json.into(),
        _ => {}
    }
    match serde_json::from_str(json) {
        Ok(Value::String(text)) => text.into(),
        Ok(other) => other.to_string().into(),
        Err(_) => json.into(),
    }
}

/// The text of the value at a JSON pointer. It builds no tree, which would cost more than the rest of a unit's way.
fn find<'a>(mut json: &'a [u8], pointer: &str) -> Option<&'a str> {
    // A search for one `char` takes longer to set up than a pointer takes to read.
    let slash = |text: &str| text.bytes().position(|byte| byte == b'/');
    let Some(first) = slash(pointer) else {
        return serde_json::from_slice(json).ok().map(RawValue::get);
    };
    let mut steps = &pointer[first + 1..];
    while let Some(end) = slash(steps) {
        json = child(json, &steps[..end])?.as_bytes();
        steps = &steps[end + 1..];
    }
    child(json, steps)
}

fn child<'a>(json: &'a [u8], step: &str) -> Option<&'a str> {
    let is_literal = step.bytes().all(|byte| byte != b'~' && byte != b'\\');
    let skimmed = is_literal.then(|| skim::member(json, step)).flatten();
    skimmed.or_else(|| parse_child(json, step))
}

fn parse_child<'a>(json: &'a [u8], step: &str) -> Option<&'a str> {
    let mut json = serde_json::Deserializer::from_slice(json);
    let found = json.deserialize_any(Step(step)).ok()?;
    json.end().ok().and(found).map(RawValue::get)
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
    /// Objects that `skim` reads to their end.
    const USUAL: &[&str] = &[
        r#"{"n":-10.5e+3,"a":"x","z":[true,false,null,{},[],{"a":0}]}"#,
        r#" { "a" : 1 , "a" : { "b" : "é\n\u00e9" } } "#,
        r#"{"z":"a text that is longer than a word and a block together, and ends in \"é\"","a":0}"#,
    ];
    const POINTERS: &[&str] = &[
        "", "/", "/a", "/a/b", "/a/b/c", "/a/c/1/d", "/a/c/3", "/e~1f/~0", "/0/a", "/1/1", "/2",
    ];

    fn key(body: &str) -> u64 {
        hash(&OrderBy::Json("/id".into()).value(&Unit::new(body.to_owned())))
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

    #[test]
    fn the_usual_objects_need_no_parser() {
        let skimmed = USUAL.iter().map(|it| skim::member(it.as_bytes(), "a"));
        let wanted = [r#""x""#, r#"{ "b" : "é\n\u00e9" }"#, "0"];
        assert_eq!(skimmed.collect::<Vec<_>>(), wanted.map(Some));
    }

    #[test]
    fn a_number_is_spelled_as_a_parser_writes_it() {
        for json in [
            "0",
            "-0",
            "1.50",
            "9999999999999999999",
            "99999999999999999999",
        ] {
            let parsed: Value = serde_json::from_str(json).unwrap();
            assert_eq!(spell_json(json), parsed.to_string());
        }
    }

    #[test]
    fn skimming_agrees_with_the_parser_whichever_byte_is_changed() {
        for sample in USUAL {
            for (at, byte) in (0..sample.len()).flat_map(|at| (0..=255).map(move |it| (at, it))) {
                let mut body = Vec::from(*sample);
                body[at] = byte;
                assert_eq!(child(&body, "a"), parse_child(&body, "a"), "{at}: {byte}");
            }
        }
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn skimming_agrees_with_the_parser(body in mutants(USUAL)) {
            prop_assert_eq!(child(&body, "a"), parse_child(&body, "a"));
        }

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
