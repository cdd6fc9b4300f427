//! From an input to a sealed feed.
//!
//! A sealed run is recognised by its marker, whose id holds the input's digest, so it needs no disk. The
//! progress file covers a crash in mid-publish and a run that `--run` has named. The journal serves `--resume`.

use std::io;
use std::path::Path;

use jiff::Timestamp;

use super::context::Context;
use super::cut_off::CutOff;
use super::journal::{Index, Journal};
use super::plan::{Plan, Steps};
use super::progress_file::{InputProgress, ProgressFile};
use super::request::{Content, Request, Rerun};
use super::sealed::{COMPLETED, Sealed, Tally};
use super::sending::Sending;
use super::survey::Survey;
use super::{others, restart, resume, visitor};
use crate::cli::Failure;
use crate::cli::publish::{self, Producer, units};
use crate::cli::run::chain::Chain;
use crate::cli::signals::Signals;
use crate::config::{Config, Feeds, OutputConfig};
use crate::feed::{Durable, Marker};
use crate::input::{CHUNK_UNITS, Inputs};
use crate::unit::letter::Selection;

pub(in crate::cli::run) async fn publish(
    (inputs, request): (Inputs, Request),
    config: &Config,
    feeds: &mut Feeds,
    signals: &Signals,
) -> Result<Sealed, Failure> {
    let chain = Chain::for_input(config, request.feed.as_deref())?;
    let feed = chain.feed();
    let (context, journal) = (
        Context::new(config, chain, feeds, signals),
        Journal::of(config, feed),
    );
    let content = (signals.unless_stopped(Content::read(inputs, &request, &journal))).await??;
    let needed = request.run.is_some() || content.units > CHUNK_UNITS as u64;
    let saved =
        (signals.unless_stopped(ProgressFile::open(&config.state_dir, feed, needed))).await?;
    let publishing = Publishing {
        producer: context.producer(feed)?,
        tally: Tally {
            units: content.units,
            ..Tally::default()
        },
        index: Index::new(config),
        has_journal: saved.is_locked() || request.rerun == Rerun::Resume,
        context,
        request,
        content,
        saved,
        journal,
    };
    publishing.run().await
}

struct Publishing<'a> {
    context: Context<'a>,
    request: Request,
    content: Content,
    producer: Producer,
    saved: ProgressFile,
    journal: Journal,
    index: Index,
    /// Only `--resume` cannot do without.
    has_journal: bool,
    tally: Tally,
}

