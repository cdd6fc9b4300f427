//! Finds the sections of an AMQP 1.0 message, which is the form in which a stream keeps one.

use std::borrow::Cow;

use super::fields::Fields;
use super::value::{DESCRIBED, Items, Value};

const HEADER: u64 = 0x70;
const DELIVERY_ANNOTATIONS: u64 = 0x71;
const ANNOTATIONS: u64 = 0x72;
const PROPERTIES: u64 = 0x73;
const APPLICATION_PROPERTIES: u64 = 0x74;
const DATA: u64 = 0x75;
const SEQUENCE: u64 = 0x76;
const VALUE: u64 = 0x77;
const FOOTER: u64 = 0x78;
/// The other way to describe each section, from [`HEADER`] on.
const NAMES: [&str; 9] = [
    "amqp:header:list",
    "amqp:delivery-annotations:map",
    "amqp:message-annotations:map",
    "amqp:properties:list",
    "amqp:application-properties:map",
    "amqp:data:binary",
    "amqp:amqp-sequence:list",
    "amqp:amqp-value:*",
    "amqp:footer:map",
];

#[derive(Default)]
pub(super) struct Message<'a> {
    pub header: Items<'a>,
    pub annotations: Items<'a>,
    pub properties: Items<'a>,
    pub application_properties: Items<'a>,
    /// It is owned only if several data sections had to be joined.
    pub body: Cow<'a, [u8]>,
    /// The body is a value or a sequence, so it is left in AMQP's encoding, with any footer.
    pub is_encoded: bool,
}

impl<'a> Message<'a> {
    /// `None`: the bytes are no such message.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (mut message, mut fields) = (Self::default(), Fields::new(bytes));
        loop {
            let from_here = fields.rest();
            match (descriptor(&mut fields)?, Value::read(&mut fields)?) {
                (DATA, Value::Binary(data)) if !message.is_encoded => match &mut message.body {
                    body if body.is_empty() => *body = data.into(),
                    body => body.to_mut().extend_from_slice(data),
                },
                (SEQUENCE | VALUE, _) if message.is_encoded => {}
                (SEQUENCE | VALUE, _) if message.body.is_empty() => {
                    (message.body, message.is_encoded) = (from_here.into(), true);
                }
                (HEADER, Value::List(items)) => message.header = items,
                (ANNOTATIONS, Value::Map(items)) => message.annotations = items,
                (PROPERTIES, Value::List(items)) => message.properties = items,
                (APPLICATION_PROPERTIES, Value::Map(items)) => {
                    message.application_properties = items;
                }
                (DELIVERY_ANNOTATIONS | FOOTER, Value::Map(_)) | (HEADER..=FOOTER, Value::Null) => {
                }
                _ => return None,
            }
            if fields.rest().is_empty() {
                return Some(message);
            }
        }
    }

    /// Whether it is nothing but plain data.
    pub fn is_bare(&self) -> bool {
        !self.is_encoded
            && self.header.is_empty()
            && self.annotations.is_empty()
            && self.properties.is_empty()
            && self.application_properties.is_empty()
    }
}

fn descriptor(fields: &mut Fields<'_>) -> Option<u64> {
    match fields.array()? {
        [DESCRIBED, 0x53] => fields.u8().map(u64::from),
        [DESCRIBED, code] => match Value::of(code, fields)? {
            Value::Ulong(number) => Some(number),
            Value::Symbol(name) => (HEADER..)
                .zip(NAMES)
                .find_map(|(number, known)| (known.as_bytes() == name).then_some(number)),
            _ => None,
        },
        _ => None,
    }
}
