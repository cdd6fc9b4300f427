//! Checks that the stream has the partitions that the config says, so that no unit goes unread.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::layout::Layout;
use crate::feed::jetstream::api::Api;
use crate::feed::jetstream::fault::{Fault, Result};
use crate::feed::jetstream::info::{Stream, SubjectTransform, fits};
use crate::feed::jetstream::lock::lock;

/// A stream with more subjects than this is not asked to list them.
pub const MOST_LISTED: u64 = 4096;
/// In such a stream, so many numbers past the last partition are looked for.
const PROBES: u32 = 4;

/// Remembers how far the stream's entries were checked.
#[derive(Default)]
pub struct Agreement(Mutex<Option<Checked>>);

#[derive(Clone, Copy)]
struct Checked {
    last_seq: u64,
    subjects: u64,
}

impl Agreement {
    pub async fn check(&self, api: &Api<'_>, layout: &Layout, stream: &Stream) -> Result<()> {
        check_settings(api.stream, layout, stream)?;
        let (state, before) = (&stream.state, *lock(&self.0));
        let from = match before {
            Some(it) if it.last_seq == state.last_seq && it.subjects == state.num_subjects => {
                return Ok(());
            }
            Some(it) if it.last_seq < state.last_seq => it.last_seq + 1,
            _ => 1,
        };
        check_entries(api, layout, stream, from).await?;
        *lock(&self.0) = Some(Checked {
            last_seq: state.last_seq,
            subjects: state.num_subjects,
        });
        Ok(())
    }

    /// For a frequent caller: the entries are looked at only if the number of subjects has changed.
    pub async fn glance(&self, api: &Api<'_>, layout: &Layout, stream: &Stream) -> Result<()> {
        let is_same = lock(&self.0).is_some_and(|it| it.subjects == stream.state.num_subjects);
        match is_same {
            true => check_settings(api.stream, layout, stream),
            false => self.check(api, layout, stream).await,
        }
    }
}

fn check_settings(name: &str, layout: &Layout, stream: &Stream) -> Result<()> {
    let (Some(wildcard), Some(index)) = (layout.wildcard(), layout.token_index()) else {
        return Ok(());
    };
    let count = layout.count();
    let differs = |flaw: String| {
        Err(Fault::fatal(format!(
            "`partitions` is {count}, but the stream `{name}` {flaw}"
        )))
    };
    let mut is_filled_otherwise = stream.has_origins();
    for transform in stream.transforms() {
        let words = destination_words(transform);
        if !overlap(&destination(transform), &wildcard) {
            continue;
        }
        is_filled_otherwise = true;
        match words.get(index).and_then(|word| partition_count(word)) {
            Some(theirs) if theirs != count => {
                return differs(format!("has a subject transform that makes {theirs}"));
            }
            _ => {}
        }
    }
    let subjects = &stream.config.subjects;
    let taken = subjects.iter().filter(|it| overlap(it, &wildcard));
    let words: BTreeSet<_> = taken.map(|it| it.split('.').nth(index)).collect();
    if words.iter().any(|it| matches!(it, None | Some("*" | ">"))) || is_filled_otherwise {
        return Ok(());
    }
    let numbers: BTreeSet<u32> = words.iter().filter_map(|&it| it?.parse().ok()).collect();
    match numbers.len() {
        0 => differs(format!(
            "takes {subjects:?}, and none of the subjects {wildcard:?}; check `subject`"
        )),
        _ if numbers.iter().copied().eq(0..count) => Ok(()),
        theirs => differs(format!(
            "has subjects for {theirs}, numbered up to {}",
            numbers.last().unwrap_or(&0)
        )),
    }
}

async fn check_entries(api: &Api<'_>, layout: &Layout, stream: &Stream, from: u64) -> Result<()> {
    let (Some(wildcard), Some(index)) = (layout.wildcard(), layout.token_index()) else {
        return Ok(());
    };
    let count = layout.count();
    let subjects = if stream.state.num_subjects <= MOST_LISTED {
        api.subjects(">").await?.into_keys().collect()
    } else {
        let beyond = (count..count + PROBES).filter_map(|it| layout.subject(it));
        let found = api.next_entry(from, &beyond.collect::<Vec<_>>()).await?;
        Vec::from_iter(found.map(|entry| entry.subject))
    };
    let longer = format!("{wildcard}.>");
    for subject in subjects {
        let word = subject.split('.').nth(index).unwrap_or_default();
        let is_partition = word
            .parse()
            .is_ok_and(|it: u32| it < count && it.to_string() == word);
        // The rest of a subject may be a unit's key, which stays out of the log.
        let cure = if !is_partition && fits(&wildcard, &subject) {
            let word = word
                .parse::<u64>()
                .map_or("a word that is none".into(), |it| it.to_string());
            format!(
                "under {wildcard:?} with {word} for a partition's number, and `partitions = {count}` reads only 0 to {}; \
                 correct the count or the producer, and move or purge those entries",
                count - 1
            )
        } else if is_partition
            && wildcard.split('.').count() == index + 1
            && fits(&longer, &subject)
        {
            "whose subjects go on after the partition's number; end `subject` with `.>` to read them".into()
        } else {
            continue;
        };
        let name = api.stream;
        return Err(Fault::fatal(format!(
            "the stream `{name}` has entries {cure}"
        )));
    }
    Ok(())
}

/// Whether every entry that the stream can get belongs to a partition.
pub fn covers(layout: &Layout, stream: &Stream) -> bool {
    let Some(wildcard) = layout.wildcard() else {
        return true;
    };
    let is_covered = |subject: &String| match &stream.config.subject_transform {
        Some(it) if it.src.is_empty() || is_within(subject, &it.src) => {
            is_within(&destination(it), &wildcard)
        }
        _ => is_within(subject, &wildcard),
    };
    !stream.has_origins() && stream.config.subjects.iter().all(is_covered)
}

/// Whether every subject that fits `inner` fits `outer`.
pub fn is_within(inner: &str, outer: &str) -> bool {
    let is_open = |pattern: &str| pattern.rsplit('.').next() == Some(">");
    fits(outer, inner) && (is_open(outer) || !is_open(inner))
}

/// Whether some subject fits both patterns.
fn overlap(one: &str, other: &str) -> bool {
    let (mut one, mut other) = (one.split('.'), other.split('.'));
    loop {
        match (one.next(), other.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(a), Some(b)) if a == b || a == "*" || b == "*" => {}
            _ => return false,
        }
    }
}

fn destination_words(transform: &SubjectTransform) -> Vec<&str> {
    transform.dest.split('.').collect()
}

/// What a transform makes, with `*` for each word that it computes.
fn destination(transform: &SubjectTransform) -> String {
    let is_computed = |word: &str| word.starts_with("{{") || word.starts_with('$');
    let words = destination_words(transform).into_iter();
    let words: Vec<_> = words
        .map(|it| if is_computed(it) { "*" } else { it })
        .collect();
    words.join(".")
}

/// The `N` of `{{partition(N, …)}}`.
fn partition_count(word: &str) -> Option<u32> {
    let word = word.to_ascii_lowercase().replace(' ', "");
    let arguments = word.strip_prefix("{{partition(")?;
    arguments.split([',', ')']).next()?.parse().ok()
}