impl Publishing<'_> {
    async fn run(mut self) -> Result<Sealed, Failure> {
        let earlier = self.earlier().await?;
        let is_restarting = earlier.as_ref().is_some_and(|it| it.is_restarting);
        let mut stages = Vec::new();
        let marker = match self.request.rerun {
            Rerun::Restart { drops_letters } => self.restart(earlier, drops_letters).await?,
            _ if is_restarting => self.restart(earlier, false).await?,
            Rerun::Resume => self.resume(earlier, &mut stages).await?,
            Rerun::Plain => self.plain(earlier).await?,
        };
        self.saved.unlock();
        let mut redriven = Vec::new();
        for (stage, steps) in self.context.chain.stages().iter().zip(stages) {
            redriven.extend(resume::redrive(&self.context, stage, steps).await?);
        }
        Ok(Sealed {
            tally: self.tally,
            letters_from: self.index.letters_from,
            redriven,
            producer: self.producer,
            saved: self.saved,
            journal: self.journal,
            marker,
            is_named: self.request.run.is_some(),
        })
    }

    /// This config's journal, if it has one.
    async fn earlier(&mut self) -> Result<Option<Index>, Failure> {
        let mut index = match self.journal.read() {
            Ok(Some(index)) => index,
            Err(failure) if self.request.rerun == Rerun::Resume => return Err(failure),
            Ok(None) | Err(_) => return Ok(None),
        };
        let config = self.context.config;
        if index.is_foreign_to(config) {
            others::refuse_foreign(&self.context, &index, true).await?;
            return Ok(None);
        }
        others::drop_stale_offsets(&self.context, &mut index).await?;
        index.config = Index::new(config).config;
        self.index = index.clone();
        Ok(Some(index))
    }

    async fn restart(
        &mut self,
        earlier: Option<Index>,
        drops_letters: bool,
    ) -> Result<Marker, Failure> {
        self.index = restart::restart(&self.context, &self.journal, earlier, drops_letters).await?;
        self.send(self.new_run(), None).await
    }

    async fn resume(
        &mut self,
        earlier: Option<Index>,
        stages: &mut Vec<Steps>,
    ) -> Result<Marker, Failure> {
        resume::check(&self.context, earlier.as_ref()).await?;
        let (context, feed) = (&self.context, self.context.chain.feed());
        if earlier
            .as_ref()
            .is_some_and(|it| it.id_from != self.request.id_from)
        {
            tracing::warn!(
                event = "input_doubtful",
                feed,
                "`--id-from` is not as it was in the last run, so a unit that was edited since runs again"
            );
        }
        let mut records = self.journal.records(&self.index)?;
        let survey =
            Survey::take(context, &self.index, &mut records, &Selection::default()).await?;
        let (input, readers) = (&self.content.prints, context.chain.readers().len());
        let plan = Plan::new(input, records, &self.index.parts, survey, readers);
        (self.tally.done, self.tally.is_resumed) = (plan.succeeded, earlier.is_some());
        let (succeeded, left) = (plan.succeeded, self.tally.units - plan.succeeded);
        if earlier.is_some() {
            tracing::info!(
                event = "input_resumed",
                feed,
                succeeded,
                left,
                "{succeeded} of {} have succeeded before, which leaves {left}",
                units(self.tally.units)
            );
            let kept = self.journal.write_part(plan.records.into_iter());
            let mut kept = kept.map_err(|error| self.journal.unwritable(&error))?;
            kept.is_confirmed = true;
            self.index.parts = vec![kept];
            self.journal.commit(&self.index)?;
        }
        // With its failures taken out, the old run would Complete on its marker.
        self.producer.begin().await?;
        for (stage, steps) in self.context.chain.stages().iter().zip(&plan.stages) {
            resume::take_out(&self.context, stage, steps).await?;
            // A log cannot count the gaps that the letters taken out have left among older ones.
            if let Some(dead) = &stage.dead_letters
                && steps.letters_kept.is_empty()
                && let Some(from) = self.index.letters_from.get_mut(dead)
            {
                let redrive = Durable::new(Durable::REDRIVE);
                *from = self.context.end_of(dead, &redrive).await?.unwrap_or(*from);
            }
        }
        *stages = plan.stages;
        self.send(self.new_run(), Some(&plan.publishes)).await
    }

    async fn plain(&mut self, earlier: Option<Index>) -> Result<Marker, Failure> {
        let (first, named) = (self.context.chain.first(), self.request.run.as_deref());
        let (feed, digest) = (&*first.feed, self.content.checked.digest());
        let noted = self.saved.read()?;
        let noted = noted.filter(|it| it.digest == digest && named.is_none_or(|run| run == it.run));
        let is_this_run = |marker: &Marker| match named {
            Some(_) => noted.as_ref().is_some_and(|it| it.run == marker.run),
            None => marker.run.starts_with(&self.prefix()) && !marker.run.ends_with(COMPLETED),
        };
        let is_recent = |marker: &Marker| {
            let limit = first.settings.end.sealed_within;
            let age = marker.sealed.map(|at| at.duration_until(Timestamp::now()));
            limit.is_none_or(|limit| age.is_some_and(|age| age.unsigned_abs() <= limit))
        };
        let marker = self.producer.call(async |feed| feed.marker().await).await?;
        let job = self.context.with_feeds(|feeds| feeds.job(first))?;
        let left = async || self.producer.call(async |_| job.depth().await).await;
        if let Some(marker) = marker.clone().filter(|it| is_this_run(it) && is_recent(it)) {
            let (run, left) = (&*marker.run, left().await?.total());
            tracing::info!(
                event = "input_resumed",
                feed,
                run,
                "this input is already published, so its run goes on"
            );
            if left == 0 {
                tracing::warn!(
                    event = "input_rerun",
                    feed,
                    "an earlier run has taken all of this input, so none is published again; \
                     `--resume` does what failed, and `--restart` does all"
                );
            }
            self.tally.done = self.tally.units.saturating_sub(left);
            self.tally.is_resumed = true;
            if earlier.is_some() && self.index.doubt.is_none() {
                self.index.doubt = resume::untraceable(&self.context)?;
                (self.index.doubt.is_some().then(|| self.save())).transpose()?;
            }
            return Ok(marker);
        }
        let mut noted = noted.filter(|_| marker.is_none());
        let last = self
            .index
            .parts
            .last()
            .and_then(|part| part.whole.as_deref());
        let mut missing = None;
        if let Some(progress) = noted.as_mut().filter(|it| it.run == self.index.run)
            && last == Some(digest)
            && let Some(cut_off) = CutOff::find(&self.journal, &self.index)
        {
            if self.context.is_spread()? {
                missing = Some(cut_off.missing(&self.context, progress.confirmed).await?);
            } else {
                let stored = cut_off.stored_in_order(&self.context).await?;
                progress.confirmed = progress.confirmed.max(stored);
            }
        }
        let stored = match &missing {
            Some(missing) => missing.iter().filter(|is_missing| !**is_missing).count() as u64,
            None => noted.as_ref().map_or(0, |progress| progress.confirmed),
        };
        // Units may be skipped only if they can still be there: the feed may have been purged.
        if let Some(progress) = noted.filter(|_| stored > 0)
            && left().await?.total() >= stored
        {
            let (run, done) = (&*progress.run, units(stored));
            tracing::info!(
                event = "input_resumed",
                feed,
                run,
                "going on after the {done} already published"
            );
            self.tally.is_resumed = true;
            return self.send(progress, missing.as_deref()).await;
        }
        earlier.inspect(|index| self.warn_of_repeats(index));
        self.send(self.new_run(), None).await
    }

    fn warn_of_repeats(&self, earlier: &Index) {
        let mut outputs = self.context.chain.stages().iter().map(|it| &it.output);
        let digest = Some(self.content.checked.digest());
        let what = if earlier.open_since.is_some() {
            "an earlier run has not Completed, and all of this input is published behind what it left"
        } else if outputs.any(|it| {
            it.as_ref()
                .and_then(OutputConfig::file)
                .is_some_and(Path::is_file)
        }) && earlier.parts.iter().any(|it| it.whole.as_deref() == digest)
        {
            "this input has been run before, and its results are added to the output file again"
        } else {
            return;
        };
        tracing::warn!(
            event = "input_rerun",
            feed = self.context.chain.feed(),
            "{what}; `--resume` does only what has not succeeded, and `--restart` starts afresh"
        );
    }

    fn prefix(&self) -> String {
        format!("input-{}-", self.content.checked.digest())
    }

    fn new_run(&self) -> InputProgress {
        let made = || self.prefix() + &publish::marker(None).run;
        let run = self.request.run.clone().unwrap_or_else(made);
        InputProgress::new(self.content.checked.digest(), run)
    }

    /// Publishes the picked units or all, but for those that `progress` counts, and seals the feed.
    async fn send(
        &mut self,
        mut progress: InputProgress,
        picked: Option<&[bool]>,
    ) -> Result<Marker, Failure> {
        let first = self.context.chain.first();
        let (feed, durable) = (&*first.feed, &first.settings.durable);
        self.note_progress(&progress);
        self.producer.begin().await?;
        for reader in self.context.chain.readers() {
            let durable = &reader.settings.durable;
            (self
                .producer
                .call(async |feed| visitor::create_durable(feed, durable).await))
            .await?;
        }
        // Offsets only make the journal more exact, so a login that may not read them can still publish.
        let start = (self.context.ends_of(feed, durable).await).unwrap_or_default();
        self.note_run(&progress, picked, start)?;
        let before = progress.confirmed;
        let sending = Sending {
            context: &self.context,
            request: &self.request,
            checked: &self.content.checked,
            picked,
        };
        let sent = (sending.send(&mut self.producer, &mut progress, &mut self.saved)).await;
        let confirmed = self.producer.confirmed();
        sent.map_err(|failure| publish::with_count(failure, before + confirmed, true))?;
        publish::log_published(feed, confirmed);

        let end = self.context.end_of(feed, durable).await.ok().flatten();
        let is_spread = self.context.is_spread()?;
        if let Some(part) = self.index.parts.last_mut().filter(|it| !it.is_confirmed) {
            let oldest = end.and_then(|end| end.checked_sub(part.units));
            // A log that did not exist begins at zero or one.
            let is_unmixed = (part.start).map_or(oldest <= Some(1), |start| oldest == Some(start));
            part.first = oldest.filter(|_| is_unmixed && !is_spread);
            part.is_confirmed = true;
        }
        self.index.end = end;
        self.save()?;
        self.journal.tidy(&self.index);

        let mut marker = Marker::new(&*progress.run);
        marker.started = Some(progress.started);
        self.producer.seal(&marker).await?;
        progress.confirmed = 0;
        self.note_progress(&progress);
        Ok(marker)
    }

    /// Enters the units as owed, so that a crash leaves none in the feed that the journal does not know.
    fn note_run(
        &mut self,
        progress: &InputProgress,
        picked: Option<&[bool]>,
        start: Vec<u64>,
    ) -> Result<(), Failure> {
        // A publish that goes on has its part already, and a second would look like a run that succeeded.
        let last = self.index.parts.last().and_then(|part| part.whole.as_ref());
        let has_begun =
            progress.confirmed > 0 || (picked.is_some() && self.request.rerun == Rerun::Plain);
        if has_begun && self.index.run == progress.run && last == Some(&progress.digest) {
            return Ok(());
        }
        let part = self.content.part(&self.journal, picked);
        match part.map(|part| part.starting_at(start)) {
            Ok(part) if picked.is_some() => self.index.parts.push(part),
            Ok(mut part) => {
                part.whole = Some(progress.digest.clone());
                self.index.add_whole(part);
            }
            Err(error) => self.give_up(&error)?,
        }
        let index = &mut self.index;
        index.run.clone_from(&progress.run);
        index.id_from.clone_from(&self.request.id_from);
        index.open_since.get_or_insert(progress.started);
        index.doubt = index.doubt.take().or(resume::untraceable(&self.context)?);
        match self.has_journal && self.journal.begin(&self.index).unwrap_or(false) {
            true => Ok(()),
            false => self.save(),
        }
    }

    /// With the journal to go by, a rerun needs this only for its name.
    fn note_progress(&mut self, progress: &InputProgress) {
        match self.request.rerun == Rerun::Plain || self.request.run.is_some() {
            true => self.saved.write(progress),
            false => self.saved.clear(),
        }
    }

    fn save(&mut self) -> Result<(), Failure> {
        match self.has_journal.then(|| self.journal.write(&self.index)) {
            Some(Err(error)) => self.give_up(&error),
            _ => Ok(()),
        }
    }

    fn give_up(&mut self, error: &io::Error) -> Result<(), Failure> {
        let failure = self.journal.unwritable(error);
        if self.request.rerun == Rerun::Resume {
            return Err(failure);
        }
        if std::mem::take(&mut self.has_journal) {
            self.journal.remove();
            let message = failure.message;
            tracing::warn!(
                event = "input_journal_off",
                "{message}, so `--resume` will not work"
            );
        }
        Ok(())
    }
}
