//! Which of a write's parcels go into the file.

use std::sync::Arc;

use foldhash::HashSet;

use crate::output::contract::{Parcel, Unstored};
use crate::output::lines;
use crate::unit::Origin;

#[derive(Default)]
pub(super) struct Selection {
    pub lines: Vec<u8>,
    /// The units that the lines belong to.
    pub origins: Vec<Origin>,
    pub unstored: Unstored,
}

impl Selection {
    /// Leaves out the parcels of units that are `stored`, or come a second time.
    pub fn new(parcels: &[Arc<Parcel>], mut stored: HashSet<Origin>) -> Self {
        let mut selection = Self::default();
        let results = parcels.iter().flat_map(|parcel| &parcel.results);
        (selection.lines).reserve(results.map(|result| result.body.len() + 1).sum());
        stored.reserve(parcels.len());
        let (mut first_origin, mut first_result) = (0, 0);
        for parcel in parcels {
            let Unstored { failed, run_again } = &mut selection.unstored;
            if parcel.origins.iter().any(|origin| stored.contains(origin)) {
                let others = (first_origin..).zip(&parcel.origins);
                let others = others.filter(|(_, origin)| !stored.contains(origin));
                run_again.extend(others.map(|(index, _)| index));
            } else if let Err(error) = lines::write(&mut selection.lines, parcel) {
                let all = first_result..first_result + parcel.results.len();
                failed.extend(all.map(|index| (index, error.clone())));
            } else {
                stored.extend(&parcel.origins);
                selection.origins.extend(&parcel.origins);
            }
            first_origin += parcel.origins.len();
            first_result += parcel.results.len();
        }
        selection
    }
}
