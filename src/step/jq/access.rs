//! How jaq reads and updates the parts of a value.

use std::iter::repeat_with;
use std::ops::Range;
use std::rc::Rc;

use jaq_core::box_iter::{BoxIter, box_once};
use jaq_core::path::Opt;
use jaq_core::{ValT, ValX, val};

use super::text::{Text, char_starts};
use super::value::{Computed, Error, Kind, Members, Nested, Value, parse_number};
use super::write::to_json;
use crate::step::meter;

const ITERABLE: &str = "an array or an object";
const SLICEABLE: &str = "an array or a string";

type Ends<'a> = val::Range<&'a Value>;

impl ValT for Value {
    fn from_num(text: &str) -> Computed {
        Ok(parse_number(text).into())
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(members: I) -> Computed {
        let member = |(name, value): (Self, Self)| match name.into_kind() {
            Kind::String(name) => Ok((name, value)),
            other => Err(Error::typ(other.into(), "the key of an object")),
        };
        let members: Result<Members, Error> = members.into_iter().map(member).collect();
        members.map(Self::object)
    }

    fn key_values(self) -> BoxIter<'static, Result<(Self, Self), Error>> {
        match self.into_kind() {
            Kind::Array(array) => Box::new(
                (0..array.items.len()).map(move |at| Ok((at.into(), array.items[at].clone()))),
            ),
            Kind::Object(object) => Box::new((0..object.items.len()).filter_map(move |at| {
                let (name, value) = object.items.get_index(at)?;
                Some(Ok((Kind::String(name.clone()).into(), value.clone())))
            })),
            other => box_once(Err(Error::typ(other.into(), ITERABLE))),
        }
    }

    fn values(self) -> Box<dyn Iterator<Item = Computed>> {
        match self.into_kind() {
            Kind::Array(it) => {
                Box::new((0..it.items.len()).map(move |at| Ok(it.items[at].clone())))
            }
            Kind::Object(it) => {
                Box::new((0..it.items.len()).map(move |at| Ok(it.items[at].clone())))
            }
            other => box_once(Err(Error::typ(other.into(), ITERABLE))),
        }
    }

    fn index(self, index: &Self) -> Computed {
        let found = match (self.kind(), index.kind(), index.as_index()) {
            (Kind::Object(object), Kind::String(name), _) => object.items.get(name),
            (Kind::Null, ..) => None,
            (Kind::Array(array), _, Some(at)) => {
                from_start(at, array.items.len()).and_then(|at| array.items.get(at))
            }
            (Kind::Array(array), Kind::Array(run), _) => {
                return Ok(places(&array.items, &run.items));
            }
            (Kind::Array(_) | Kind::String(_), Kind::Object(slice), _) => {
                return self.range(ends(&slice.items));
            }
            _ => return Err(Error::index(self, index.clone())),
        };
        Ok(found.cloned().unwrap_or_else(Self::null))
    }

