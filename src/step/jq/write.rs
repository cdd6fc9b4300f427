//! Writes a value as compact JSON, which is always valid.

use std::fmt;

use super::value::{Kind, Value};
use crate::step::meter::{self, Limit, MAX_BYTES};

/// An error's message quotes this much of a value.
const QUOTED: usize = 100;

pub(super) fn to_json(value: &Value) -> Vec<u8> {
    let mut writer = Writer {
        json: Vec::new(),
        most: MAX_BYTES,
    };
    match writer.value(value) {
        Some(()) => writer.json,
        None => meter::stop(Limit::String),
    }
}

/// Only errors show a value, so a long one is cut short.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut writer = Writer {
            json: Vec::new(),
            most: QUOTED,
        };
        let more = writer.value(self).map_or("...", |()| "");
        write!(f, "{}{more}", String::from_utf8_lossy(&writer.json))
    }
}

/// Its methods give `None` once it is full.
struct Writer {
    json: Vec<u8>,
    most: usize,
}

impl Writer {
    fn put(&mut self, bytes: &[u8]) -> Option<()> {
        let room = self.most - self.json.len();
        self.json.extend_from_slice(&bytes[..bytes.len().min(room)]);
        (bytes.len() <= room).then_some(())
    }

    fn value(&mut self, value: &Value) -> Option<()> {
        meter::step();
        match value.kind() {
            Kind::Null => self.put(b"null"),
            Kind::Bool(true) => self.put(b"true"),
            Kind::Bool(false) => self.put(b"false"),
            Kind::Int(int) => self.put(int.to_string().as_bytes()),
            // As in jq, an infinity is the largest float, and NaN is null.
            Kind::Float(float) => {
                self.put(&serde_json::to_vec(&float.clamp(f64::MIN, f64::MAX)).ok()?)
            }
            Kind::Digits(digits) => self.put(digits.bytes()),
            Kind::String(text) => self.string(text.bytes()),
            Kind::Array(array) => {
                self.put(b"[")?;
                for (at, item) in array.items.iter().enumerate() {
                    self.put(if at == 0 { b"" } else { b"," })?;
                    self.value(item)?;
                }
                self.put(b"]")
            }
            Kind::Object(object) => {
                self.put(b"{")?;
                for (at, (name, member)) in object.items.iter().enumerate() {
                    self.put(if at == 0 { b"" } else { b"," })?;
                    self.string(name.bytes())?;
                    self.put(b":")?;
                    self.value(member)?;
                }
                self.put(b"}")
            }
        }
    }

    fn string(&mut self, bytes: &[u8]) -> Option<()> {
        serde_json::to_writer(self, &String::from_utf8_lossy(bytes)).ok()
    }
}

impl std::io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.put(bytes).ok_or(std::io::ErrorKind::StorageFull)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
