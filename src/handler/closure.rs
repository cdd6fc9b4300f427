//! Handlers made from closures, over units or over their JSON bodies.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::num::NonZeroU64;

use async_trait::async_trait;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Handler, encode, text};
use crate::unit::{Answer, Batch, KeyHashes, Unit, Verdict};

/// A handler that calls `handle` for each unit of a batch, one after another.
///
/// `handle` returns anything that is [`IntoAnswer`]. It is cloned for each call,
/// so an `async move` closure can use what it captures without more ado; put
/// state that the calls share in an [`Arc`](std::sync::Arc).
///
/// A unit that fails does not stop the others, except that under
/// [`order_by`](crate::Pipeline::order_by) the later units of its key wait for it.
/// [`Answer::Unavailable`] ends the batch, and what was done by then stays done.
/// Where the breaker goes by key, it skips only the rest of that key.
/// A panic or a timeout brings the earlier units again too.
///
/// ```
/// use feedmill::{Unit, Verdict, handler};
///
/// let handler = handler::each(async |unit: Unit| match unit.headers.text("tenant") {
///     Some(_) => Verdict::Done,
///     None => Verdict::reject("it names no tenant"),
/// });
/// ```
pub fn each<F, Fut>(handle: F) -> impl Handler
where
    F: FnOnce(Unit) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output: IntoAnswer> + Send + 'static,
{
    Closure(move |batch: &Batch| {
        Ok(one_by_one(
            batch.units.clone(),
            batch.key_hashes(),
            handle.clone(),
        ))
    })
}

/// Like [`each`], with each body decoded from JSON. A body that does not decode
/// is dead-lettered alone, and `handle` never sees it.
///
/// ```
/// #[derive(serde::Deserialize)]
/// struct Order {
///     total: String,
/// }
///
/// let handler = feedmill::handler::each_json(async |order: Order| {
///     let cents: u64 = order.total.parse()?;
///     println!("{cents}");
///     Ok::<_, std::num::ParseIntError>(())
/// });
/// ```
pub fn each_json<T, F, Fut>(handle: F) -> impl Handler
where
    T: DeserializeOwned + Send + 'static,
    F: FnOnce(T) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output: IntoAnswer> + Send + 'static,
{
    Closure(move |batch: &Batch| {
        Ok(one_by_one(
            decode_all(batch)?,
            batch.key_hashes(),
            handle.clone(),
        ))
    })
}

/// A handler that calls `handle` with each batch. It is cloned for each call, as in [`each`].
///
/// A batch that fails is halved and run again, so `handle` should be idempotent
/// or all-or-nothing.
///
/// ```
/// use feedmill::{Batch, handler};
///
/// let handler = handler::batch(async |batch: Batch| {
///     println!("{} units", batch.units.len());
/// });
/// ```
pub fn batch<F, Fut>(handle: F) -> impl Handler
where
    F: FnOnce(Batch) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output: IntoAnswer> + Send + 'static,
{
    Closure(move |batch: &Batch| {
        Ok(all_at_once(
            batch.units.len(),
            handle.clone()(batch.clone()),
        ))
    })
}

/// Like [`batch`], with the bodies decoded from JSON. A body that does not decode
/// is dead-lettered alone, and `handle` gets the others.
///
/// ```
/// let handler = feedmill::handler::batch_json(async |readings: Vec<f64>| {
///     println!("{}", readings.iter().sum::<f64>());
/// });
/// ```
pub fn batch_json<T, F, Fut>(handle: F) -> impl Handler
where
    T: DeserializeOwned + Send + 'static,
    F: FnOnce(Vec<T>) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output: IntoAnswer> + Send + 'static,
{
    Closure(move |batch: &Batch| {
        Ok(all_at_once(
            batch.units.len(),
            handle.clone()(decode_all(batch)?),
        ))
    })
}

/// Decodes a JSON body, for a handler that needs the unit's id or headers as well.
///
/// ```
/// use feedmill::{Unit, Verdict, handler};
///
/// let handler = handler::each(async |unit: Unit| match handler::decode::<Vec<u32>>(&unit) {
///     Ok(numbers) => {
///         println!("{:?} has {numbers:?}", unit.id);
///         Verdict::Done
///     }
///     Err(error) => Verdict::reject(error),
/// });
/// ```
pub fn decode<'a, T: Deserialize<'a>>(unit: &'a Unit) -> Result<T, DecodeError> {
    serde_json::from_slice(&unit.body).map_err(|error| DecodeError(text::json_fault(&error)))
}

/// Why a body did not decode. Unlike serde's own errors it quotes nothing of
/// the body, so it is safe to log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the body does not decode: {0}")]
pub struct DecodeError(String);

