//! Regular expressions. jaq's own functions compile one for each call, and gather all matches unmetered.

use std::cell::RefCell;
use std::rc::Rc;

use regex_bites::bytes::{Captures, Regex, RegexBuilder};

use super::text::char_starts;
use super::value::{Computed, Error, Kind, Value};
use crate::step::meter;

/// A search needs memory for each state times each group, and a pattern may come from a unit.
const MAX_COMPILED_BYTES: usize = 256 << 10;
const MAX_GROUPS: usize = 100;
const CACHED: usize = 32;

struct Compiled {
    pattern: String,
    flags: String,
    regex: Regex,
}

thread_local! {
    static CACHE: RefCell<Vec<Rc<Compiled>>> = const { RefCell::new(Vec::new()) };
}

/// What a search gives, in the order of the text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parts {
    /// For each match, an array of its groups.
    Matches,
    /// The strings around the matches.
    Rest,
    Both,
}

pub(super) fn is_match(input: &Value, pattern: &Value, flags: &Value) -> Computed {
    let (compiled, text) = (compile(pattern, flags)?, bytes(input)?);
    Ok(Value::from(match compiled.flags.contains('n') {
        true => (compiled.regex.find_iter(text)).any(|found| {
            meter::touch(text.len());
            found.end() > found.start()
        }),
        false => compiled.regex.is_match(text),
    }))
}

pub(super) fn find(input: &Value, pattern: &Value, flags: &Value, parts: Parts) -> Computed {
    let (compiled, text) = (compile(pattern, flags)?, bytes(input)?);
    let (mut found, mut end, mut chars) = (Vec::new(), 0, 0);
    for groups in compiled.regex.captures_iter(text) {
        // Each search may have read to the end.
        meter::touch(text.len() - end);
        let is_wanted = |start, end| start < end || !compiled.flags.contains('n');
        let Some(whole) = groups.get(0).filter(|it| is_wanted(it.start(), it.end())) else {
            continue;
        };
        if parts != Parts::Matches {
            found.push(Value::string(&text[end..whole.start()]));
        }
        if parts != Parts::Rest {
            let offset = |at| chars + char_starts(&text[end..at]).count();
            found.push(describe(&compiled.regex, &groups, offset));
            chars = offset(whole.end());
        }
        end = whole.end();
        if !compiled.flags.contains('g') {
            break;
        }
    }
    found.extend((parts != Parts::Matches).then(|| Value::string(&text[end..])));
    Ok(found.into_iter().collect())
}

/// `offset` turns an offset in bytes into one in characters.
fn describe(regex: &Regex, groups: &Captures<'_>, offset: impl Fn(usize) -> usize) -> Value {
    let named = groups.iter().zip(regex.capture_names());
    let described = named.filter_map(|(group, name)| {
        let group = group?;
        let members = [
            ("offset", offset(group.start()).into()),
            ("length", char_starts(group.as_bytes()).count().into()),
            ("string", Value::string(group.as_bytes())),
        ];
        let name = name.map(|name| ("name", Value::string(name)));
        Some(Value::record(members.into_iter().chain(name)))
    });
    described.collect()
}

fn bytes(value: &Value) -> Result<&[u8], Error> {
    value
        .as_text()
        .ok_or_else(|| Error::typ(value.clone(), "string"))
}

fn compile(pattern: &Value, flags: &Value) -> Result<Rc<Compiled>, Error> {
    let pattern = String::from_utf8_lossy(bytes(pattern)?);
    let flags = match flags.kind() {
        Kind::Null => "".into(),
        _ => String::from_utf8_lossy(bytes(flags)?),
    };
    let is_it = |it: &&Rc<Compiled>| it.pattern == pattern && it.flags == flags;
    if let Some(known) = CACHE.with_borrow(|cache| cache.iter().find(is_it).cloned()) {
        return Ok(known);
    }
    meter::touch(MAX_COMPILED_BYTES);
    let regex =
        build(&pattern, &flags).map_err(|why| Error::str(format!("invalid regex: {why}")))?;
    let compiled = Rc::new(Compiled {
        pattern: pattern.into(),
        flags: flags.into(),
        regex,
    });
    CACHE.with_borrow_mut(|cache| {
        cache.truncate(CACHED - 1);
        cache.insert(0, Rc::clone(&compiled));
    });
    Ok(compiled)
}

fn build(pattern: &str, flags: &str) -> Result<Regex, String> {
    if pattern.len() + flags.len() > MAX_COMPILED_BYTES {
        return Err("it is too long".into());
    }
    if let Some(unknown) = flags.chars().find(|flag| !"gnimslxp".contains(*flag)) {
        return Err(format!("there is no flag {unknown:?}"));
    }
    let regex = RegexBuilder::new(pattern)
        .size_limit(MAX_COMPILED_BYTES)
        .case_insensitive(flags.contains('i'))
        .multi_line(flags.contains(['m', 'p']))
        .dot_matches_new_line(flags.contains(['s', 'p']))
        .swap_greed(flags.contains('l'))
        .ignore_whitespace(flags.contains('x'))
        .build()
        .map_err(|error| error.to_string())?;
    match regex.captures_len() > MAX_GROUPS + 1 {
        true => Err(format!("it has over {MAX_GROUPS} groups")),
        false => Ok(regex),
    }
}
