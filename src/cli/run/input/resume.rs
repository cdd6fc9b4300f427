//! `--resume`: makes sure that the journal can be trusted, and carries a plan out.

use super::context::Context;
use super::journal::{Index, cannot_resume};
use super::plan::Steps;
use super::sift::{self, Sifted, Tag};
use crate::cli::Failure;
use crate::cli::print::count;
use crate::cli::redrive::with_spinner;
use crate::config::{Handlers, PipelineConfig, build_pipeline};
use crate::feed::{Durable, Marker, Shortfall, Subscribe};
use crate::pipeline::{Outcome, Redrive, Report};
use crate::store::{Removal, ScopedStore};

/// Why a unit that fails in this chain may leave no trace.
pub(super) fn untraceable(context: &Context<'_>) -> Result<Option<String>, Failure> {
    for stage in context.chain.stages() {
        let name = &stage.name;
        let Some(dead) = &stage.dead_letters else {
            return Ok(Some(format!(
                "the pipeline `{name}` discards its dead letters"
            )));
        };
        let is_read = context.config.pipelines.iter().any(|it| it.feed == *dead);
        if is_read && !context.feed(dead)?.terms().log {
            return Ok(Some(format!(
                "another pipeline takes the dead letters of `{name}` out of their queue"
            )));
        }
    }
    Ok(None)
}

/// Why units of an unfinished run may have left their feeds without succeeding.
pub(super) async fn loss(context: &Context<'_>, index: &Index) -> Result<Option<String>, Failure> {
    let Some(since) = index.open_since else {
        return Ok(None);
    };
    let (feed, first) = (
        context.chain.feed(),
        &context.chain.first().settings.durable,
    );
    if index.end.is_some() && context.end_of(feed, first).await? < index.end {
        return Ok(Some(format!("the log `{feed}` has been made anew since")));
    }
    let mut marker = Marker::new(&*index.run);
    marker.started = Some(since);
    let redrive = Durable::new(Durable::REDRIVE);
    for stage in context.chain.stages() {
        let dead = stage.dead_letters.iter().map(|dead| (dead, &redrive));
        for (name, durable) in dead.chain([(&stage.feed, &stage.settings.durable)]) {
            let producer = context.producer(name)?;
            let audit = producer.call(async |feed| feed.audit(durable, Some(&marker)).await);
            if let Some(Shortfall::Dropped(why) | Shortfall::SetAside(why)) = audit.await? {
                return Ok(Some(format!("in the feed `{name}`, {why}")));
            }
        }
    }
    Ok(None)
}

pub(super) async fn check(context: &Context<'_>, index: Option<&Index>) -> Result<(), Failure> {
    if let Some(why) = untraceable(context)? {
        return Err(cannot_resume(format!(
            "{why}; give it a dead-letter feed of its own, and start with `--restart`"
        )));
    }
    let why = match index {
        Some(index) if index.doubt.is_some() => index.doubt.clone(),
        Some(index) => loss(context, index).await?,
        None => {
            let producer = context.producer(context.chain.feed())?;
            let marker = producer.call(async |feed| feed.marker().await).await?;
            marker.filter(|it| it.run.starts_with("input-")).map(|_| {
                let folder = context.config.state_dir.display();
                format!("the feed has had an earlier `--input`, of which {folder} has no journal")
            })
        }
    };
    why.map_or(Ok(()), |why| {
        Err(cannot_resume(format!("{why}; `--restart` does all again")))
    })
}

/// Takes out what has left the input or is published again. The journal already has it as owed.
pub(super) async fn take_out(
    context: &Context<'_>,
    stage: &PipelineConfig,
    steps: &Steps,
) -> Result<(), Failure> {
    let (pipeline, request) = (&*stage.name, stage.settings.subscription());
    let waiting = sift(context, &stage.feed, &request, &steps.waiting_out).await?;
    let (mut removed, mut stay) = (waiting.removed, steps.parked_stay);
    if !waiting.is_whole {
        stay += steps.waiting_out.len() as u64 - removed;
    }
    if let (true, Some(ScopedStore { store, scope })) = (steps.empties_store, context.store(stage)?)
    {
        removed += store.remove(&scope, Removal::All).await?;
    }
    if stay > 0 {
        tracing::warn!(
            event = "input_not_withdrawn",
            pipeline,
            units = stay,
            "cannot take out {} that the input no longer has, so each will still run",
            count(stay, "earlier unit")
        );
    }
    let mut letters = 0;
    if let Some(dead) = &stage.dead_letters {
        let request = stage.settings.clone().for_redrive().subscription();
        let sifted = sift(context, dead, &request, &steps.letters_out).await?;
        if !sifted.is_whole {
            return Err(Failure::failed(format!(
                "feed `{dead}`: cannot reach the dead letters that this run replaces; \
                 stop any redrive, or `feedmill purge {dead}`, and run this again"
            )));
        }
        letters = sifted.removed;
    }
    if removed + letters > 0 {
        tracing::info!(
            event = "input_withdrawn",
            pipeline,
            units = removed,
            letters,
            "took out {} and {}, which are published again or no longer in the input",
            count(removed, "waiting unit"),
            count(letters, "dead letter")
        );
    }
    Ok(())
}

async fn sift(
    context: &Context<'_>,
    feed: &str,
    request: &Subscribe,
    tags: &[Tag],
) -> Result<Sifted, Failure> {
    if tags.is_empty() {
        return Ok(Sifted {
            removed: 0,
            is_whole: true,
        });
    }
    let feed = context.feed(feed)?;
    let sift = sift::take_out(&*feed, request, tags);
    Ok(context.signals.unless_stopped(sift).await??)
}

/// Tries the letters that stay, once each. One that fails again stays dead, and the job finds it.
pub(super) async fn redrive(
    context: &Context<'_>,
    stage: &PipelineConfig,
    steps: Steps,
) -> Result<Option<Report>, Failure> {
    let mut redrive = Redrive::default();
    let mut has_any = !steps.letters_kept.is_empty();
    if steps.has_old_letters {
        redrive.selection.ids = steps.letters_kept.into_iter().flatten().collect();
        has_any = !redrive.selection.ids.is_empty();
    }
    let (true, Some(dead)) = (has_any, &stage.dead_letters) else {
        return Ok(None);
    };
    let mut own = stage.clone();
    own.never_seal();
    (own.settings.end.limit, own.settings.end.max_dead) = (None, None);
    let pipeline = context
        .with_feeds(|feeds| build_pipeline(context.config, &own, feeds, &Handlers::new()))?;
    let mut pipeline = pipeline.redriving(context.feed(dead)?, redrive);
    pipeline.abort = context.signals.abort.clone();
    let (monitor, stop) = (pipeline.monitor.clone(), &context.signals.stop);
    let report = with_spinner(&own.name, &monitor, stop, pipeline.run(stop.clone())).await;
    match &report.error {
        Some(error) if report.outcome == Outcome::Failed => Err(Failure::failed(error)),
        _ => Ok(Some(report)),
    }
}
