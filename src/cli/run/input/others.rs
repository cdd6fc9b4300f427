//! What the journal means for commands that did not write it.

use super::context::Context;
use super::journal::{Index, Journal};
use super::progress_file::ProgressFile;
use super::resume;
use super::survey::Survey;
use crate::cli::Failure;
use crate::cli::run::chain::Chain;
use crate::cli::signals::Signals;
use crate::config::{Config, Feeds};
use crate::feed::Durable;
use crate::unit::letter::Selection;

/// Refuses a run that would handle what another config's `--input` put into a local feed.
pub(super) async fn refuse_foreign(
    context: &Context<'_>,
    index: &Index,
    publishes: bool,
) -> Result<(), Failure> {
    let (config, feed) = (context.config, context.chain.feed());
    if !context.is_local(feed) {
        return Ok(());
    }
    let is_open = index.open_since.is_some();
    let mut would_meet = is_open && publishes;
    for reader in context.chain.readers() {
        let depth = context.depth(feed, &reader.settings.durable).await?;
        would_meet |= !depth.is_empty() && (is_open || depth.position < index.end);
    }
    if !would_meet {
        return Ok(());
    }
    Err(Failure::usage(format!(
        "the local feed `{feed}` in {} holds the `--input` of {}, so {} would handle units that \
         are not its own; give each of the two a `state_dir` of its own",
        config.state_dir.display(),
        index.config,
        config.path.display()
    )))
}

/// For a run on the feeds that it has no input for. Returns the dead-letter
/// offsets of the restarted runs that it goes on with.
pub(in crate::cli::run) async fn join(
    config: &Config,
    own_input: Option<&str>,
    feeds: &mut Feeds,
    signals: &Signals,
) -> Result<Vec<(String, u64)>, Failure> {
    let mut letters_from = Vec::new();
    for feed in config.feeds.keys().filter(|it| Some(&***it) != own_input) {
        let (Ok(Some(mut index)), Some(chain)) =
            (Journal::of(config, feed).read(), Chain::from(config, feed))
        else {
            continue;
        };
        let is_job = chain.first().settings.is_job();
        let context = Context::new(config, chain, feeds, signals);
        if index.is_foreign_to(config) {
            refuse_foreign(&context, &index, false).await?;
        } else if is_job && index.open_since.is_some() {
            drop_stale_offsets(&context, &mut index).await?;
            letters_from.extend(index.letters_from);
        }
    }
    Ok(letters_from)
}

/// An offset from before a dead-letter log was made anew would hide new letters.
pub(super) async fn drop_stale_offsets(
    context: &Context<'_>,
    index: &mut Index,
) -> Result<(), Failure> {
    let redrive = Durable::new(Durable::REDRIVE);
    for (dead, from) in std::mem::take(&mut index.letters_from) {
        if context.config.feeds.contains_key(&dead)
            && context.end_of(&dead, &redrive).await? >= Some(from)
        {
            index.letters_from.insert(dead, from);
        }
    }
    Ok(())
}

/// Notes that units are about to leave a feed without succeeding, so that `--resume` does them again.
pub(in crate::cli) async fn before_discarding(
    config: &Config,
    feeds: &mut Feeds,
    feed: &str,
    selection: &Selection,
) -> Result<(), Failure> {
    let signals = Signals::default();
    for input in config.feeds.keys() {
        let journal = Journal::of(config, input);
        let (Ok(Some(_)), Some(chain)) = (journal.read(), Chain::from(config, input)) else {
            continue;
        };
        let mut stages = chain.stages().iter();
        if !stages.any(|it| it.feed == feed || it.dead_letters.as_deref() == Some(feed)) {
            continue;
        }
        let _lock = ProgressFile::open(&config.state_dir, input, false).await;
        let Ok(Some(mut index)) = journal.read() else {
            continue;
        };
        if index.is_foreign_to(config) || index.doubt.is_some() || index.open_since.is_none() {
            continue;
        }
        // These commands are the cure for a damaged feed, so one that cannot be read must not stop them.
        let context = Context::new(config, chain, feeds, &signals);
        index.doubt = match mark_owed(&context, &journal, &mut index, feed, selection).await {
            Ok(doubt) => doubt,
            Err(_) => Some(format!(
                "units that could not be read were discarded from `{feed}`"
            )),
        };
        journal.commit(&index)?;
        journal.tidy(&index);
    }
    Ok(())
}

/// Returns the doubt that is left, if some of the units cannot be traced.
async fn mark_owed(
    context: &Context<'_>,
    journal: &Journal,
    index: &mut Index,
    feed: &str,
    selection: &Selection,
) -> Result<Option<String>, Failure> {
    let mut doubt = resume::loss(context, index).await?;
    let mut records = journal.records(index)?;
    let survey = Survey::take(context, index, &mut records, selection).await?;
    let mut owed = survey.confused;
    // Only the first stage's units are sure to be traced, and only if they are whole or have offsets.
    let has_offsets = records.iter().all(|record| record.offset.is_some());
    for (stage, found) in context.chain.stages().iter().zip(&survey.stages) {
        let is_first = stage.feed == context.chain.feed();
        let (mut going, mut is_unsure) = (Vec::new(), false);
        if stage.feed == feed {
            going.extend(found.waiting.iter().chain(&found.parked));
            let job = context.with_feeds(|feeds| feeds.job(stage))?;
            is_unsure = job.depth().await?.total() > going.len() as u64;
        } else if stage.dead_letters.as_deref() == Some(feed) {
            let selected = found.letters.iter().filter(|it| it.is_selected);
            going.extend(selected.map(|it| &it.sighting));
        }
        let is_foreign = is_first && (has_offsets || stage.steps.is_empty());
        if is_unsure || going.iter().any(|it| it.record.is_none() && !is_foreign) {
            doubt = Some(format!(
                "units that cannot be traced to the input were discarded from `{feed}`"
            ));
        }
        owed.extend(going.iter().filter_map(|it| it.record));
    }
    if !owed.is_empty() {
        owed.into_iter().for_each(|at| records[at].is_owed = true);
        for (number, old) in index.parts.iter_mut().enumerate() {
            let own = records.iter().filter(|record| record.part == number);
            let mut part =
                (journal.write_part(own.copied())).map_err(|it| journal.unwritable(&it))?;
            (part.is_confirmed, part.is_completed) = (old.is_confirmed, old.is_completed);
            (part.whole, part.start) = (old.whole.take(), old.start);
            part.starts = std::mem::take(&mut old.starts);
            *old = part;
        }
    }
    Ok(doubt)
}
