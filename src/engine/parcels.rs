//! The results that wait for the output, each parcel under the first of the units that it belongs to.

use std::mem;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::identity::Origins;
use super::ledger::{Entry, Ledger, Slot, Stage};
use super::outcome::Made;
use crate::feed::{FeedError, Remedy};
use crate::output::{OutputTerms, Parcel};
use crate::unit::{Origin, Unit, UnitId};

struct Packed {
    parcel: Arc<Parcel>,
    /// The other units that share these results.
    others: Vec<Slot>,
    bytes: usize,
}

/// What became of the units of a write. Those that are not named will be written again.
#[derive(Default)]
pub(super) struct Written {
    /// These are stored, and may now be acknowledged.
    pub confirmed: Vec<Slot>,
    /// The destination will never take these.
    pub refused: Vec<(Slot, FeedError)>,
    /// These shared their results with units that are stored already.
    pub run_again: Vec<Slot>,
    /// Each of these batches shared a result that is refused. Its halves will show whose that is.
    pub split: Vec<Vec<Slot>>,
    pub results: u64,
}

/// The answer to a write, as it is read through parcel by parcel.
#[derive(Default)]
pub(super) struct Reading<'a> {
    pub errors: HashMap<usize, &'a FeedError>,
    pub run_again: HashSet<usize>,
    /// How many results and origins have been read.
    pub place: (usize, usize),
    /// Under order, the keys that have a result to write again. Their later ones go again behind it.
    pub failed_keys: HashSet<u64>,
    pub written: Written,
}

pub(super) struct Parcels {
    pipeline: Arc<str>,
    terms: OutputTerms,
    origins: Origins,
    packed: HashMap<Slot, Packed>,
    bytes: usize,
}

impl Parcels {
    pub fn new(pipeline: Arc<str>, terms: OutputTerms, origins: Origins) -> Self {
        Self {
            pipeline,
            terms,
            origins,
            packed: HashMap::default(),
            bytes: 0,
        }
    }

    /// Returns the units that have got a parcel, and those that have no result at all.
    pub fn pack(&mut self, done: &[Slot], made: Made, ledger: &mut Ledger) -> [Vec<Slot>; 2] {
        let mut results = made.of_units.into_iter().peekable();
        if let (false, Some(first)) = (made.of_batch.is_empty(), done.first()) {
            let all = results.map(|(_, result)| result).chain(made.of_batch);
            self.add(done, all.collect(), false, ledger);
            return [vec![*first], Vec::new()];
        }
        let (mut packed, mut empty) = (Vec::with_capacity(done.len()), Vec::new());
        for slot in done {
            let own = std::iter::from_fn(|| Some(results.next_if(|(it, _)| it == slot)?.1));
            // Collecting would make room for four, and most units have one.
            let mut parcel = Vec::with_capacity(1);
            parcel.extend(own);
            if parcel.is_empty() {
                empty.push(*slot);
            } else {
                self.add(&[*slot], parcel, true, ledger);
                packed.push(*slot);
            }
        }
        [packed, empty]
    }

    /// What the output knows a unit by, if it does.
    pub fn origin(&self, entry: &Entry) -> Option<Origin> {
        (self.terms.exactly_once).then(|| self.origins.of(&entry.unit, entry.sequence))
    }

    pub fn get(&self, slot: Slot) -> Option<Arc<Parcel>> {
        Some(Arc::clone(&self.packed.get(&slot)?.parcel))
    }

    /// Drops a parcel, and returns its units.
    pub fn remove(
        &mut self,
        slot: Slot,
        ledger: &mut Ledger,
    ) -> impl Iterator<Item = Slot> + use<> {
        let packed = self.packed.remove(&slot);
        let (bytes, others) = packed.map(|it| (it.bytes, it.others)).unwrap_or_default();
        self.bytes -= bytes;
        ledger.resize(slot, ledger[slot].bytes - bytes);
        [slot].into_iter().chain(others)
    }

