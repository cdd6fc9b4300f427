//! What a handler's answer means for each unit of its batch. It keeps no state.

use std::time::Duration;

use foldhash::HashSet;

use super::effects::Effects;
use super::ledger::Slot;
use super::notice::{BatchFailure, Notice};
use crate::unit::{Answer, Results, Unit, Verdict, letter};

/// Each unit of a batch is in exactly one of these lists.
#[derive(Debug, Default, PartialEq)]
pub(super) struct NextSteps {
    pub done: Vec<Slot>,
    /// These run again, and the try does not count.
    pub untried: Vec<Slot>,
    pub failed: Vec<Failed>,
    /// These can never succeed, for the reasons given.
    pub rejected: Vec<(Slot, String)>,
    /// The whole batch, when it is not known which of its units is at fault.
    pub split: Vec<Slot>,
    /// What the log should say, of how many units.
    pub failure: Option<(BatchFailure, usize, String)>,
    /// Why some of the untried units were not done.
    pub pauses: Vec<Pause>,
    pub made: Made,
}

/// The results of the units that are done.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Made {
    /// In the order of the batch.
    pub of_units: Vec<(Slot, Unit)>,
    pub of_batch: Vec<Unit>,
}

impl Made {
    pub fn is_empty(&self) -> bool {
        self.of_units.is_empty() && self.of_batch.is_empty()
    }
}

/// One unit's failed try.
#[derive(Debug, PartialEq)]
pub(super) struct Failed {
    pub slot: Slot,
    pub reason: String,
    pub after: Option<Duration>,
    /// The handler did not name the unit: it failed as a batch of one.
    pub alone: bool,
}

/// The handler cannot do these units now.
#[derive(Debug, PartialEq)]
pub(super) struct Pause {
    pub slots: Vec<Slot>,
    pub reason: String,
    pub after: Option<Duration>,
    pub kind: PauseKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PauseKind {
    /// The handler saw the units, so they or their key may be the cause.
    Unavailable,
    Unreachable,
    /// Unlike the others, this is no sign that the handler can ever work.
    CannotStart,
}

impl NextSteps {
    /// `keys` has the key of each slot, or is empty if there is no order.
    pub fn new(answer: Option<Answer>, results: Results, slots: Vec<Slot>, keys: &[u64]) -> Self {
        let (mut results, of_batch) = results.into_parts();
        results.sort_by_key(|(index, _)| *index);
        let highest = results.last().map(|(index, _)| *index);
        let own = |(index, result)| Some((*slots.get::<usize>(index)?, result));
        let mut of_units: Vec<_> = results.into_iter().filter_map(own).collect();
        let count = slots.len();
        let mut steps = Self::sort(answer.map(|it| checked(it, highest, count)), slots, keys);
        if steps.done.len() < count && !of_units.is_empty() {
            let done: HashSet<_> = steps.done.iter().collect();
            of_units.retain(|(slot, _)| done.contains(slot));
        }
        steps.made = Made { of_units, of_batch };
        steps
    }

    fn sort(answer: Option<Answer>, slots: Vec<Slot>, keys: &[u64]) -> Self {
        let mut steps = Self::default();
        let Some(answer) = answer else {
            steps.untried = slots;
            return steps;
        };
        match (answer, &slots[..]) {
            (Answer::Done, _) => steps.done = slots,
            (Answer::Each(named), _) => steps.sort_verdicts(named, &slots, keys),
            (Answer::Unfit(unfit), _) => {
                let mut rest: Vec<_> = slots.into_iter().map(Some).collect();
                let take = |(index, reason): (usize, _)| Some((rest[index].take()?, reason));
                steps.rejected = unfit.into_iter().filter_map(take).collect();
                steps.untried = rest.into_iter().flatten().collect();
            }
            (Answer::Failed(reason), &[slot]) => {
                steps.failure = Some((BatchFailure::Failed, 1, loggable(&reason)));
                steps.failed.push(Failed {
                    slot,
                    reason,
                    after: None,
                    alone: true,
                });
            }
            (Answer::Rejected(reason), &[slot]) => steps.rejected.push((slot, reason)),
            (Answer::Failed(reason), _) => {
                steps.failure = Some((BatchFailure::Failed, slots.len(), loggable(&reason)));
                steps.split = slots;
            }
            (Answer::Rejected(reason), _) => {
                steps.failure = Some((BatchFailure::Rejected, slots.len(), loggable(&reason)));
                steps.split = slots;
            }
            (Answer::Unavailable { reason, after }, _) => {
                steps.pause(slots, (reason, after), PauseKind::Unavailable);
            }
            (Answer::Unreachable(reason), _) => {
                steps.pause(slots, (reason, None), PauseKind::Unreachable);
            }
            (Answer::CannotStart(reason), _) => {
                steps.pause(slots, (reason, None), PauseKind::CannotStart);
            }
        }
        steps
    }

