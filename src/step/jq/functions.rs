//! The functions that programs can call: jaq's, less those that reach outside or escape the meter, and our own.

use jaq_core::data::{DataT, HasLut};
use jaq_core::load::parse::Def;
use jaq_core::native::{Filter, Fun, bome, run, unary, v};
use jaq_core::{Bind, Cv, Lut, RunPtr, ValXs};
use memchr::memmem;

use super::access::places;
use super::order::rank;
use super::read::read;
use super::regex::{Parts, find, is_match};
use super::text::char_starts;
use super::value::{Computed, Error, Kind, Value};
use super::write::to_json;
use crate::step::meter::{self, Limit, Weight};

/// `env` holds secrets, and one call of `jn` or `yn` can take minutes.
const LEFT_OUT: [&str; 3] = ["env", "jn", "yn"];
/// jaq keeps a path as a linked list and drops it by recursion, so these two keep it within the stack.
const MAX_PATH: usize = 10_000;
const PATH_ROOM: usize = 16 << 20;

/// Runs jaq under the meter.
pub(super) struct Metered;

/// jaq looks into this at each step, and keeps a copy with each piece of work that it has put off.
#[derive(Clone)]
pub(super) struct Terms<'a>(&'a Lut<Metered>, Weight<256>);

impl<'a> Terms<'a> {
    pub fn new(terms: &'a Lut<Metered>) -> Self {
        Self(terms, Weight::default())
    }
}

impl DataT for Metered {
    type V<'a> = Value;
    type Data<'a> = Terms<'a>;
}

impl<'a> HasLut<'a, Metered> for Terms<'a> {
    fn lut(&self) -> &'a Lut<Metered> {
        meter::step();
        self.0
    }
}

/// Those that are written in jq. A later one hides an earlier one.
pub(super) fn definitions<'a>() -> Vec<Def<&'a str>> {
    let own = jaq_core::load::parse(include_str!("functions.jq"), |parser| parser.defs());
    let is_native = |it: &Def| {
        matches!(
            (it.name, it.args.len()),
            ("tonumber" | "nan" | "infinite", 0) | ("test", 2)
        )
    };
    let theirs = (jaq_core::defs()
        .chain(jaq_std::defs())
        .chain(jaq_json::defs()))
    .filter(|it| !is_native(it));
    theirs
        .chain(own.expect("functions.jq is valid"))
        .collect::<Vec<Def>>()
}

/// Those that are written in Rust. An earlier one hides a later one.
pub(super) fn natives() -> impl Iterator<Item = Fun<Metered>> {
    let filter = || [Bind::Fun(())].into();
    let own: [Filter<RunPtr<Metered>>; _] = [
        ("debug_empty", v(0), |_| Box::new(std::iter::empty())),
        ("stderr_empty", v(0), |_| Box::new(std::iter::empty())),
        ("path", filter(), |cv| paths(cv, |path, _| path)),
        ("path_value", filter(), |cv| {
            paths(cv, |path, value| Value::from_iter([path, value]))
        }),
        ("fromjson", v(0), |cv| bome(from_json(cv.1))),
        ("tojson", v(0), |cv| bome(Ok(Value::string(to_json(&cv.1))))),
        ("tonumber", v(0), |cv| bome(to_number(cv.1))),
        ("nan", v(0), |_| bome(Ok(f64::NAN.into()))),
        ("infinite", v(0), |_| bome(Ok(f64::INFINITY.into()))),
        ("length", v(0), |cv| bome(length(cv.1))),
        ("has", v(1), |cv| unary(cv, has)),
        ("contains", v(1), |cv| {
            unary(cv, |all, part| match rank(&all) == rank(&part) {
                true => Ok(contains(&all, &part).into()),
                false => Err(Error::str(format_args!("{all} cannot contain {part}"))),
            })
        }),
        ("indices", v(1), |cv| unary(cv, indices)),
        ("bsearch", v(1), |cv| unary(cv, search)),
        ("test", v(2), |cv| binary(cv, is_match)),
        ("matches", v(2), |cv| {
            binary(cv, |it, re, flags| find(it, re, flags, Parts::Matches))
        }),
        ("split_", v(2), |cv| {
            binary(cv, |it, re, flags| find(it, re, flags, Parts::Rest))
        }),
        ("split_matches", v(2), |cv| {
            binary(cv, |it, re, flags| find(it, re, flags, Parts::Both))
        }),
    ];
    let theirs = jaq_core::funs().chain(jaq_std::funs());
    (own.into_iter().map(run::<Metered>))
        .chain(theirs.filter(|(name, ..)| !LEFT_OUT.contains(name)))
}

