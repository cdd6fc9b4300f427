//! One pass over the inputs, from their bytes to the outbox. It blocks, so it has a thread.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, Write};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::chunk::At;
use super::error::{Fault, InputError};
use super::format::{Choice, Format};
use super::origin::Origin;
use super::outbox::Outbox;
use super::text::{self, BLOCK, Text};
use super::units::Units;
use super::{csv, json, lines};

/// One file, folder or stream.
#[derive(Clone)]
pub(super) struct Input {
    /// What messages call it.
    pub name: Arc<str>,
    pub origin: Origin,
    pub format: Format,
    /// What its name suggests.
    pub suggested: Option<Format>,
    /// The digest of all units up to its last, once it has been checked.
    pub digest: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The only pass.
    Stream,
    /// The first of several: it takes digests, and copies what cannot be read twice.
    Check,
    /// A later one: it compares the digests.
    Reread,
}

#[derive(Clone)]
pub(super) struct Pass {
    pub inputs: Vec<Input>,
    pub purpose: Purpose,
    pub choice: Choice,
    /// The flag that names a format, for advice.
    pub flag: &'static str,
    pub min_units: u64,
}

impl Pass {
    /// What messages call all of the inputs.
    fn name(&self) -> String {
        match &self.inputs[..] {
            [] => String::new(),
            [only] => only.name.to_string(),
            [first, second] => format!("{} and {}", first.name, second.name),
            [first, rest @ ..] => format!("{} and {} more inputs", first.name, rest.len()),
        }
    }

    /// Returns itself, as it must be to read the same units again.
    pub fn run(mut self, outbox: &Outbox) -> Result<Self, InputError> {
        let mut hasher = (self.purpose != Purpose::Stream).then(Sha256::new);
        let (mut spool, mut count) = (None, 0);
        let warns = self.purpose != Purpose::Reread;
        for index in 0..self.inputs.len() {
            let input = &self.inputs[index];
            let mut units = Units::new(&input.name, outbox, hasher.as_mut(), warns);
            let copy = self
                .read(input, &mut spool, outbox, &mut units)
                .map_err(|fault| fault.in_input(&input.name))?;
            count += units.count();
            // An empty run is valid, but is also what a failed export leaves.
            if warns && units.count() == 0 {
                tracing::warn!(event = "input_doubtful", "{} holds no units", input.name);
            }
            let digest = hasher.clone().map(hex).unwrap_or_default();
            if self.purpose == Purpose::Reread && digest != input.digest {
                let message = format!("{} changed while it was being published", input.name);
                return Err(InputError::new(message));
            }
            let input = &mut self.inputs[index];
            input.digest = digest;
            if let Some(copy) = copy {
                input.origin = copy;
            }
        }
        if count < self.min_units {
            let noun = if count == 1 { "unit" } else { "units" };
            return Err(InputError::new(format!(
                "found {count} {noun} in {}, and --min-units asks for {}",
                self.name(),
                self.min_units
            )));
        }
        self.purpose = Purpose::Reread;
        Ok(self)
    }

    /// Returns the copy that it made, if any. All copies share one `spool`.
    fn read(
        &self,
        input: &Input,
        spool: &mut Option<Arc<File>>,
        outbox: &Outbox,
        units: &mut Units<'_>,
    ) -> Result<Option<Origin>, Fault> {
        let (name, may_wait) = (&*input.name, !input.origin.is_rereadable());
        let mut copy = None;
        if may_wait && self.purpose == Purpose::Check {
            let file = match spool {
                Some(file) => file,
                None => spool.insert(Arc::new(
                    tempfile::tempfile().map_err(|error| cannot_copy(name, &error))?,
                )),
            };
            let start = (&**file).stream_position();
            copy = Some((&*file, start.map_err(|error| cannot_copy(name, &error))?));
        }
        let opened = input.origin.open();
        let mut reader = CopyingReader {
            bytes: opened.map_err(|error| Fault::Other(format!("cannot read {name}: {error}")))?,
            name,
            outbox,
            may_wait,
            copy: copy.map(|(file, _)| &**file),
            length: 0,
            has_ended: false,
        };
        self.cut(input, BufReader::with_capacity(BLOCK, &mut reader), units)?;
        Ok(copy.map(|(file, start)| Origin::Copy {
            file: Arc::clone(file),
            start,
            length: reader.length,
        }))
    }

