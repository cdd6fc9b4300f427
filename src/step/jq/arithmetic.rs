//! jq's operators.

use std::collections::BTreeSet;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};
use std::rc::Rc;

use jaq_core::ops::Math;

use super::text::{char_starts, check_length};
use super::value::{Computed, Error, Kind, Members, Nested, Value};

fn on_numbers(left: Value, operator: Math, right: Value) -> Computed {
    let (Some(a), Some(b)) = (left.as_number(), right.as_number()) else {
        return Err(Error::math(left, operator, right));
    };
    Ok(Value::from(match operator {
        Math::Add => a + b,
        Math::Sub => a - b,
        Math::Mul => a * b,
        Math::Div | Math::Rem if right.as_float() == Some(0.0) => {
            return Err(Error::math(left, operator, right));
        }
        Math::Div => a / b,
        Math::Rem => a % b,
    }))
}

/// A left side that is not shared grows in place, so that a sum of many takes linear time.
impl Add for Value {
    type Output = Computed;

    fn add(self, right: Self) -> Computed {
        Ok(match (self.into_kind(), right.into_kind()) {
            (Kind::Null, other) | (other, Kind::Null) => other.into(),
            (Kind::String(mut text), Kind::String(more)) => {
                Rc::make_mut(&mut text).append(more.bytes());
                Kind::String(text).into()
            }
            (Kind::Array(array), Kind::Array(more)) => {
                let Nested {
                    mut items, below, ..
                } = Rc::unwrap_or_clone(array);
                items.extend_from_slice(&more.items);
                Self::array_above(below.max(more.below), items)
            }
            (Kind::Object(object), Kind::Object(more)) => {
                let Nested {
                    mut items, below, ..
                } = Rc::unwrap_or_clone(object);
                items
                    .extend((more.items.iter()).map(|(name, value)| (name.clone(), value.clone())));
                Self::object_above(below.max(more.below), items)
            }
            (left, right) => on_numbers(left.into(), Math::Add, right.into())?,
        })
    }
}

impl Sub for Value {
    type Output = Computed;

    fn sub(self, right: Self) -> Computed {
        let (Kind::Array(array), Kind::Array(unwanted)) = (self.kind(), right.kind()) else {
            return on_numbers(self, Math::Sub, right);
        };
        let unwanted = BTreeSet::from_iter(&unwanted.items);
        let kept = array.items.iter().filter(|item| !unwanted.contains(item));
        Ok(kept.cloned().collect())
    }
}

impl Mul for Value {
    type Output = Computed;

    fn mul(self, right: Self) -> Computed {
        let repeated = |text: &Self, times: &Self| Some(repeat(text.as_text()?, times.as_index()?));
        match (self.kind(), right.kind()) {
            (Kind::Object(a), Kind::Object(b)) => Ok(merge(&a.items, &b.items)),
            _ => match repeated(&self, &right).or_else(|| repeated(&right, &self)) {
                Some(text) => Ok(text),
                None => on_numbers(self, Math::Mul, right),
            },
        }
    }
}

fn repeat(text: &[u8], times: isize) -> Value {
    if times <= 0 {
        return Value::null();
    }
    check_length(text.len().saturating_mul(times.unsigned_abs()));
    Value::string(text.repeat(times.unsigned_abs()))
}

fn merge(left: &Members, right: &Members) -> Value {
    let mut merged = left.clone();
    for (name, value) in right {
        let value = match (left.get(name).map(Value::kind), value.kind()) {
            (Some(Kind::Object(a)), Kind::Object(b)) => merge(&a.items, &b.items),
            _ => value.clone(),
        };
        merged.insert(name.clone(), value);
    }
    Value::object(merged)
}

impl Div for Value {
    type Output = Computed;

    fn div(self, right: Self) -> Computed {
        match (self.as_text(), right.as_text()) {
            (Some(text), Some(separator)) => Ok(split(text, separator)),
            _ => on_numbers(self, Math::Div, right),
        }
    }
}

fn split(text: &[u8], separator: &[u8]) -> Value {
    let mut from = 0;
    let part = |end: usize| {
        let part = Value::string(&text[from..end]);
        from = end + separator.len();
        part
    };
    let last = (!text.is_empty()).then_some(text.len());
    match separator {
        [] => char_starts(text).skip(1).chain(last).map(part).collect(),
        _ => (memchr::memmem::find_iter(text, separator)
            .chain(last)
            .map(part))
        .collect(),
    }
}

impl Rem for Value {
    type Output = Computed;

    fn rem(self, right: Self) -> Computed {
        on_numbers(self, Math::Rem, right)
    }
}

impl Neg for Value {
    type Output = Computed;

    fn neg(self) -> Computed {
        match self.as_number() {
            Some(number) => Ok((-number).into()),
            None => Err(Error::typ(self, "number")),
        }
    }
}
