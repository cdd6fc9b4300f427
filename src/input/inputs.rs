//! The inputs that a command line names.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checked::Checked;
use super::command::Program;
use super::error::InputError;
use super::format::{Choice, Format};
use super::origin::Origin;
use super::pass::{Input, Pass, Purpose};
use super::reader::Reader;
use super::signature::{self, Signature};
use crate::unit::Unit;

/// Files after these are opened only in their turn, since a glob can name more than may be open.
const KEPT_OPEN: usize = 32;
const STDIN: &str = "-";
const NO_FOLDER: &str = "the format `paths` lists the files under a folder, so name one; \
                         a list of paths has the format `lines` or `nul`";

/// Files, folders, stdin or a program's output, of which nothing has been read yet.
pub(crate) struct Inputs(Pass);

impl Inputs {
    /// No path at all, or `-`, is stdin.
    pub fn files(paths: &[PathBuf], choice: Choice) -> Result<Self, InputError> {
        let stdin = [PathBuf::from(STDIN)];
        let paths = if paths.is_empty() { &stdin } else { paths };
        if paths.iter().filter(|path| **path == stdin[0]).count() > 1 {
            return Err(InputError::new("stdin (`-`) can be read only once"));
        }
        let inputs = paths
            .iter()
            .enumerate()
            .map(|(index, path)| file(path, choice, index < KEPT_OPEN));
        Ok(Self::new(inputs.collect::<Result<_, _>>()?, choice))
    }

    /// Starts a program. Its output counts as whole only if it exits 0.
    pub fn command(argv: &[OsString], choice: Choice) -> Result<Self, InputError> {
        let [program, args @ ..] = argv else {
            return Err(InputError::new("no command follows `--`"));
        };
        let name = program.display();
        let input = stream(format!("the output of `{name}`"), choice, || {
            let started = Program::start(program, args)
                .map_err(|error| InputError::new(format!("cannot run `{name}`: {error}")))?;
            Ok(Origin::Program(Arc::new(started)))
        })?;
        Ok(Self::new(vec![input], choice))
    }

    fn new(inputs: Vec<Input>, choice: Choice) -> Self {
        Self(Pass {
            inputs,
            purpose: Purpose::Stream,
            choice,
            flag: "--format",
            min_units: 0,
        })
    }

    /// Makes fewer units than this an error.
    pub fn min_units(mut self, least: Option<u64>) -> Self {
        self.0.min_units = least.unwrap_or(0);
        self
    }

    /// Sets the flag that advice on a format names.
    pub fn format_flag(mut self, flag: &'static str) -> Self {
        self.0.flag = flag;
        self
    }

    /// The format of each input.
    pub fn formats(&self) -> impl Iterator<Item = Format> {
        self.0.inputs.iter().map(|input| input.format)
    }

    /// Whether this is a single input that can be cut as it comes, and is not a compressed file.
    pub fn is_plain(&self) -> bool {
        let [Input { format, origin, .. }] = &self.0.inputs[..] else {
            return false;
        };
        let is_compressed = || {
            let found = origin.open().and_then(signature::read);
            matches!(found, Ok((Some(Signature::Gzip | Signature::Zstd), _)))
        };
        match format {
            Format::Raw => true,
            Format::Lines | Format::Jsonl => !(origin.is_rereadable() && is_compressed()),
            _ => false,
        }
    }

    /// Reads the units once, as they arrive.
    pub fn stream(self) -> Reader {
        Reader::start(self.0)
    }

    /// Reads all of it, so that bad input is refused before any is used. Safe to drop.
    pub async fn check(self) -> Result<Checked, InputError> {
        self.check_with(|_| Ok(())).await
    }

    /// As [`Self::check`], showing each unit to `inspect`, whose error is a clause about that unit.
    pub async fn check_with(
        mut self,
        mut inspect: impl FnMut(&Unit) -> Result<(), String>,
    ) -> Result<Checked, InputError> {
        self.0.purpose = Purpose::Check;
        let mut reader = Reader::start(self.0);
        while let Some(chunk) = reader.next().await? {
            for (unit, place) in chunk.units.iter().zip(&chunk.places) {
                inspect(unit).map_err(|cause| InputError::new(format!("{place}: {cause}")))?;
            }
        }
        let pass = reader.next_pass();
        let pass = pass.ok_or_else(|| InputError::new("the input was not read to its end"))?;
        Ok(Checked::new(pass))
    }
}

fn file(path: &Path, choice: Choice, keep_open: bool) -> Result<Input, InputError> {
    let unreadable = |name: &str, error| InputError::new(format!("cannot read {name}: {error}"));
    if path == Path::new(STDIN) {
        return stream("stdin".into(), choice, || {
            let stdin = io::stdin().as_fd().try_clone_to_owned();
            stdin
                .and_then(|stdin| Origin::of_file(stdin.into()))
                .map_err(|error| unreadable("stdin", error))
        });
    }
    let name = path.display().to_string();
    let about = path.metadata().map_err(|error| unreadable(&name, error))?;
    let suggested = Format::of_name(path);
    let format = match choice {
        Choice::Named(format) => format,
        Choice::ByExtension if about.is_dir() => Format::Paths,
        Choice::ByExtension => suggested.unwrap_or(Format::Lines),
        Choice::Default => Format::Lines,
    };
    let origin = match format {
        Format::Paths => Origin::Folder(path.into()),
        _ if about.is_dir() => {
            return Err(InputError::new(format!(
                "cannot read {name}: it is a directory; \
                 the format `paths` makes a unit of the path of each file under it"
            )));
        }
        _ => Origin::of_path(path, keep_open).map_err(|error| unreadable(&name, error))?,
    };
    Ok(Input {
        name: name.into(),
        origin,
        format,
        suggested,
        digest: String::new(),
    })
}

/// An input that has no path.
fn stream(
    name: String,
    choice: Choice,
    open: impl FnOnce() -> Result<Origin, InputError>,
) -> Result<Input, InputError> {
    let format = match choice {
        Choice::Named(Format::Paths) => return Err(InputError::new(NO_FOLDER)),
        Choice::Named(format) => format,
        Choice::Default | Choice::ByExtension => Format::Lines,
    };
    Ok(Input {
        name: name.into(),
        origin: open()?,
        format,
        suggested: None,
        digest: String::new(),
    })
}
