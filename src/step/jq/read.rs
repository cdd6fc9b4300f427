//! Reads JSON into a value, within the meter's limits. It can pass over the members that a program never reads.
//!
//! jaq's reader takes more than JSON and has no limit on nesting, and serde_json's loses a number's digits.

use std::borrow::Cow;
use std::rc::Rc;

use super::text::Text;
use super::value::{Members, Value};
use crate::step::meter::{self, Limit, MAX_NESTING};

/// `None` if it is not JSON. With `only`, an object at the top has no members but those.
pub(super) fn read(json: &[u8], only: Option<&[String]>) -> Option<Value> {
    meter::touch(json.len());
    let rest = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let mut reader = Reader { rest, depth: 0 };
    let value = reader.value(only)?;
    reader.peek().is_none().then_some(value)
}

struct Reader<'a> {
    rest: &'a [u8],
    depth: usize,
}

impl<'a> Reader<'a> {
    /// The next byte that is not space.
    fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\n' | b'\r' | b'\t', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied()
    }

    fn eat(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.rest = &self.rest[1..])
    }

    fn word(&mut self, word: &[u8]) -> Option<()> {
        self.rest = self.rest.strip_prefix(word)?;
        Some(())
    }

    fn value(&mut self, only: Option<&[String]>) -> Option<Value> {
        match self.peek()? {
            b'{' => self.object(only),
            b'[' => {
                let mut items = Vec::new();
                self.list(b']', |reader| {
                    reader.value(None).map(|item| items.push(item))
                })?;
                let below = items.iter().map(Value::depth).max().unwrap_or(0);
                Some(Value::array_above(below, items))
            }
            b'"' => self.string().map(Value::string),
            b't' => self.word(b"true").map(|()| true.into()),
            b'f' => self.word(b"false").map(|()| false.into()),
            b'n' => self.word(b"null").map(|()| Value::null()),
            _ => {
                let text = str::from_utf8(self.number()?).ok()?;
                let int = text.parse::<isize>().ok().filter(|_| text != "-0");
                Some(int.map_or_else(|| Value::digits(text), Value::from))
            }
        }
    }

    fn object(&mut self, only: Option<&[String]>) -> Option<Value> {
        let mut members = Members::default();
        self.list(b'}', |reader| {
            let name = reader.name()?;
            if only.is_some_and(|only| only.iter().all(|it| it.as_bytes() != &*name)) {
                return reader.skip();
            }
            members.insert(Rc::new(Text::new(name.into())), reader.value(None)?);
            Some(())
        })?;
        Some(Value::object(members))
    }

    /// Checks a value as [`Self::value`] does, and builds nothing.
    fn skip(&mut self) -> Option<()> {
        match self.peek()? {
            b'{' => self.list(b'}', |reader| reader.name().and_then(|_| reader.skip())),
            b'[' => self.list(b']', Self::skip),
            b'"' => self.string().map(drop),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            b'n' => self.word(b"null"),
            _ => self.number().map(drop),
        }
    }

    /// Reads from an opening bracket to `close`.
    fn list(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        (self.rest, self.depth) = (&self.rest[1..], self.depth + 1);
        if self.depth > MAX_NESTING {
            meter::stop(Limit::Nesting);
        }
        if self.peek()? != close {
            item(self)?;
            while self.eat(b',').is_some() {
                item(self)?;
            }
        }
        self.depth -= 1;
        self.eat(close)
    }

    fn name(&mut self) -> Option<Cow<'a, [u8]>> {
        let name = self.string()?;
        self.eat(b':').map(|()| name)
    }

    fn string(&mut self) -> Option<Cow<'a, [u8]>> {
        self.eat(b'"')?;
        let mut unescaped = Vec::new();
        loop {
            let end = (self.rest.iter()).position(|it| matches!(it, b'"' | b'\\' | ..=0x1f))?;
            let (plain, mark) = (&self.rest[..end], self.rest[end]);
            self.rest = &self.rest[end + 1..];
            if mark == b'"' && unescaped.is_empty() {
                return Some(plain.into());
            }
            unescaped.extend_from_slice(plain);
            match mark {
                b'"' => return Some(unescaped.into()),
                b'\\' => unescaped.extend(self.escape()?.encode_utf8(&mut [0; 4]).bytes()),
                _ => return None,
            }
        }
    }

    fn escape(&mut self) -> Option<char> {
        Some(match *self.rest.split_off_first()? {
            same @ (b'"' | b'\\' | b'/') => same.into(),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let first = hex(self.rest.split_off(..4)?)?;
                let second = (self.rest.strip_prefix(b"\\u")).and_then(|rest| hex(rest.get(..4)?));
                // JavaScript writes half a surrogate pair where it has cut a string.
                let char = char::decode_utf16([first].into_iter().chain(second)).next()?;
                let char = char.unwrap_or(char::REPLACEMENT_CHARACTER);
                self.rest = &self.rest[6 * (char.len_utf16() - 1)..];
                char
            }
            _ => return None,
        })
    }

    fn number(&mut self) -> Option<&'a [u8]> {
        let start = self.rest;
        self.word(b"-");
        self.word(b"0").or_else(|| self.digits())?;
        if self.word(b".").is_some() {
            self.digits()?;
        }
        if self.word(b"e").or_else(|| self.word(b"E")).is_some() {
            self.word(b"+").or_else(|| self.word(b"-"));
            self.digits()?;
        }
        Some(&start[..start.len() - self.rest.len()])
    }

    fn digits(&mut self) -> Option<()> {
        let count = self
            .rest
            .iter()
            .take_while(|it| it.is_ascii_digit())
            .count();
        self.rest = &self.rest[count..];
        (count > 0).then_some(())
    }
}

fn hex(digits: &[u8]) -> Option<u16> {
    let add = |sum: u16, digit: &u8| Some(sum * 16 + char::from(*digit).to_digit(16)? as u16);
    digits.iter().try_fold(0, add)
}
