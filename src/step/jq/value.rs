//! A JSON value whose every copy counts against the meter, and which knows how deeply it is nested.
//!
//! jaq's own type compares, writes and drops its children where no limit can reach them.

use std::rc::Rc;

use jaq_json::Num;

use super::text::Text;
use crate::step::meter::{self, Limit, MAX_NESTING, Weight};

/// A longer integer is computed with as a float, since its arithmetic cannot be interrupted.
const MAX_DIGITS: usize = 1000;
/// Up to here, a float is exact for every integer.
const EXACT: f64 = (1u64 << 53) as f64;

pub(super) type Members = jaq_json::Map<Rc<Text>, Value>;
pub(super) type Error = jaq_core::Error<Value>;
pub(super) type Computed = Result<Value, Error>;

/// The weight is twice its size, for the room that a growing list keeps spare.
#[derive(Clone)]
pub(super) struct Value(Kind, Weight<32>);

#[derive(Clone)]
pub(super) enum Kind {
    Null,
    Bool(bool),
    Int(isize),
    Float(f64),
    /// Any other number, as it was written. So one that is only passed on keeps its digits.
    Digits(Rc<Text>),
    String(Rc<Text>),
    Array(Rc<Nested<Vec<Value>>>),
    Object(Rc<Nested<Members>>),
}

#[derive(Clone)]
pub(super) struct Nested<T> {
    pub items: T,
    /// No item is nested deeper. Removing the deepest does not lower it.
    pub below: usize,
    _weight: Weight<128>,
}

impl<T> Nested<T> {
    fn new(items: T, below: usize) -> Rc<Self> {
        if below >= MAX_NESTING {
            meter::stop(Limit::Nesting);
        }
        Rc::new(Self {
            items,
            below,
            _weight: Weight::default(),
        })
    }
}

impl Value {
    pub fn null() -> Self {
        Kind::Null.into()
    }

    pub fn string(bytes: impl Into<Vec<u8>>) -> Self {
        Kind::String(Rc::new(Text::new(bytes.into()))).into()
    }

    /// `text` must be a number in JSON.
    pub fn digits(text: impl Into<Vec<u8>>) -> Self {
        Kind::Digits(Rc::new(Text::new(text.into()))).into()
    }

    /// An array whose items are known to be nested no deeper than `below`.
    pub fn array_above(below: usize, mut items: Vec<Self>) -> Self {
        items.shrink_to(2 * items.len());
        Kind::Array(Nested::new(items, below)).into()
    }

    pub fn object(members: Members) -> Self {
        Self::object_above(
            members.values().map(Self::depth).max().unwrap_or(0),
            members,
        )
    }

    /// An object whose members are known to be nested no deeper than `below`.
    pub fn object_above(below: usize, members: Members) -> Self {
        Kind::Object(Nested::new(members, below)).into()
    }

    /// An object with these names.
    pub fn record<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let member = |(name, value): (&str, Self)| (Rc::new(Text::new(name.into())), value);
        Self::object(members.into_iter().map(member).collect())
    }

    pub fn kind(&self) -> &Kind {
        &self.0
    }

    pub fn into_kind(self) -> Kind {
        self.0
    }

    pub fn depth(&self) -> usize {
        match &self.0 {
            Kind::Array(array) => array.below + 1,
            Kind::Object(object) => object.below + 1,
            _ => 0,
        }
    }

    pub fn as_text(&self) -> Option<&[u8]> {
        match &self.0 {
            Kind::String(text) => Some(text.bytes()),
            _ => None,
        }
    }

    pub fn as_number(&self) -> Option<Num> {
        match &self.0 {
            Kind::Int(int) => Some(Num::Int(*int)),
            Kind::Float(float) => Some(Num::Float(*float)),
            Kind::Digits(digits) => Some(parse_number(str::from_utf8(digits.bytes()).ok()?)),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        match &self.0 {
            Kind::Int(int) => Some(*int as f64),
            Kind::Float(float) => Some(*float),
            Kind::Digits(digits) => str::from_utf8(digits.bytes()).ok()?.parse().ok(),
            _ => None,
        }
    }

    /// Any number, rounded down, as jq takes an index or a count.
    pub fn as_index(&self) -> Option<isize> {
        match &self.0 {
            Kind::Int(int) => Some(*int),
            _ => self.as_float().map(|float| float.floor() as isize),
        }
    }
}

pub(super) fn parse_number(text: &str) -> Num {
    let may_be_exact = text.len() <= MAX_DIGITS && !text.contains(['.', 'e', 'E']);
    let exact = may_be_exact.then(|| Num::from_str_radix(text, 10));
    exact.flatten().unwrap_or_else(|| Num::from_dec_str(text))
}

impl From<Kind> for Value {
    fn from(kind: Kind) -> Self {
        Self(kind, Weight::default())
    }
}

impl From<Num> for Value {
    fn from(number: Num) -> Self {
        match number {
            Num::Float(float) => float.into(),
            other => (other.as_isize()).map_or_else(|| Self::digits(other.to_string()), Self::from),
        }
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Kind::Bool(value).into()
    }
}

impl From<isize> for Value {
    fn from(int: isize) -> Self {
        Kind::Int(int).into()
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Num::from_integral(count).into()
    }
}

/// As in jq, `4 / 2` is written `2` and can index an array.
impl From<f64> for Value {
    fn from(float: f64) -> Self {
        match float.fract() == 0.0 && float.abs() <= EXACT {
            true => Kind::Int(float as isize).into(),
            false => Kind::Float(float).into(),
        }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::string(text)
    }
}

/// A slice, as a part of a path.
impl From<jaq_core::val::Range<Self>> for Value {
    fn from(range: jaq_core::val::Range<Self>) -> Self {
        let ends = [("start", range.start), ("end", range.end)];
        Self::record(ends.map(|(name, end)| (name, end.unwrap_or_else(Self::null))))
    }
}

impl FromIterator<Self> for Value {
    fn from_iter<I: IntoIterator<Item = Self>>(values: I) -> Self {
        // `collect` would reserve all that the iterator promises before the meter had seen any of it.
        let (mut items, mut below) = (Vec::new(), 0);
        for value in values {
            below = below.max(value.depth());
            items.push(value);
        }
        Self::array_above(below, items)
    }
}
