//! What a command asks of its input, and the first reading of it.

use super::journal::Journal;
use super::print::Print;
use super::records::{Part, PartWriter};
use crate::cli::Failure;
use crate::input::{Checked, Inputs};
use crate::unit::Unit;

/// What an earlier run means for this one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cli) enum Rerun {
    /// An unfinished run of the same units goes on. Otherwise all are published.
    Plain,
    Restart {
        drops_letters: bool,
    },
    Resume,
}

/// Picks units of the input that are none of the user's.
pub(in crate::cli) type Ignore = Box<dyn Fn(&Unit) -> bool + Send + Sync>;

pub(in crate::cli) struct Request {
    pub feed: Option<String>,
    pub rerun: Rerun,
    pub id_from: Option<String>,
    /// What `--run` named.
    pub run: Option<String>,
    pub ignore: Option<Ignore>,
}

/// Input that has been read through once, and is valid.
pub(super) struct Content {
    pub checked: Checked,
    /// Without those that are ignored.
    pub units: u64,
    /// Only `--resume` needs them in memory.
    pub prints: Vec<Print>,
    /// The same on disk, for the others.
    writer: Option<std::io::Result<PartWriter>>,
}

impl Content {
    pub async fn read(
        inputs: Inputs,
        request: &Request,
        journal: &Journal,
    ) -> Result<Self, Failure> {
        let mut writer = (request.rerun != Rerun::Resume).then(|| journal.writer());
        let (mut prints, mut units) = (Vec::new(), 0);
        let visit = |unit: &Unit| {
            if request.ignore.as_ref().is_some_and(|ignores| ignores(unit)) {
                return Ok(());
            }
            let print = Print::of(unit, request.id_from.as_deref())?;
            units += 1;
            match &mut writer {
                None => prints.push(print),
                Some(Ok(writer)) => writer.push(&print.into()),
                Some(Err(_)) => {}
            }
            Ok(())
        };
        let checked = inputs.check_with(visit).await?;
        Ok(Self {
            checked,
            units,
            prints,
            writer,
        })
    }

    /// The part of the journal that has the units which are picked, or all.
    pub fn part(&mut self, journal: &Journal, picked: Option<&[bool]>) -> std::io::Result<Part> {
        if let Some(writer) = self.writer.take() {
            return writer?.finish();
        }
        let prints = std::mem::take(&mut self.prints).into_iter().enumerate();
        let prints = prints.filter(|(at, _)| picked.is_none_or(|picked| picked[*at]));
        journal.write_part(prints.map(|(_, print)| print.into()))
    }
}
