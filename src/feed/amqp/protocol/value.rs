//! AMQP 1.0's encoding of values. Nothing is copied, and a list is parsed only when it is read.

use super::fields::Fields;

/// Comes before a descriptor and the value that it describes.
pub(super) const DESCRIBED: u8 = 0x00;

#[derive(Clone, Copy, Default)]
pub(super) enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    /// Any integer but an unsigned one of 64 bits.
    Int(i64),
    Ulong(u64),
    Float(f64),
    Decimal,
    Char(u32),
    /// Milliseconds since the Unix epoch.
    Time(i64),
    Uuid([u8; 16]),
    Binary(&'a [u8]),
    /// It should be UTF-8, but the broker stores whatever an AMQP 0-9-1 producer sent.
    Text(&'a [u8]),
    Symbol(&'a [u8]),
    /// A list or an array.
    List(Items<'a>),
    /// Keys and values by turns.
    Map(Items<'a>),
}

impl<'a> Value<'a> {
    /// Takes one value, and drops any descriptor. `None`: it is malformed.
    pub fn read(fields: &mut Fields<'a>) -> Option<Self> {
        let code = constructor(fields)?;
        Self::of(code, fields)
    }

    /// Takes a value whose format code has been read.
    pub fn of(code: u8, fields: &mut Fields<'a>) -> Option<Self> {
        Some(match code {
            0x40 => Self::Null,
            0x41 => Self::Bool(true),
            0x42 => Self::Bool(false),
            0x43 => Self::Int(0),
            0x44 => Self::Ulong(0),
            0x45 => Self::List(Items::default()),
            0x50 | 0x52 => Self::Int(fields.u8()?.into()),
            0x51 | 0x54 | 0x55 => Self::Int(fields.u8()?.cast_signed().into()),
            0x53 => Self::Ulong(fields.u8()?.into()),
            0x56 => Self::Bool(fields.u8()? != 0),
            0x60 => Self::Int(fields.u16()?.into()),
            0x61 => Self::Int(fields.u16()?.cast_signed().into()),
            0x70 => Self::Int(fields.u32()?.into()),
            0x71 => Self::Int(fields.u32()?.cast_signed().into()),
            0x72 => Self::Float(f32::from_bits(fields.u32()?).into()),
            0x73 => Self::Char(fields.u32()?),
            0x74 => fields.bytes(4).map(|_| Self::Decimal)?,
            0x80 => Self::Ulong(fields.u64()?),
            0x81 => Self::Int(fields.u64()?.cast_signed()),
            0x82 => Self::Float(f64::from_bits(fields.u64()?)),
            0x83 => Self::Time(fields.u64()?.cast_signed()),
            0x84 => fields.bytes(8).map(|_| Self::Decimal)?,
            0x94 => fields.bytes(16).map(|_| Self::Decimal)?,
            0x98 => Self::Uuid(fields.array()?),
            0xa0 => Self::Binary(fields.short()?),
            0xa1 => Self::Text(fields.short()?),
            0xa3 => Self::Symbol(fields.short()?),
            0xb0 => Self::Binary(fields.long()?),
            0xb1 => Self::Text(fields.long()?),
            0xb3 => Self::Symbol(fields.long()?),
            0xc0 | 0xd0 | 0xe0 | 0xf0 => Self::List(Items::of(code, fields)?),
            0xc1 | 0xd1 => Self::Map(Items::of(code, fields).filter(|it| it.count % 2 == 0)?),
            _ => return None,
        })
    }

    /// The bytes of any kind of string.
    pub fn bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Binary(bytes) | Self::Text(bytes) | Self::Symbol(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// Takes a format code, after any descriptors. It loops, so that no input can use up the stack.
fn constructor(fields: &mut Fields<'_>) -> Option<u8> {
    loop {
        match fields.u8()? {
            DESCRIBED => match fields.u8()? {
                0xe0 | 0xf0 => return None,
                code => Value::of(code, fields)?,
            },
            code => return Some(code),
        };
    }
}

/// The values in a list, an array or a map.
#[derive(Clone, Copy, Default)]
pub(super) struct Items<'a> {
    count: u32,
    /// The format code that all the values of an array share.
    shared_code: Option<u8>,
    fields: Fields<'a>,
}

impl<'a> Items<'a> {
    fn of(code: u8, outer: &mut Fields<'a>) -> Option<Self> {
        let (is_wide, is_array) = (code & 0x10 != 0, code >= 0xe0);
        let content = if is_wide { outer.long() } else { outer.short() };
        let mut fields = Fields::new(content?);
        let count = match is_wide {
            true => fields.u32()?,
            false => fields.u8()?.into(),
        };
        let shared_code = match is_array && count > 0 {
            true => Some(constructor(&mut fields)?),
            false => None,
        };
        Some(Self {
            count,
            shared_code,
            fields,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The encoded values that are left.
    pub fn encoded(&self) -> &'a [u8] {
        self.fields.rest()
    }

    /// The next value, or null after the last, as AMQP reads a short list. `None`: it is malformed.
    pub fn take(&mut self) -> Option<Value<'a>> {
        if self.is_empty() {
            return Some(Value::Null);
        }
        self.count -= 1;
        match self.shared_code {
            Some(code) => Value::of(code, &mut self.fields),
            None => Value::read(&mut self.fields),
        }
    }
}