    fn range(self, ends: Ends<'_>) -> Computed {
        match self.kind() {
            Kind::Null => Ok(self),
            Kind::Array(it) => Ok(it.items[span(ends, it.items.len())?]
                .iter()
                .cloned()
                .collect()),
            Kind::String(text) => {
                let bytes = text.bytes();
                let chars = span(ends, char_starts(bytes).count())?;
                let offset = |char| char_starts(bytes).nth(char).unwrap_or(bytes.len());
                Ok(Self::string(&bytes[offset(chars.start)..offset(chars.end)]))
            }
            _ => Err(Error::typ(self, SLICEABLE)),
        }
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        match self.into_kind() {
            Kind::Array(array) => (Rc::unwrap_or_clone(array)
                .items
                .into_iter()
                .flat_map(update))
            .collect(),
            Kind::Object(object) => {
                let members = Rc::unwrap_or_clone(object).items.into_iter();
                let updated = |(name, old)| Some(update(old).next()?.map(|new| (name, new)));
                let members: Result<Members, _> = members.filter_map(updated).collect();
                members.map(Self::object)
            }
            other => opt.fail(other.into(), |it| Error::typ(it, ITERABLE).into()),
        }
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        index: &Self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let first = |old| update(old).next().transpose();
        match (self.into_kind(), index.kind(), index.as_index()) {
            (Kind::Object(object), Kind::String(name), _) => {
                let Nested {
                    mut items,
                    mut below,
                    ..
                } = Rc::unwrap_or_clone(object);
                if let Some(new) = first(take(items.get_mut(name)))? {
                    below = below.max(new.depth());
                    items.insert(name.clone(), new);
                } else {
                    meter::touch(items.len());
                    items.shift_remove(name);
                }
                Ok(Self::object_above(below, items))
            }
            (Kind::Array(array), _, Some(at)) => {
                let Nested {
                    mut items, below, ..
                } = Rc::unwrap_or_clone(array);
                let at = from_start(at, items.len());
                let at = at.ok_or_else(|| Error::str("a negative index is out of bounds"))?;
                let new = first(take(items.get_mut(at)))?;
                Ok(put(items, below, at, new))
            }
            // As in jq, an assignment makes the objects and arrays on its way.
            (Kind::Null, Kind::String(name), _) => Ok(match first(Self::null())? {
                Some(new) => Self::object(Members::from_iter([(name.clone(), new)])),
                None => Self::null(),
            }),
            (Kind::Null, _, Some(at @ 0..)) => Ok(match first(Self::null())? {
                None => Self::null(),
                new => put(Vec::new(), 0, at.unsigned_abs(), new),
            }),
            (array @ Kind::Array(_), Kind::Object(slice), _) => {
                Self::from(array).map_range(ends(&slice.items), opt, &update)
            }
            (other, ..) => opt.fail(other.into(), |it| Error::index(it, index.clone()).into()),
        }
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        ends: Ends<'_>,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let Kind::Array(array) = self.kind() else {
            return opt.fail(self, |it| Error::typ(it, "an array").into());
        };
        let (items, span) = (&array.items, span(ends, array.items.len())?);
        let new = update(items[span.clone()].iter().cloned().collect()).next();
        let middle = match new.transpose()?.map(Self::into_kind) {
            None => Vec::new(),
            Some(Kind::Array(new)) => Rc::unwrap_or_clone(new).items,
            Some(other) => return Err(Error::typ(other.into(), "an array").into()),
        };
        let (before, after) = (&items[..span.start], &items[span.end..]);
        Ok((before
            .iter()
            .cloned()
            .chain(middle)
            .chain(after.iter().cloned()))
        .collect())
    }

    fn as_bool(&self) -> bool {
        !matches!(self.kind(), Kind::Null | Kind::Bool(false))
    }

    fn into_string(self) -> Self {
        match self.kind() {
            Kind::String(_) => self,
            _ => Self::string(to_json(&self)),
        }
    }
}

impl jaq_std::ValT for Value {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        match self.into_kind() {
            Kind::Array(array) => Ok(Rc::unwrap_or_clone(array).items.into_iter().collect()),
            other => Err(other.into()),
        }
    }

    fn is_int(&self) -> bool {
        match self.kind() {
            Kind::Digits(digits) => !digits.bytes().iter().any(|it| b".eE".contains(it)),
            kind => matches!(kind, Kind::Int(_)),
        }
    }

    fn as_isize(&self) -> Option<isize> {
        self.as_number()?.as_isize()
    }

    fn as_f64(&self) -> Option<f64> {
        self.as_float()
    }

    fn is_utf8_str(&self) -> bool {
        matches!(self.kind(), Kind::String(_))
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.as_text()
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        Self::string(part)
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self::string(bytes.as_ref())
    }
}

/// Where `run` occurs among the items.
pub(super) fn places(items: &[Value], run: &[Value]) -> Value {
    let windows = items.windows(run.len().max(1)).enumerate();
    let found = windows.filter(|(_, window)| *window == run);
    found.map(|(at, _)| Value::from(at)).collect()
}

/// A negative index counts from the end.
fn from_start(index: isize, length: usize) -> Option<usize> {
    (usize::try_from(index).ok()).or_else(|| length.checked_add_signed(index))
}

fn ends(slice: &Members) -> Ends<'_> {
    let end = |name: &str| slice.get(&Rc::new(Text::new(name.into())));
    end("start")..end("end")
}

fn span(ends: Ends<'_>, length: usize) -> Result<Range<usize>, Error> {
    let place = |end: Option<&Value>, default| match end.map(|it| (it, it.as_index())) {
        Some((_, Some(at))) => Ok(from_start(at, length).unwrap_or(0).min(length)),
        Some((end, None)) if !matches!(end.kind(), Kind::Null) => {
            Err(Error::typ(end.clone(), "an index"))
        }
        _ => Ok(default),
    };
    let start = place(ends.start, 0)?;
    Ok(start..place(ends.end, length)?.max(start))
}

/// Moves a value out, so that its update finds it unshared.
fn take(place: Option<&mut Value>) -> Value {
    place.map_or_else(Value::null, |old| std::mem::replace(old, Value::null()))
}

/// Sets or removes one item. Setting one past the end fills the gap with nulls.
fn put(mut items: Vec<Value>, mut below: usize, at: usize, new: Option<Value>) -> Value {
    if let Some(new) = new {
        // One at a time, so that the meter sees a huge gap before it is allocated.
        let gap = (at + 1).saturating_sub(items.len());
        repeat_with(Value::null)
            .take(gap)
            .for_each(|null| items.push(null));
        below = below.max(new.depth());
        items[at] = new;
    } else if at < items.len() {
        meter::touch(items.len());
        items.remove(at);
    }
    Value::array_above(below, items)
}
