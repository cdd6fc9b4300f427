//! How a unit is known when it is delivered again. A producer may repeat its ids, so they are never enough.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use md5::{Digest, Md5};

use crate::feed::Terms;
use crate::store::Origin;
use crate::unit::{LogPlace, Unit};

/// Stands for a unit in a worker's own notes. Twins in a queue that numbers nothing share one.
/// Another build may hash differently, and then only starts its search for a killer again.
pub(super) fn fingerprint(unit: &Unit) -> u64 {
    let id = unit.id.as_ref().map(ToString::to_string);
    FixedState::default().hash_one((id, unit.offset, &unit.key, &unit.body[..]))
}

/// Names the units of one subscription for the store and the output.
#[derive(Clone, Copy, Default)]
pub(super) struct Origins {
    terms: Terms,
    incarnation: u64,
    /// Random, so that a made-up origin matches only that of the same delivery.
    nonce: u64,
}

impl Origins {
    pub fn new(terms: Terms, incarnation: u64, rng: &mut fastrand::Rng) -> Self {
        Self {
            terms,
            incarnation,
            nonce: rng.u64(..1 << 61),
        }
    }

    pub fn with_incarnation(self, incarnation: u64) -> Self {
        Self {
            incarnation,
            ..self
        }
    }

    /// The number of a unit's origin, if its feed lets it be known again.
    pub fn number(&self, unit: &Unit) -> Option<u64> {
        if let Some(lineage) = &unit.lineage {
            return Some(lineage.origin.number);
        }
        if self.terms.log {
            let (partition, offset) = (unit.partition.unwrap_or(0), unit.offset?);
            return Some(LogPlace { partition, offset }.number());
        }
        unit.id.as_ref().filter(|_| self.terms.own_ids)?;
        let published = unit.timestamp.map_or(0, |time| time.as_millisecond());
        Some(published.unsigned_abs())
    }

    /// Tombstones and output files hold this, so the way that it is made must never change.
    pub fn of(&self, unit: &Unit, sequence: u64) -> Origin {
        if let Some(lineage) = &unit.lineage {
            return lineage.origin;
        }
        let Some(number) = self.number(unit) else {
            let (number, print) = (self.nonce + sequence, self.nonce);
            return Origin { number, print };
        };
        let mut digest = Md5::new();
        digest.update(self.incarnation.to_be_bytes());
        digest.update((unit.timestamp.map_or(0, |time| time.as_nanosecond())).to_be_bytes());
        digest.update(crc32fast::hash(&unit.body).to_be_bytes());
        if let (Some(id), false) = (&unit.id, self.terms.log) {
            digest.update(id.to_string());
        }
        let print = u128::from_be_bytes(digest.finalize().into()) as u64;
        Origin { number, print }
    }
}

/// The origin of the unit at this place among those that the steps made of one. It must never change either.
pub(super) fn origin_of_part(source: Origin, place: usize) -> Origin {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (source.print ^ (place as u64 + 1).wrapping_mul(ODD)).wrapping_mul(ODD);
    Origin {
        print: mixed.rotate_left(32),
        ..source
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unit::UnitId;

    fn origins(log: bool, own_ids: bool, incarnation: u64, seed: u64) -> Origins {
        let terms = Terms {
            log,
            own_ids,
            ..Terms::default()
        };
        Origins::new(terms, incarnation, &mut fastrand::Rng::with_seed(seed))
    }

    fn unit(id: &str) -> Unit {
        let mut unit = Unit::new("body");
        (unit.id, unit.offset) = (Some(UnitId::new(id)), Some(7));
        unit.timestamp = "2026-01-05T10:00:00Z".parse().ok();
        unit
    }

    #[test]
    fn origins_are_as_stored_tombstones_have_them() {
        let in_log = origins(true, false, 1, 1).of(&unit("a"), 1);
        assert_eq!((in_log.number, in_log.print), (7, 0x6b2e_cf7a_5561_ec99));
        let in_queue = origins(false, true, 0, 1).of(&unit("a"), 1);
        assert_eq!(
            (in_queue.number, in_queue.print),
            (1_767_607_200_000, 0xa60e_ca94_4c11_c5e8)
        );
    }

    #[test]
    fn the_origins_of_parts_are_as_stored_ones_have_them() {
        let source = Origin {
            number: 7,
            print: 1,
        };
        let prints = [0, 1].map(|place| origin_of_part(source, place).print);
        assert_eq!(prints, [0x4efd_dda4_410c_b369, 0x1bdb_2f87_5cbf_d3ff]);
    }

    #[test]
    fn a_new_log_or_a_producers_id_matches_no_tombstone() {
        let of = |origins: Origins| origins.of(&unit("a"), 1);
        assert_eq!(
            of(origins(true, false, 1, 1)),
            of(origins(true, false, 1, 2))
        );
        assert_ne!(
            of(origins(true, false, 1, 1)),
            of(origins(true, false, 2, 1))
        );
        assert_ne!(
            of(origins(false, false, 0, 1)),
            of(origins(false, false, 0, 2))
        );
    }
}
