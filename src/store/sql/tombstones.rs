//! Tombstones, packed in groups. A group is a run of numbers and prints, of eight little-endian bytes each.

use bytes::{Buf, BufMut};

use super::rows::{TombstoneGroup, signed};
use super::tables::GroupRange;
use crate::store::record::Origin;

/// A group's numbers differ by less than this, so a search knows where in the index to begin.
const WIDTH: i64 = 1024;

pub fn pack(mut origins: Vec<Origin>) -> Vec<TombstoneGroup> {
    origins.sort_unstable();
    let mut groups: Vec<TombstoneGroup> = Vec::new();
    for origin in origins {
        let number = signed(origin.number);
        let mut group = groups
            .pop_if(|last| number - last.lowest < WIDTH)
            .unwrap_or(TombstoneGroup {
                lowest: number,
                highest: number,
                data: Vec::new(),
            });
        group.highest = number;
        group.data.put_u64_le(origin.number);
        group.data.put_u64_le(origin.print);
        groups.push(group);
    }
    groups
}

/// Where the groups lie that may have these numbers, which are in order. No group lies in two.
pub fn ranges(numbers: &[u64]) -> Vec<GroupRange> {
    let runs = numbers.chunk_by(|a, b| signed(a.abs_diff(*b)) < WIDTH);
    runs.filter_map(|run| {
        let (from, to) = (signed(*run.first()?), signed(*run.last()?));
        let floor = from - WIDTH;
        Some(GroupRange { floor, from, to })
    })
    .collect()
}

/// The tombstones in these groups that have one of the numbers, which are in order.
pub fn unpack(groups: &[Vec<u8>], numbers: &[u64]) -> Vec<Origin> {
    let all = groups.iter().flat_map(|data| data.chunks_exact(16));
    all.map(|mut pair| Origin {
        number: pair.get_u64_le(),
        print: pair.get_u64_le(),
    })
    .filter(|origin| numbers.binary_search(&origin.number).is_ok())
    .collect()
}
