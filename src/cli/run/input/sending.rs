//! The second reading of an input, which publishes it.

use super::context::Context;
use super::progress_file::{InputProgress, ProgressFile};
use super::request::{Request, Rerun};
use crate::cli::Failure;
use crate::cli::progress::Bar;
use crate::cli::publish::Producer;
use crate::input::{Checked, Chunk};
use crate::unit::Unit;

/// Each publish to a local feed waits for the disk, so where the journal prevents repeats, more go at once.
const GATHERED_UNITS: usize = 20_000;
const GATHERED_BYTES: usize = 1 << 20;

pub(super) struct Sending<'a, 'c> {
    pub context: &'a Context<'c>,
    pub request: &'a Request,
    pub checked: &'a Checked,
    /// With none, all go but those that the progress counts.
    pub picked: Option<&'a [bool]>,
}

impl Sending<'_, '_> {
    pub async fn send(
        &self,
        producer: &mut Producer,
        progress: &mut InputProgress,
        saved: &mut ProgressFile,
    ) -> Result<(), Failure> {
        if self.picked.is_some_and(|picked| !picked.contains(&true)) {
            return Ok(());
        }
        let (feed, is_plain) = (
            self.context.chain.feed(),
            self.request.rerun == Rerun::Plain,
        );
        let gathers = !is_plain && self.context.is_local(feed);
        let (mut reader, mut read) = (self.checked.read(), 0);
        let (mut gathered, mut bytes) = (Chunk::default(), 0);
        let bar = Bar::bytes(feed, reader.length());
        loop {
            let next = self.context.signals.unless_stopped(reader.next()).await?;
            let next = next.map_err(|error| {
                saved.clear();
                Failure::failed(error)
            })?;
            let Some(mut chunk) = next else {
                return producer.send(gathered).await;
            };
            read += self.pick(&mut chunk, read, progress.confirmed);
            bytes += chunk.units.iter().map(Unit::size).sum::<usize>();
            gathered.units.append(&mut chunk.units);
            gathered.places.append(&mut chunk.places);
            if gathers && gathered.units.len() < GATHERED_UNITS && bytes < GATHERED_BYTES {
                continue;
            }
            bytes = 0;
            producer.send(std::mem::take(&mut gathered)).await?;
            if is_plain && read as u64 > progress.confirmed {
                progress.confirmed = read as u64;
                saved.write(progress);
            }
            bar.show_units(reader.position(), producer.confirmed());
        }
    }

    /// Keeps the units to publish, of a chunk that follows `first` others. Returns how many it had.
    fn pick(&self, chunk: &mut Chunk, first: usize, confirmed: u64) -> usize {
        if let Some(ignores) = &self.request.ignore {
            let ignored: Vec<_> = chunk.units.iter().map(ignores).collect();
            chunk.retain(|index| !ignored[index]);
        }
        let count = chunk.units.len();
        chunk.retain(|index| match self.picked {
            Some(picked) => picked.get(first + index) == Some(&true),
            None => (first + index) as u64 >= confirmed,
        });
        count
    }
}
