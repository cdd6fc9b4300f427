//! Looks for the journal's units among those that are waiting, parked or dead.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use super::journal::Index;
use super::records::Record;
use super::sift::Tag;
use super::tracer::{Clue, Numbering, Tracer, source_of};
use crate::cli::Failure;
use crate::cli::partitions::Section;
use crate::cli::seek::history::probe;
use crate::config::PipelineConfig;
use crate::feed::{Durable, Start};
use crate::store::{ParkedUnit, ScopedStore};
use crate::unit::Unit;
use crate::unit::letter::{self, Selection};

/// A unit that has not succeeded.
pub(super) struct Sighting {
    pub tag: Tag,
    /// `None` if it is not of this input, or cannot be traced to it.
    pub record: Option<usize>,
    /// The place of its source in the input's log, if it says.
    source: Option<u64>,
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
        if context.is_spread()? {
            trace_by_sources(context, &mut tracer, &mut stages).await?;
        }
        let confused = tracer.into_confused();
        Ok(Self { stages, confused })
    }
}

/// The journal has no offsets for partitions, and steps may have changed a unit beyond
/// recognition. But the log may still have its source, as it was published.
async fn trace_by_sources(
    context: &Context<'_>,
    tracer: &mut Tracer<'_>,
    stages: &mut [Unfinished],
) -> Result<(), Failure> {
    let mut untraced: Vec<&mut Sighting> = Vec::new();
    for found in stages {
        let letters = found.letters.iter_mut().map(|it| &mut it.sighting);
        untraced.extend(
            letters
                .chain(&mut found.parked)
                .filter(|it| it.record.is_none()),
        );
    }
    let wanted: BTreeSet<u64> = untraced.iter().filter_map(|it| it.source).collect();
    let feed = context.feed(context.chain.feed())?;
    let (numbering, mut records) = (Numbering::of(&*feed), BTreeMap::new());
    for section in Section::all(&feed)? {
        let offsets = numbering.offsets(&wanted, section.partition());
        let (Some(&first), Some(&last)) = (offsets.first(), offsets.last()) else {
            continue;
        };
        let mut visit = |mut unit: Unit| {
            unit.partition = section.partition();
            if let Some(place) = numbering.of_unit(&unit).filter(|it| wanted.contains(it)) {
                let (offset, body) = (Some(place), Some(&*unit.body));
                records.extend(tracer.trace(&Clue { offset, body }).map(|at| (place, at)));
            }
            unit.offset < Some(last)
        };
        let from = probe(Start::Offset(first));
        let peek = section.entries().peek(Some(&from), &mut visit);
        context.signals.unless_stopped(peek).await??;
    }
    for sighting in untraced {
        sighting.record = sighting.source.and_then(|it| records.get(&it).copied());
    }
    Ok(())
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
    let numbering = Numbering::of(&*context.feed(&stage.feed)?);
    let mut visit = |unit: Unit| {
        let (offset, body) = (numbering.of_unit(&unit), Some(&*unit.body));
        found.waiting.push(Sighting {
            tag: Tag::of(&unit),
            record: tracer.trace(&Clue { offset, body }),
            source: offset,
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
    let numbering = Numbering::of(&*context.feed(&stage.feed)?);
    let mut visit = |ParkedUnit { unit, .. }| {
        let id = unit
            .id
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        let (source, is_part) = source_of(&id);
        let clue = Clue {
            offset: (numbering.of_unit(&unit)).or_else(|| numbering.of_source(source?)),
            body: stage.steps.is_empty().then_some(&*unit.body),
        };
        found.parked.push(Sighting {
            tag: Tag::of(&unit),
            record: tracer.trace(&clue),
            source: clue.offset,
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
    let numbering = Numbering::of(&*context.feed(feed)?);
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
            offset: offset.and_then(|source| numbering.of_source(source)),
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
                source: clue.offset,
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
