//! Typed headers as bytes, as the local feed and the stores keep them.
//!
//! Numbers are little-endian, and lengths take four bytes. A read gives `None` for malformed data.

use bytes::{Buf, BufMut};

use super::headers::{HeaderValue, Headers};

mod tag {
    pub const NULL: u8 = 0;
    pub const TEXT: u8 = 1;
    pub const BYTES: u8 = 2;
    pub const BOOL: u8 = 3;
    pub const INT: u8 = 4;
    pub const FLOAT: u8 = 5;
    pub const DECIMAL: u8 = 6;
    pub const TIME: u8 = 7;
    pub const LIST: u8 = 8;
    pub const TABLE: u8 = 9;
}

/// A length that does not fit belongs to a unit that is then refused for its size.
pub fn put_length(out: &mut Vec<u8>, length: usize) {
    out.put_u32_le(u32::try_from(length).unwrap_or(u32::MAX));
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_length(out, bytes.len());
    out.put_slice(bytes);
}

/// `None` if they are nested deeper than `depth`.
pub fn put_headers(out: &mut Vec<u8>, headers: &Headers, depth: usize) -> Option<()> {
    put_length(out, headers.len());
    headers.iter().try_for_each(|(name, value)| {
        put_bytes(out, name.as_bytes());
        put_value(out, value, depth)
    })
}

fn put_value(out: &mut Vec<u8>, value: &HeaderValue, depth: usize) -> Option<()> {
    let mut tagged = |tag, bytes: &[u8]| {
        out.put_u8(tag);
        out.put_slice(bytes);
    };
    match value {
        HeaderValue::Null => tagged(tag::NULL, &[]),
        HeaderValue::Bool(value) => tagged(tag::BOOL, &[u8::from(*value)]),
        HeaderValue::Int(value) => tagged(tag::INT, &value.to_le_bytes()),
        HeaderValue::Float(value) => tagged(tag::FLOAT, &value.to_le_bytes()),
        HeaderValue::Time(seconds) => tagged(tag::TIME, &seconds.to_le_bytes()),
        HeaderValue::Decimal { scale, value } => {
            tagged(tag::DECIMAL, &[*scale]);
            out.put_u32_le(*value);
        }
        HeaderValue::Text(text) => {
            out.put_u8(tag::TEXT);
            put_bytes(out, text.as_bytes());
        }
        HeaderValue::Bytes(bytes) => {
            out.put_u8(tag::BYTES);
            put_bytes(out, bytes);
        }
        HeaderValue::List(values) => {
            out.put_u8(tag::LIST);
            put_length(out, values.len());
            for value in values {
                put_value(out, value, depth.checked_sub(1)?)?;
            }
        }
        HeaderValue::Table(headers) => {
            out.put_u8(tag::TABLE);
            put_headers(out, headers, depth.checked_sub(1)?)?;
        }
    }
    Some(())
}

pub fn length(data: &mut &[u8]) -> Option<usize> {
    data.try_get_u32_le().ok()?.try_into().ok()
}

pub fn bytes<'a>(data: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = length(data)?;
    data.split_off(..length)
}

pub fn text<'a>(data: &mut &'a [u8]) -> Option<&'a str> {
    str::from_utf8(bytes(data)?).ok()
}

pub fn headers(data: &mut &[u8], depth: usize) -> Option<Headers> {
    (0..length(data)?)
        .map(|_| Some((text(data)?, value(data, depth)?)))
        .collect()
}

fn value(data: &mut &[u8], depth: usize) -> Option<HeaderValue> {
    Some(match data.try_get_u8().ok()? {
        tag::NULL => HeaderValue::Null,
        tag::TEXT => text(data)?.into(),
        tag::BYTES => HeaderValue::Bytes(bytes(data)?.to_vec()),
        tag::BOOL => HeaderValue::Bool(data.try_get_u8().ok()? != 0),
        tag::INT => HeaderValue::Int(data.try_get_i64_le().ok()?),
        tag::FLOAT => HeaderValue::Float(data.try_get_f64_le().ok()?),
        tag::DECIMAL => HeaderValue::Decimal {
            scale: data.try_get_u8().ok()?,
            value: data.try_get_u32_le().ok()?,
        },
        tag::TIME => HeaderValue::Time(data.try_get_u64_le().ok()?),
        tag::LIST => {
            let values = (0..length(data)?).map(|_| value(data, depth.checked_sub(1)?));
            HeaderValue::List(values.collect::<Option<_>>()?)
        }
        tag::TABLE => HeaderValue::Table(headers(data, depth.checked_sub(1)?)?),
        _ => return None,
    })
}
