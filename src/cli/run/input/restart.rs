//! `--restart`: clears away what earlier runs have left in a chain.

use jiff::Timestamp;

use super::context::Context;
use super::journal::{Index, Journal};
use super::sift::Sieve;
use crate::cli::Failure;
use crate::cli::publish::units;
use crate::config::PipelineConfig;
use crate::feed::{Durable, Start};
use crate::store::{Removal, ScopedStore};

/// Returns the index of the new run, which is not yet written.
pub(super) async fn restart(
    context: &Context<'_>,
    journal: &Journal,
    earlier: Option<Index>,
    drops_letters: bool,
) -> Result<Index, Failure> {
    // After a crash from here on, what is missing from the feed must not be taken for done.
    if let Some(mut marked) = earlier.clone().filter(|it| !it.is_restarting) {
        marked.is_restarting = true;
        journal.commit(&marked)?;
    }
    let stages = context.chain.stages();
    for (number, output) in stages
        .iter()
        .filter_map(|it| it.output.as_ref())
        .enumerate()
    {
        if let Err(refusal) = output.replace() {
            if let (0, Some(untouched)) = (number, &earlier) {
                let _ = journal.write(untouched);
            }
            return Err(Failure::usage(refusal));
        }
    }
    let mut index = Index::new(context.config);
    for stage in stages {
        let (pipeline, skipped) = (&*stage.name, skip(context, stage).await?);
        tracing::info!(
            event = "input_restarted",
            pipeline,
            skipped,
            "starting afresh; skipped {} that an earlier run left",
            units(skipped)
        );
        let (Some(dead), redrive) = (&stage.dead_letters, [Durable::new(Durable::REDRIVE)]) else {
            continue;
        };
        if context.depth(dead, &redrive[0]).await?.is_empty() {
            continue;
        }
        if drops_letters {
            context.feed(dead)?.purge(&redrive).await?;
        } else if let Some(end) = context.end_of(dead, &redrive[0]).await? {
            index.letters_from.insert(dead.clone(), end);
        }
    }
    index.restarted = Some(Timestamp::now());
    Ok(index)
}

/// Returns how many units. The feed goes first, since units move from there to the store.
async fn skip(context: &Context<'_>, stage: &PipelineConfig) -> Result<u64, Failure> {
    let (feed, durable) = (context.feed(&stage.feed)?, &stage.settings.durable);
    let mut skipped = context.depth(&stage.feed, durable).await?.total();
    if skipped > 0 && feed.terms().log {
        let producer = context.producer(&stage.feed)?;
        (producer.call(async |feed| feed.seek(durable, Start::Next).await)).await?;
    } else if skipped > 0 {
        // SQS's own purge may also remove what is published in the minute after it.
        let request = stage.settings.subscription();
        let sift = Sieve::All.sift(&*feed, &request);
        let sifted = context.signals.unless_stopped(sift).await??;
        if !sifted.is_whole {
            return Err(Failure::failed(format!(
                "feed `{}`: another worker holds units of an earlier run; stop it, and run this again",
                stage.feed
            )));
        }
        skipped = sifted.removed;
    }
    if let Some(ScopedStore { store, scope }) = context.store(stage)? {
        let counts = store.counts(&scope).await?;
        if counts.units > 0 || counts.has_tombstones {
            skipped += store.remove(&scope, Removal::All).await?;
        }
        store.clear_seen(&scope).await?;
    }
    Ok(skipped)
}