    fn cut(
        &self,
        input: &Input,
        bytes: BufReader<&mut CopyingReader<'_>>,
        units: &mut Units<'_>,
    ) -> Result<(), Fault> {
        let flag = self.flag;
        match input.format {
            Format::Raw => lines::raw(bytes, units),
            Format::Paths => lines::nul(bytes, flag, units),
            Format::Nul => {
                let bytes = text::unpack(bytes).map_err(|it| Fault::reading(At::Whole, it))?;
                lines::nul(BufReader::with_capacity(BLOCK, bytes), flag, units)
            }
            Format::Csv => csv::rows(self.text(bytes, true)?, units),
            Format::Json => json::elements(self.text(bytes, true)?, flag, units),
            Format::Lines | Format::Jsonl => {
                if self.choice == Choice::Default && input.suggested == Some(Format::Csv) {
                    let doubt = format!(
                        "each line becomes a unit, the header too; \
                         `{flag} csv` makes a JSON object of each row"
                    );
                    units.doubt(At::Whole, &doubt);
                }
                lines::lines(self.text(bytes, false)?, self.choice, flag, units)
            }
        }
    }

    /// Refuses by its first line what is not text. A line of `lines` may hold any bytes, unless the format was a guess.
    fn text<'a>(&self, bytes: impl Read + 'a, is_parsed: bool) -> Result<Text<'a>, Fault> {
        let is_guess = self.choice == Choice::ByExtension;
        let text = Text::open(bytes).map_err(|fault| match fault {
            Fault::Content(at, cause) if is_guess => {
                Fault::at(at, format!("{cause}; {}", lines::for_names(self.flag)))
            }
            fault => fault,
        })?;
        if !is_guess && !is_parsed {
            return Ok(text);
        }
        let (start, text) = text.first_line(BLOCK)?;
        let cause = match text::misfit(&start) {
            Some(cause) if is_guess => format!("{cause}; {}", lines::for_names(self.flag)),
            Some(cause) => cause.into(),
            None if text::is_binary(&start) && is_guess => lines::binary(self.flag),
            None if text::is_binary(&start) => "the input is binary, not text".into(),
            None if is_parsed && start.starts_with(b"```") => {
                "it is a Markdown fence; remove it, and the one at the end".into()
            }
            None => return Ok(text),
        };
        Err(Fault::line(1, cause))
    }
}

/// Counts the bytes of an input as they are read, and copies them if they cannot be read again.
struct CopyingReader<'a> {
    bytes: Box<dyn Read + 'a>,
    name: &'a str,
    outbox: &'a Outbox,
    may_wait: bool,
    copy: Option<&'a File>,
    length: u64,
    /// A terminal would wait for a second Ctrl-D if it were read again.
    has_ended: bool,
}

impl Read for CopyingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_ended || buffer.is_empty() {
            return Ok(0);
        }
        if self.may_wait {
            self.outbox.release();
        }
        let length = loop {
            match self
                .bytes
                .read(buffer)
                .map_err(io::Error::downcast::<Fault>)
            {
                Ok(length) => break length,
                Err(Ok(fault)) => return Err(fault.into()),
                Err(Err(error)) if error.kind() == ErrorKind::Interrupted => {}
                Err(Err(error)) => return Err(Fault::NotWhole(error.to_string()).into()),
            }
        };
        if let Some(mut copy) = self.copy {
            copy.write_all(&buffer[..length])
                .map_err(|error| cannot_copy(self.name, &error))?;
        }
        self.has_ended = length == 0;
        self.length += length as u64;
        self.outbox.count_read(length);
        Ok(length)
    }
}

fn cannot_copy(name: &str, error: &io::Error) -> Fault {
    Fault::Other(format!(
        "cannot copy {name} to a temporary file: {error}; TMPDIR chooses the folder"
    ))
}

fn hex(hasher: Sha256) -> String {
    hasher.finalize()[..12]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
