//! Decides what a resumed run publishes, leaves where it is, and takes out. It does no I/O.
//!
//! A unit that is waiting stays at its offset, since an output file knows it by that. A dead unit is
//! published again, unless that would repeat work that succeeded: then its letter is redriven.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::{HashMap, HashMapExt};

use super::print::Print;
use super::records::{Part, Record};
use super::sift::Tag;
use super::survey::{Sighting, Survey, Unfinished};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Succeeded,
    /// What is left of it will run without being published again.
    Underway,
    /// It has failed, has left the input, or was never published. What is left of it is taken out.
    Owed,
    /// It succeeded, and then a run without `--resume` published it again.
    Outdated,
}

/// What to do for one stage of the chain.
#[derive(Default)]
pub(super) struct Steps {
    pub waiting_out: Vec<Tag>,
    pub empties_store: bool,
    /// Parked units that have left the input, and cannot be taken out by themselves.
    pub parked_stay: u64,
    pub letters_out: Vec<Tag>,
    /// The ids of the letters that stay, to be redriven.
    pub letters_kept: Vec<Option<String>>,
    pub has_old_letters: bool,
}

pub(super) struct Plan {
    /// For each unit of the input.
    pub publishes: Vec<bool>,
    /// How many units of the input have succeeded.
    pub succeeded: u64,
    /// What the journal keeps of its records.
    pub records: Vec<Record>,
    pub stages: Vec<Steps>,
}

impl Plan {
    pub fn new(
        input: &[Print],
        mut records: Vec<Record>,
        parts: &[Part],
        survey: Survey,
        readers: usize,
    ) -> Self {
        let mut states = judge(&records, &survey, readers);
        mark_outdated(&records, parts, &mut states);
        let pairs = pair_up(input, &records, &states);

        let mut is_wanted = vec![false; records.len()];
        for (print, at) in input.iter().zip(&pairs) {
            let Some(at) = *at else { continue };
            is_wanted[at] = true;
            if print.id != Print::default().id {
                records[at].print.id = print.id;
            }
        }
        for (state, is_wanted) in states.iter_mut().zip(is_wanted) {
            if *state == State::Underway && !is_wanted {
                *state = State::Owed;
            }
        }
        let mut stages: Vec<_> = (survey.stages.iter())
            .map(|found| plan_store(found, &mut states, readers))
            .collect();
        let mut is_sighted = vec![false; records.len()];
        for (found, steps) in survey.stages.into_iter().zip(&mut stages) {
            records_of(sightings(&found)).for_each(|at| is_sighted[at] = true);
            plan_feeds(found, &states, steps);
        }

        let state_of = |at: &Option<usize>| at.map_or(State::Owed, |at| states[at]);
        let count = pairs.iter().filter(|at| state_of(at) == State::Succeeded);
        let mut each = states.iter().zip(is_sighted);
        // An owed record stays for as long as something of it may have to be recognised.
        records.retain_mut(|record| {
            each.next().is_some_and(|(state, is_sighted)| {
                record.is_owed = *state == State::Owed;
                is_sighted || matches!(state, State::Succeeded | State::Underway)
            })
        });
        Self {
            publishes: pairs.iter().map(|at| state_of(at) == State::Owed).collect(),
            succeeded: count.count() as u64,
            records,
            stages,
        }
    }
}

fn sightings(found: &Unfinished) -> impl Iterator<Item = &Sighting> {
    let letters = found.letters.iter().map(|letter| &letter.sighting);
    found.waiting.iter().chain(&found.parked).chain(letters)
}

fn records_of<'a>(all: impl Iterator<Item = &'a Sighting>) -> impl Iterator<Item = usize> {
    all.filter_map(|sighting| sighting.record)
}

/// For each record, whether this stage is sure to be given its unit again.
fn surely_waiting(found: &Unfinished, records: usize) -> Vec<bool> {
    let mut is_waiting = vec![false; records];
    records_of(found.waiting.iter()).for_each(|at| is_waiting[at] = found.is_exact);
    is_waiting
}

