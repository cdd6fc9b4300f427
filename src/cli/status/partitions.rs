//! The table of one pipeline's partitions.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::cli::print::{Align, columns, count};
use crate::daemon::PartitionStatus;

/// A table of more would scroll the pipelines off the screen.
const MOST_ROWS: usize = 32;
const FULLEST: usize = 10;

const COLUMNS: [(&str, Align); 4] = [
    ("PARTITION", Align::Right),
    ("BACKLOG", Align::Right),
    ("POSITION", Align::Right),
    ("OWNER", Align::Left),
];

/// A line that sums them up, and then each of them or, of many, those with the largest backlog.
pub(super) fn table(pipeline: &str, all: &[PartitionStatus], shows_all: bool) -> Vec<String> {
    let mut lines = vec![format!("{pipeline}: {}", summary(all))];
    let mut shown: Vec<_> = all.iter().collect();
    if all.len() > MOST_ROWS && !shows_all {
        shown.sort_by_key(|it| (Reverse(it.backlog), it.owner.is_some()));
        shown.truncate(FULLEST);
    }
    let rows = shown.iter().map(|it| {
        [
            it.partition.to_string(),
            it.backlog.to_string(),
            it.position.map_or("-".into(), |offset| offset.to_string()),
            // The broker supplies this text, so it must not reach a terminal as it is.
            (it.owner.as_ref()).map_or("-".into(), |owner| owner.escape_debug().to_string()),
        ]
    });
    lines.extend(columns(COLUMNS, rows));
    if shown.len() < all.len() {
        lines.push(format!(
            "These are the {FULLEST} with the largest backlog; `--all-partitions` lists all {}.",
            all.len()
        ));
    }
    lines
}

fn summary(all: &[PartitionStatus]) -> String {
    let owners = || all.iter().filter_map(|it| it.owner.as_deref());
    let partitions = count(all.len() as u64, "partition");
    let workers = count(owners().collect::<BTreeSet<_>>().len() as u64, "worker");
    match all.len() - owners().count() {
        0 => format!("{partitions} on {workers}"),
        free if free == all.len() => format!("{partitions}, with no worker"),
        free => format!("{partitions} on {workers}, and {free} of them with no owner"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_many_partitions_the_fullest_are_shown_unless_all_are_asked_for() {
        let status = |partition| PartitionStatus {
            partition,
            owner: (partition != 7).then(|| format!("w{}\x1b", partition % 4)),
            position: Some(5),
            backlog: if partition == 200 { 90 } else { 0 },
        };
        let all: Vec<_> = (0..256).map(status).collect();
        let lines = table("load", &all, false);
        let first = [
            "load: 256 partitions on 4 workers, and 1 of them with no owner",
            "PARTITION  BACKLOG  POSITION  OWNER",
            r"      200       90         5  w0\u{1b}",
            "        7        0         5  -",
        ];
        assert_eq!(lines[..4], first);
        assert_eq!(lines.len(), FULLEST + 3);
        assert_eq!(table("load", &all, true).len(), 258);
    }
}
