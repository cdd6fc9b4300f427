//! Decides whether partitions can go on from where a durable without them has come.

use super::agreement::{covers, is_within};
use super::layout::Layout;
use super::lineage::Lineage;
use crate::feed::Durable;
use crate::feed::jetstream::consumer::recorded_start;
use crate::feed::jetstream::fault::{Fault, Result};
use crate::feed::jetstream::info::{Consumer, Stream};

/// Where the partitions begin: at the plain consumer's oldest unsettled entry.
pub fn adopt(
    layout: &Layout,
    stream: &Stream,
    durable: &Durable,
    plain: &Consumer,
) -> Result<Lineage> {
    if let Some(flaw) = flaw(layout, stream, plain) {
        return Err(Fault::fatal(format!(
            "the durable `{}` exists without partitions, and {flaw}; \
             or say where the partitions begin, with `feedmill seek`",
            durable.name
        )));
    }
    Ok(Lineage {
        start: recorded_start(plain).map(Into::into),
        origin: plain.floor(),
        since: Some(plain.created),
    })
}

fn flaw(layout: &Layout, stream: &Stream, plain: &Consumer) -> Option<String> {
    const FINISH: &str = "let it finish without `partitions` first";
    let (config, filters) = (&plain.config, plain.filters());
    if !config.deliver_subject.is_empty() || !plain.skips_nothing() || plain.given_up() > 0 {
        return Some(
            "its settings leave no one position to go on from; choose another `durable`".into(),
        );
    }
    if plain.floor() <= 1 && !["all", "by_start_sequence"].contains(&&*config.deliver_policy) {
        let has_begun = plain.num_ack_pending > 0;
        return has_begun.then(|| format!("the server does not say where it began; {FINISH}"));
    }
    let wildcard = layout.wildcard()?;
    let reads_all = |subject: &String| filters.iter().any(|it| is_within(subject, it));
    if !filters.is_empty() && !layout.subjects()?.iter().all(reads_all) {
        return Some(format!(
            "its filter {filters:?} does not take all of {wildcard:?}; choose another `durable`"
        ));
    }
    let reads_no_more = covers(layout, stream)
        || (!filters.is_empty() && filters.iter().all(|it| is_within(it, &wildcard)));
    let left = plain.num_pending + plain.num_ack_pending;
    (left > 0 && !reads_no_more).then(|| {
        format!("its {left} unsettled entries may have subjects outside {wildcard:?}; {FINISH}")
    })
}
