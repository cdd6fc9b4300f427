//! Chooses the subject that each unit is published to.

use std::sync::atomic::{AtomicUsize, Ordering};

use async_nats::Subject;

use super::broker::Broker;
use super::fault::{Fault, Result};
use super::info::Stream;
use super::partitions::Layout;
use super::settings::publishing_subject;
use crate::unit::Unit;

pub(super) struct Routes {
    /// One for each partition, or the only one.
    subjects: Vec<Subject>,
    layout: Option<Layout>,
    /// Units with no key go to the partitions in turn.
    turn: AtomicUsize,
}

impl Routes {
    /// Fails unless the stream can store and confirm units on each subject.
    pub fn new(broker: &Broker, stream: &Stream) -> Result<Self> {
        let (options, layout) = (broker.options(), Layout::of(broker.options()));
        let name = &options.stream;
        layout.as_ref().map_or(Ok(()), Layout::refuse_wildcards)?;
        let mut subjects = Vec::new();
        for subject in layout.iter().flat_map(Layout::subjects).flatten() {
            publishing_subject(name, stream, Some(&subject))?;
            if stream.renames(&subject) {
                return Err(Fault::fatal(format!(
                    "the stream `{name}` has a subject transform that would rename {subject:?}, \
                     so a unit might not stay in its key's partition"
                )));
            }
            subjects.push(subject.into());
        }
        if subjects.is_empty() {
            let first = format!("{name}.0");
            let takes_first = layout.is_some() && stream.takes(&first);
            let subject = options.subject.as_deref().or(takes_first.then_some(&first));
            subjects.push(publishing_subject(name, stream, subject)?.into());
        }
        Ok(Self {
            turn: fastrand::usize(..subjects.len()).into(),
            subjects,
            layout,
        })
    }

    /// It is never empty.
    pub fn subjects(&self) -> &[Subject] {
        &self.subjects
    }

    pub fn of(&self, unit: &Unit) -> &Subject {
        let index = match (&self.layout, &unit.key) {
            (None, _) => 0,
            (Some(layout), Some(key)) => layout.partition_of(key) as usize,
            (Some(_), None) => self.turn.fetch_add(1, Ordering::Relaxed),
        };
        &self.subjects[index % self.subjects.len()]
    }
}
