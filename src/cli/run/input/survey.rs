//! Looks for the journal's units among those that are waiting, parked or dead.

use super::context::Context;
use super::journal::{Index, Journal};
use super::print;
use super::records::Record;
use super::sift::Tag;
use super::tracer::{Clue, Tracer, source_of};
use crate::cli::Failure;
use crate::config::PipelineConfig;
use crate::feed::Durable;
use crate::store::{ParkedUnit, ScopedStore};
use crate::unit::Unit;
use crate::unit::letter::{self, Selection};

/// A unit that has not succeeded.
pub(super) struct Sighting {
    pub tag: Tag,
    /// `None` if it is not of this input, or cannot be traced to it.
    pub record: Option<usize>,
    /// It is one of several that a transform or a handler made of its source.
    pub is_part: bool,
}

pub(super) struct Letter {
    pub sighting: Sighting,
    /// What `redrive --id` would take.
    pub id: Option<String>,
    pub is_selected: bool,
}

/// What one pipeline has not finished. In a later stage of a chain only the letters are looked for.
#[derive(Default)]
pub(super) struct Unfinished {
    pub waiting: Vec<Sighting>,
    /// Every unit that is `waiting` will be delivered. Some brokers show settled ones too.
    pub is_exact: bool,
    pub parked: Vec<Sighting>,
    pub letters: Vec<Letter>,
    /// There are also letters from before the last restart.
    pub has_old_letters: bool,
}

pub(super) struct Survey {
    /// In the order of the chain's stages.
    pub stages: Vec<Unfinished>,
    /// Records of which some have not succeeded, and it is not known which.
    pub confused: Vec<usize>,
}

impl Survey {
    /// Units move from a feed to a store to the dead letters, so looking in that order misses none.
    pub async fn take(
        context: &Context<'_>,
        index: &Index,
        records: &mut [Record],
        selection: &Selection,
    ) -> Result<Self, Failure> {
        let (mut tracer, mut stages) = (Tracer::new(records), Vec::new());
        for stage in context.chain.stages() {
            let mut found = Unfinished::default();
            if stage.feed == context.chain.feed() {
                waiting(context, stage, &mut tracer, &mut found).await?;
                parked(context, stage, &mut tracer, &mut found).await?;
            }
            letters(context, stage, (index, selection), &mut tracer, &mut found).await?;
            stages.push(found);
        }
        let confused = tracer.into_confused();
        Ok(Self { stages, confused })
    }
}

/// How many units of a publish that was cut off are in the log, in order from where it began.
/// That may be more than were confirmed, and an output file would take a second copy for another unit.
pub(super) async fn stored_so_far(
    context: &Context<'_>,
    journal: &Journal,
    index: &Index,
) -> Result<u64, Failure> {
    let (first, feed) = (context.chain.first(), context.chain.feed());
    // Only a local log does not exist until it is published to.
    let cut_off = index.parts.last().filter(|part| !part.is_confirmed);
    let start = cut_off.and_then(|part| part.start.or(context.is_local(feed).then_some(0)));
    let (Some(start), Ok(mut records)) = (start, journal.records(index)) else {
        return Ok(0);
    };
    records.retain(|record| record.part + 1 == index.parts.len());
    let mut stored = 0;
    let mut visit = |unit: Unit| {
        let is_next = |record: &Record| record.print.body == print::digest(&unit.body);
        if unit.offset == Some(start + stored as u64) && records.get(stored).is_some_and(is_next) {
            stored += 1;
        }
    };
    context
        .peek(feed, &first.settings.durable, &mut visit)
        .await?;
    Ok(stored as u64)
}

async fn waiting(
    context: &Context<'_>,
    stage: &PipelineConfig,
    tracer: &mut Tracer<'_>,
    found: &mut Unfinished,
) -> Result<(), Failure> {
    let durable = &stage.settings.durable;
    let depth = context.depth(&stage.feed, durable).await?;
    if depth.is_empty() {
        return Ok(());
    }
    let mut visit = |unit: Unit| {
        let (offset, body) = (unit.offset, Some(&*unit.body));
        found.waiting.push(Sighting {
            tag: Tag::of(&unit),
            record: tracer.trace(&Clue { offset, body }),
            is_part: false,
        });
    };
    context.peek(&stage.feed, durable, &mut visit).await?;
    found.is_exact = depth.in_flight == 0 && depth.total() == found.waiting.len() as u64;
    Ok(())
}

async fn parked(
    context: &Context<'_>,
    stage: &PipelineConfig,
    tracer: &mut Tracer<'_>,
    found: &mut Unfinished,
) -> Result<(), Failure> {
    let Some(ScopedStore { store, scope }) = context.store(stage)? else {
        return Ok(());
    };
    let mut visit = |ParkedUnit { unit, .. }| {
        let id = unit
            .id
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        let (source, is_part) = source_of(&id);
        let clue = Clue {
            offset: unit.offset.or(source.map(|(_, offset)| offset)),
            body: stage.steps.is_empty().then_some(&*unit.body),
        };
        found.parked.push(Sighting {
            tag: Tag::of(&unit),
            record: tracer.trace(&clue),
            is_part,
        });
        true
    };
    let visited = store.units(&scope, None, &mut visit);
    Ok(context.signals.unless_stopped(visited).await??)
}

async fn letters(
    context: &Context<'_>,
    stage: &PipelineConfig,
    (index, selection): (&Index, &Selection),
    tracer: &mut Tracer<'_>,
    found: &mut Unfinished,
) -> Result<(), Failure> {
    let (Some(dead), durable) = (&stage.dead_letters, Durable::new(Durable::REDRIVE)) else {
        return Ok(());
    };
    if context.depth(dead, &durable).await?.is_empty() {
        return Ok(());
    }
    let feed = context.chain.feed();
    let is_log = context.feed(feed)?.terms().log;
    let mut visit = |unit: Unit| {
        if is_old(&unit, index, dead) {
            found.has_old_letters = true;
            return;
        }
        let id = unit.headers.text(letter::ID);
        let (source, is_part) = source_of(id.unwrap_or_default());
        // A later stage's letter has an id from its own feed, unless the first was carried along.
        let is_ours =
            |log: &str| stage.feed == feed || log.split_once('@').is_some_and(|it| it.0 == feed);
        let offset = source.filter(|(log, _)| is_log && is_ours(log));
        let has_passed = unit.headers.text(letter::STAGE) == Some("handler");
        let mut clue = Clue {
            offset: offset.map(|(_, offset)| offset),
            body: (!is_part).then_some(&*unit.body),
        };
        let record = tracer.trace(&clue).or_else(|| {
            clue.body = None;
            has_passed.then(|| tracer.trace(&clue))?
        });
        found.letters.push(Letter {
            sighting: Sighting {
                tag: Tag::of(&unit),
                record,
                is_part,
            },
            id: (id.map(String::from)).or_else(|| unit.id.as_ref().map(ToString::to_string)),
            is_selected: selection.matches(&unit),
        });
    };
    context.peek(dead, &durable, &mut visit).await
}

fn is_old(letter: &Unit, index: &Index, dead: &str) -> bool {
    if let Some((offset, from)) = letter.offset.zip(index.letters_from.get(dead)) {
        return offset < *from;
    }
    let failed = (letter.headers.text(letter::FAILED_AT)).and_then(|time| time.parse().ok());
    (failed.zip(index.restarted))
        .is_some_and(|(failed, restarted): (jiff::Timestamp, _)| failed < restarted)
}