fn judge(records: &[Record], survey: &Survey, readers: usize) -> Vec<State> {
    let mut states = vec![State::Succeeded; records.len()];
    records_of(survey.stages.iter().flat_map(sightings))
        .for_each(|at| states[at] = State::Underway);
    let mut has_failed: Vec<_> = records.iter().map(|record| record.is_owed).collect();
    if readers == 1 {
        let letters = survey.stages[0].letters.iter().map(|it| &it.sighting);
        records_of(letters.filter(|it| !it.is_part)).for_each(|at| has_failed[at] = true);
    }
    for found in &survey.stages[..readers] {
        for (at, is_waiting) in surely_waiting(found, records.len()).into_iter().enumerate() {
            if has_failed[at] && !is_waiting {
                states[at] = State::Owed;
            }
        }
    }
    (survey.confused.iter()).for_each(|at| states[*at] = State::Owed);
    states
}

/// A failure in tonight's run is not made good by a success in last night's.
fn mark_outdated(records: &[Record], parts: &[Part], states: &mut [State]) {
    let is_rerun =
        |part: usize| part > 0 && parts[part].whole.is_some() && parts[part].is_confirmed;
    let reruns = records.iter().filter(|record| is_rerun(record.part));
    let latest: HashMap<_, _> = reruns.map(|it| (it.print.content(), it.part)).collect();
    for (record, state) in records.iter().zip(states) {
        if *state == State::Succeeded && latest.get(&record.print.content()) > Some(&record.part) {
            *state = State::Outdated;
        }
    }
}

/// Gives each unit of the input a record of its own, so that the third twin needs a third record.
fn pair_up(input: &[Print], records: &[Record], states: &[State]) -> Vec<Option<usize>> {
    let all = |state| (0..records.len()).filter(move |at| states[*at] == state);
    let mut pairs = vec![None; input.len()];
    let live = all(State::Succeeded).chain(all(State::Underway));
    pair_by(Print::content, live.collect(), input, records, &mut pairs);
    if input.first().is_some_and(|it| it.id != Print::default().id) {
        let mut is_taken = vec![false; records.len()];
        pairs.iter().flatten().for_each(|at| is_taken[*at] = true);
        let free = all(State::Succeeded).filter(|at| !is_taken[*at]);
        pair_by(|print| print.id, free.collect(), input, records, &mut pairs);
    }
    pairs
}

/// Of the candidates that have one key, the earlier are taken first.
fn pair_by<K: Hash + Eq>(
    key: fn(&Print) -> K,
    candidates: Vec<usize>,
    input: &[Print],
    records: &[Record],
    pairs: &mut [Option<usize>],
) {
    // Each key's candidates are a list: the map has the first, and `next` the one after each.
    let mut first = HashMap::with_capacity(candidates.len());
    let mut next = vec![None; records.len()];
    for at in candidates.into_iter().rev() {
        next[at] = first.insert(key(&records[at].print), at);
    }
    for (print, pair) in input.iter().zip(pairs).filter(|(_, pair)| pair.is_none()) {
        if let Entry::Occupied(mut list) = first.entry(key(print)) {
            *pair = Some(match next[*list.get()] {
                Some(second) => list.insert(second),
                None => list.remove(),
            });
        }
    }
}

/// A store can only be emptied, so one unit that must go takes the others along, to be published again.
fn plan_store(found: &Unfinished, states: &mut [State], readers: usize) -> Steps {
    let parked = || records_of(found.parked.iter());
    let owed = parked().filter(|at| states[*at] == State::Owed).count() as u64;
    let may_go = |it: &Sighting| {
        (it.record).is_some_and(|at| states[at] == State::Owed || (readers == 1 && !it.is_part))
    };
    let empties_store = owed > 0 && found.parked.iter().all(may_go);
    if empties_store {
        parked().for_each(|at| states[at] = State::Owed);
    }
    Steps {
        empties_store,
        parked_stay: if empties_store { 0 } else { owed },
        has_old_letters: found.has_old_letters,
        ..Steps::default()
    }
}

fn plan_feeds(found: Unfinished, states: &[State], steps: &mut Steps) {
    let is_owed = |it: &Sighting| it.record.is_some_and(|at| states[at] == State::Owed);
    let out = found.waiting.iter().filter(|it| is_owed(it));
    steps.waiting_out = out.map(|it| it.tag).collect();
    // A crash between writing a letter and settling its unit leaves both, and the unit will run again.
    let is_waiting = surely_waiting(&found, states.len());
    for letter in found.letters {
        if is_owed(&letter.sighting) || letter.sighting.record.is_some_and(|at| is_waiting[at]) {
            steps.letters_out.push(letter.sighting.tag);
        } else {
            steps.letters_kept.push(letter.id);
        }
    }
}