    pub fn log_failure(&self, batch: u64, out: &mut Effects) {
        if let Some((how, units, reason)) = self.failure.clone() {
            out.log(Notice::BatchFailed {
                how,
                batch,
                units,
                reason,
            });
        }
    }

    /// Why this answer could mean an outage. A rejection never does.
    pub fn sign_of_outage(&self) -> Option<&str> {
        match (&self.failure, self.pauses.first()) {
            (Some((BatchFailure::Failed | BatchFailure::Units, _, reason)), _) => Some(reason),
            (_, pause) => pause.map(|pause| pause.reason.as_str()),
        }
    }

    fn pause(&mut self, slots: Vec<Slot>, why: (String, Option<Duration>), kind: PauseKind) {
        self.untried.extend(&slots);
        self.pauses.push(Pause {
            slots,
            reason: loggable(&why.0),
            after: why.1,
            kind,
        });
    }

    fn sort_verdicts(&mut self, named: Vec<(usize, Verdict)>, slots: &[Slot], keys: &[u64]) {
        let mut verdicts = vec![Verdict::Done; slots.len()];
        for (index, verdict) in named.into_iter().filter(|(_, v)| *v != Verdict::Done) {
            verdicts[index] = verdict;
        }
        let mut failed_keys = HashSet::<u64>::default();
        for (index, verdict) in verdicts.into_iter().enumerate() {
            let (slot, key) = (slots[index], keys.get(index));
            match verdict {
                _ if key.is_some_and(|key| failed_keys.contains(key)) => self.untried.push(slot),
                Verdict::Done => {
                    self.done.push(slot);
                    continue;
                }
                Verdict::Reject { reason } => self.rejected.push((slot, reason)),
                Verdict::Retry { reason, after } => self.failed.push(Failed {
                    slot,
                    reason,
                    after,
                    alone: false,
                }),
                Verdict::Unavailable { reason, after } => {
                    self.pause(vec![slot], (reason, after), PauseKind::Unavailable);
                }
            }
            failed_keys.extend(key);
        }
        let first = self.failed.first();
        self.failure =
            first.map(|it| (BatchFailure::Units, self.failed.len(), loggable(&it.reason)));
    }
}

fn loggable(reason: &str) -> String {
    letter::without_detail(reason).to_owned()
}

/// An answer that names a unit outside the batch acknowledges nothing.
fn checked(answer: Answer, highest_result: Option<usize>, len: usize) -> Answer {
    let highest = match &answer {
        Answer::Each(verdicts) => verdicts.iter().map(|(index, _)| *index).max(),
        Answer::Unfit(unfit) if unfit.is_empty() => {
            return Answer::failed("the handler ran nothing, and named no unit as unfit");
        }
        Answer::Unfit(unfit) => unfit.iter().map(|(index, _)| *index).max(),
        _ => None,
    };
    match highest.max(highest_result) {
        Some(index) if index >= len => Answer::failed(format!(
            "the handler named index {index} in a batch of {len}"
        )),
        _ => answer,
    }
}
