//! Keeps the lease of every held unit alive, wherever the unit is.

use std::time::{Duration, Instant};

use super::ledger::{Ledger, Slot};
use crate::backoff::after;
use crate::feed::{Failures, Receipt, Remedy};

/// The ledger is swept four times a lease, for leases a quarter gone. So each
/// is renewed by its halfway point, with time for a second try.
const SWEEPS: u32 = 4;

pub(super) struct Leases {
    period: Option<Duration>,
    next_sweep: Option<Instant>,
    /// The call that is out: when it was made, and for whom.
    renewing: Option<(Instant, Vec<(Slot, u64)>)>,
}

impl Leases {
    pub fn new(lease: Option<Duration>) -> Self {
        Self {
            period: lease.map(|lease| (lease / SWEEPS).max(Duration::from_millis(1))),
            next_sweep: None,
            renewing: None,
        }
    }

    pub fn is_renewing(&self) -> bool {
        self.renewing.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_sweep.filter(|_| !self.is_renewing())
    }

    /// The leases to renew now.
    pub fn due(&mut self, now: Instant, ledger: &mut Ledger) -> Option<Vec<Receipt>> {
        let period = self.period.filter(|_| !self.is_renewing())?;
        if ledger.len() == 0 {
            self.next_sweep = None;
            return None;
        }
        if *self.next_sweep.get_or_insert(after(now, period)) > now {
            return None;
        }
        self.next_sweep = Some(after(now, period));
        let (units, receipts): (Vec<_>, Vec<_>) = ledger
            .iter_mut()
            .filter(|(_, entry)| entry.leased.is_some_and(|at| after(at, period) <= now))
            .map(|(slot, entry)| ((slot, entry.sequence), entry.receipt.clone()))
            .unzip();
        if units.is_empty() {
            return None;
        }
        self.renewing = Some((now, units));
        Some(receipts)
    }

    /// Takes the call's result, and returns how many held units have lost their lease.
    /// Those that merely failed are due again at the next sweep.
    pub fn renewed(&mut self, failures: &Failures, ledger: &mut Ledger) -> usize {
        let Some((asked, units)) = self.renewing.take() else {
            return 0;
        };
        let mut remedies = vec![None; units.len()];
        for (index, error) in failures.iter().filter(|(index, _)| *index < units.len()) {
            remedies[*index] = Some(error.remedy());
        }
        let mut lapsed = 0;
        for ((slot, sequence), remedy) in units.into_iter().zip(remedies) {
            match (ledger.find(slot, sequence), remedy) {
                (Some(entry), None) => entry.leased = entry.leased.and(Some(asked)),
                (Some(entry), Some(Remedy::Skip)) => {
                    // One whose content is gone was being settled, and that call won the race.
                    lapsed += usize::from(entry.leased.take().is_some() && entry.bytes > 0);
                }
                _ => {}
            }
        }
        lapsed
    }
}