/// What a handler's closure may return.
///
/// | value | meaning |
/// |---|---|
/// | `()` | Done. |
/// | [`Verdict`] | That verdict, for every unit of the call. |
/// | `Vec<Verdict>` | One verdict for each unit, in order. |
/// | [`Answer`] | That answer. |
/// | `Result` of one of these | `Err` is a failure, with its text as the reason. |
///
/// Implement it for a type of your own to say in one place what each of its values means:
///
/// ```
/// use feedmill::Answer;
/// use feedmill::handler::{self, IntoAnswer};
///
/// enum Charge {
///     Paid,
///     Declined,
///     BankDown,
/// }
///
/// impl IntoAnswer for Charge {
///     fn into_answer(self, _units: usize) -> Answer {
///         match self {
///             Self::Paid => Answer::Done,
///             Self::Declined => Answer::Rejected("the card was declined".into()),
///             Self::BankDown => Answer::unavailable("the bank is down"),
///         }
///     }
/// }
///
/// # async fn charge(_cents: u64) -> Charge { Charge::Paid }
/// let handler = handler::each_json(charge);
/// ```
pub trait IntoAnswer {
    /// The answer to a call that was given this many units.
    fn into_answer(self, units: usize) -> Answer;
}

impl IntoAnswer for () {
    fn into_answer(self, _: usize) -> Answer {
        Answer::Done
    }
}

impl IntoAnswer for Answer {
    fn into_answer(self, _: usize) -> Answer {
        self
    }
}

impl IntoAnswer for Verdict {
    fn into_answer(self, units: usize) -> Answer {
        std::iter::repeat_n(self, units).collect()
    }
}

impl IntoAnswer for Vec<Verdict> {
    fn into_answer(self, units: usize) -> Answer {
        if self.len() != units {
            return Answer::Failed(format!(
                "the handler gave {} verdicts for {units} units",
                self.len()
            ));
        }
        self.into_iter().collect()
    }
}

impl<T: IntoAnswer, E: Display> IntoAnswer for Result<T, E> {
    fn into_answer(self, units: usize) -> Answer {
        // The alternate form is where `anyhow` and its kin put the causes.
        self.map_or_else(
            |error| Answer::Failed(format!("{error:#}")),
            |value| value.into_answer(units),
        )
    }
}

/// Starts the work on a batch, or answers without any.
struct Closure<F>(F);

#[async_trait]
impl<F, Fut> Handler for Closure<F>
where
    F: Fn(&Batch) -> Result<Fut, Answer> + Send + Sync + 'static,
    Fut: Future<Output = Answer> + Send + 'static,
{
    async fn handle(&self, batch: &Batch) -> Answer {
        match self.0(batch) {
            Ok(work) => work.await,
            Err(answer) => answer,
        }
    }
}

fn decode_all<T: DeserializeOwned>(batch: &Batch) -> Result<Vec<T>, Answer> {
    let mut values = Vec::with_capacity(batch.units.len());
    encode::all_fit(batch, |_, unit| {
        decode(unit).map(|value| values.push(value))
    })?;
    Ok(values)
}

async fn all_at_once(units: usize, call: impl Future<Output: IntoAnswer>) -> Answer {
    call.await.into_answer(units)
}

pub(super) async fn one_by_one<T, Fut>(
    items: Vec<T>,
    keys: Vec<KeyHashes>,
    handle: impl FnOnce(T) -> Fut + Clone,
) -> Answer
where
    Fut: Future<Output: IntoAnswer>,
{
    let (mut failed, mut failed_keys) = (Vec::new(), HashSet::<NonZeroU64>::new());
    let (count, mut paused_keys) = (items.len(), HashMap::<NonZeroU64, Verdict>::new());
    for (index, item) in items.into_iter().enumerate() {
        let KeyHashes { order, mut breaker } = keys.get(index).copied().unwrap_or_default();
        // The pipeline brings it again after the unit that failed, and counts no attempt.
        // It is named all the same, since a wrapping handler may hide that failure.
        if order.is_some_and(|key| failed_keys.contains(&key)) {
            failed.push((index, Verdict::retry("an earlier unit of its key failed")));
            continue;
        }
        if let Some(verdict) = breaker.and_then(|key| paused_keys.get(&key)) {
            failed.push((index, verdict.clone()));
            failed_keys.extend(order);
            continue;
        }
        let verdict = match handle.clone()(item).await.into_answer(1) {
            Answer::Done => continue,
            paused @ Answer::Unavailable { .. } if index == 0 && breaker.is_none() => {
                return paused;
            }
            paused @ (Answer::CannotStart(_) | Answer::Unreachable(_)) if index == 0 => {
                return paused;
            }
            Answer::Unavailable { reason, after } => Verdict::Unavailable { reason, after },
            Answer::CannotStart(reason) | Answer::Unreachable(reason) => {
                breaker = None;
                Verdict::Unavailable {
                    reason,
                    after: None,
                }
            }
            Answer::Failed(reason) => Verdict::retry(reason),
            Answer::Rejected(reason) => Verdict::Reject { reason },
            Answer::Each(verdicts) => {
                let mut verdicts = verdicts.into_iter().map(|(_, verdict)| verdict);
                let Some(verdict) = verdicts.find(|verdict| *verdict != Verdict::Done) else {
                    continue;
                };
                verdict
            }
            Answer::Unfit(reasons) => {
                Verdict::reject(reasons.first().map_or("unfit", |(_, why)| why))
            }
        };
        if let Verdict::Unavailable { .. } = verdict {
            let Some(key) = breaker else {
                failed.extend((index..count).map(|rest| (rest, verdict.clone())));
                break;
            };
            paused_keys.insert(key, verdict.clone());
        }
        failed.push((index, verdict));
        failed_keys.extend(order);
    }
    if failed.is_empty() {
        Answer::Done
    } else {
        Answer::Each(failed)
    }
}