    /// Reads what became of the next parcel of a write. Returns false if some of it must be written again.
    pub fn written(&mut self, slot: Slot, reading: &mut Reading<'_>, ledger: &mut Ledger) -> bool {
        let Some(Packed { parcel, others, .. }) = self.packed.get_mut(&slot) else {
            return true;
        };
        let ((first, first_origin), count) = (reading.place, parcel.results.len());
        reading.place = (first + count, first_origin + parcel.origins.len());
        let mut errors = (first..first + count).filter_map(|index| reading.errors.get(&index));
        let has_failed = errors.clone().next().is_some();
        if let Some(&refusal) = errors.find(|error| error.remedy() == Remedy::Skip) {
            match self.remove(slot, ledger).collect::<Vec<_>>() {
                alone if alone.len() == 1 => reading.written.refused.push((slot, refusal.clone())),
                batch => reading.written.split.push(batch),
            }
            return true;
        }

        let key = |slot: &Slot| Some(ledger[*slot].keys.order).filter(|key| *key != 0);
        let keys = || [&slot].into_iter().chain(&*others).filter_map(key);
        let mut is_behind = keys().any(|key| reading.failed_keys.contains(&key));
        if has_failed || is_behind {
            let mut index = first..;
            Arc::make_mut(parcel).results.retain(|_| {
                let failed = index
                    .next()
                    .is_some_and(|it| reading.errors.contains_key(&it));
                is_behind |= failed && key(&slot).is_some();
                failed || is_behind
            });
            reading.written.results += (count - parcel.results.len()) as u64;
            reading.failed_keys.extend(keys());
            return false;
        }

        let mut is_stored = true;
        for (origin, slot) in (first_origin..).zip(self.remove(slot, ledger)) {
            if reading.run_again.contains(&origin) {
                reading.written.run_again.push(slot);
                is_stored = false;
            } else {
                reading.written.confirmed.push(slot);
            }
        }
        reading.written.results += if is_stored { count as u64 } else { 0 };
        true
    }

    /// The size of all the results.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, Stage)> {
        let units =
            (self.packed.iter()).flat_map(|(slot, it)| [slot].into_iter().chain(&it.others));
        units.map(|slot| (*slot, Stage::Storing))
    }

    fn add(&mut self, units: &[Slot], mut results: Vec<Unit>, is_own: bool, ledger: &mut Ledger) {
        let (slot, mut origins) = (units[0], Vec::new());
        let unit = &ledger[slot].unit;
        if self.terms.exactly_once {
            origins.reserve_exact(units.len());
            origins.extend(units.iter().filter_map(|it| self.origin(&ledger[*it])));
        } else {
            let is_shared = |key: &&_| {
                units
                    .iter()
                    .all(|it| ledger[*it].unit.key.as_ref() == Some(*key))
            };
            let (key, id) = (
                unit.key.as_ref().filter(is_shared),
                unit.id.as_ref().filter(|_| is_own),
            );
            for (place, result) in results.iter_mut().enumerate() {
                result.key = result.key.take().or_else(|| key.cloned());
                result.id = id.map(|id| UnitId::new(format!("{id}#{}.{place}", self.pipeline)));
                result.timestamp = None;
            }
        }
        let input = self.terms.with_input.then(|| {
            let earlier = unit.lineage.as_ref().and_then(|it| it.input.as_ref());
            earlier.unwrap_or(&unit.body).clone()
        });
        // An empty result takes memory too, and the input is written out with each.
        let extra = mem::size_of::<Unit>() + input.as_ref().map_or(0, |input| input.len());
        let size = |result: &Unit| result.size() + extra;
        let bytes = results.iter().map(size).sum();
        self.bytes += bytes;
        ledger.resize(slot, ledger[slot].bytes + bytes);
        ledger.set_stage(units, Stage::Storing);
        let packed = Packed {
            parcel: Arc::new(Parcel {
                origins,
                input,
                results,
            }),
            others: units[1..].to_vec(),
            bytes,
        };
        self.packed.insert(slot, packed);
    }
}