fn binary(
    mut cv: Cv<'_, Metered>,
    call: fn(&Value, &Value, &Value) -> Computed,
) -> ValXs<'_, Value> {
    let (second, first) = (cv.0.pop_var(), cv.0.pop_var());
    bome(call(&cv.1, &first, &second))
}

fn paths(mut cv: Cv<'_, Metered>, output: fn(Value, Value) -> Value) -> ValXs<'_, Value> {
    let (filter, context) = cv.0.pop_fun();
    let begin = || filter.paths((context, (cv.1, Default::default())));
    let mut found = meter::with_room(PATH_ROOM, Limit::Path, begin);
    Box::new(std::iter::from_fn(move || {
        let next = meter::with_room(PATH_ROOM, Limit::Path, || found.next())?;
        Some(next.map(|(value, path)| {
            let backwards = Vec::from_iter(path.iter().cloned());
            if backwards.len() > MAX_PATH {
                meter::stop(Limit::Path);
            }
            output(backwards.into_iter().rev().collect(), value)
        }))
    }))
}

fn from_json(text: Value) -> Computed {
    let value = text.as_text().and_then(|json| read(json, None));
    value.ok_or_else(|| Error::typ(text, "JSON text"))
}

/// It also takes what a spreadsheet writes and JSON does not allow, such as `007` and `+.5`.
fn to_number(value: Value) -> Computed {
    let number = match value.as_text().map(|it| str::from_utf8(it.trim_ascii())) {
        Some(Ok(text)) if text.parse::<f64>().is_ok() => read(text.as_bytes(), None)
            .or_else(|| text.parse::<isize>().ok().map(Value::from))
            .or_else(|| {
                text.parse::<f64>()
                    .ok()
                    .filter(|it| it.is_finite())
                    .map(Value::from)
            }),
        _ => value.as_float().map(|_| value.clone()),
    };
    number.ok_or_else(|| Error::typ(value, "number"))
}

fn length(value: Value) -> Computed {
    match value.kind() {
        Kind::Null => Ok(0usize.into()),
        Kind::Bool(_) => Err(Error::str(format_args!("{value} has no length"))),
        Kind::String(text) => Ok(char_starts(text.bytes()).count().into()),
        Kind::Array(array) => Ok(array.items.len().into()),
        Kind::Object(object) => Ok(object.items.len().into()),
        _ if value < Value::from(0isize) => -value,
        _ => Ok(value),
    }
}

fn has(value: Value, key: Value) -> Computed {
    Ok(Value::from(
        match (value.kind(), key.kind(), key.as_index()) {
            (Kind::Object(object), Kind::String(name), _) => object.items.contains_key(name),
            (Kind::Array(it), _, Some(at)) => {
                usize::try_from(at).is_ok_and(|at| at < it.items.len())
            }
            (Kind::Null, ..) => false,
            _ => return Err(Error::index(value, key)),
        },
    ))
}

fn contains(all: &Value, part: &Value) -> bool {
    meter::step();
    match (all.kind(), part.kind()) {
        (Kind::String(all), Kind::String(part)) => {
            memmem::find(all.bytes(), part.bytes()).is_some()
        }
        (Kind::Array(all), Kind::Array(part)) => {
            (part.items.iter()).all(|part| all.items.iter().any(|it| contains(it, part)))
        }
        (Kind::Object(all), Kind::Object(part)) => (part.items.iter())
            .all(|(name, part)| all.items.get(name).is_some_and(|it| contains(it, part))),
        _ => all == part,
    }
}

fn indices(all: Value, part: Value) -> Computed {
    match (all.kind(), part.kind()) {
        (Kind::Null, _) => Ok(all),
        (Kind::Array(array), Kind::Array(run)) => Ok(places(&array.items, &run.items)),
        (Kind::Array(array), _) => Ok(places(&array.items, std::slice::from_ref(&part))),
        (Kind::String(text), Kind::String(part)) => {
            let text = text.bytes();
            let is_here =
                |at: usize| !part.bytes().is_empty() && text[at..].starts_with(part.bytes());
            let found = char_starts(text).enumerate().filter(|(_, at)| is_here(*at));
            Ok(found.map(|(char, _)| Value::from(char)).collect())
        }
        _ => Err(Error::index(all, part)),
    }
}

fn search(sorted: Value, wanted: Value) -> Computed {
    let Kind::Array(array) = sorted.kind() else {
        return Err(Error::typ(sorted, "an array"));
    };
    let found = array.items.binary_search(&wanted);
    Ok(found.map_or_else(|at| (-1 - at.cast_signed()).into(), Value::from))
}
