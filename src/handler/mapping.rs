//! Handlers made from closures whose values are results.

use std::fmt::Display;
use std::sync::Mutex;

use async_trait::async_trait;
use bytes::Bytes;

use super::Handler;
use super::closure::{IntoAnswer, one_by_one};
use crate::mutex::lock;
use crate::unit::{Answer, Batch, Results, Unit, Verdict};

/// Like [`each`](super::each), but what `handle` returns is the unit's result,
/// for the pipeline's [`output`](crate::Pipeline::output). See [`IntoResults`].
///
/// ```
/// use feedmill::{Unit, Verdict, handler};
///
/// let handler = handler::map(async |unit: Unit| {
///     let prices: Vec<u64> = handler::decode(&unit).map_err(Verdict::reject)?;
///     Ok::<_, Verdict>(serde_json::json!({ "total": prices.iter().sum::<u64>() }))
/// });
/// ```
pub fn map<F, Fut>(handle: F) -> impl Handler
where
    F: FnOnce(Unit) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output: IntoResults<Unit>> + Send + 'static,
{
    Map(move |unit| {
        let call = handle(unit);
        async move { call.await.into_results().map(|result| vec![result]) }
    })
}

/// Like [`map`], with any number of results for a unit: a `Vec` or an `Option` of them.
///
/// ```
/// use feedmill::{Unit, handler};
///
/// let handler = handler::flat_map(async |unit: Unit| {
///     let text = String::from_utf8_lossy(&unit.body);
///     text.split_whitespace().map(String::from).collect::<Vec<_>>()
/// });
/// ```
pub fn flat_map<F, Fut>(handle: F) -> impl Handler
where
    F: FnOnce(Unit) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output: IntoResults<Vec<Unit>>> + Send + 'static,
{
    Map(move |unit| {
        let call = handle(unit);
        async move { call.await.into_results() }
    })
}

/// What the closure of [`map`] (where `R` is `Unit`) or of [`flat_map`] (`Vec<Unit>`) may return.
///
/// | value | meaning |
/// |---|---|
/// | `String`, `&'static str`, `Vec<u8>`, `Bytes` | A result with that body. |
/// | `serde_json::Value` | A result with that value as compact JSON. |
/// | [`Unit`] | A result with its body, headers and key. |
/// | `Vec` or `Option` of one of these | The results, for `flat_map`. |
/// | `Result` of one of these | An `Err` that is a [`Verdict`] or an [`Answer`] means that. Any other is a failure. |
pub trait IntoResults<R> {
    /// The results, or the answer for a unit that has none.
    fn into_results(self) -> Result<R, Answer>;
}

impl IntoResults<Unit> for Unit {
    /// The unit that came in may be returned, so what describes its delivery is left behind.
    fn into_results(self) -> Result<Unit, Answer> {
        let mut result = Unit::new(self.body);
        (result.headers, result.key) = (self.headers, self.key);
        Ok(result)
    }
}

macro_rules! bodies {
    ($($body:ty),*) => {$(
        impl IntoResults<Unit> for $body {
            fn into_results(self) -> Result<Unit, Answer> {
                Ok(Unit::new(self))
            }
        }
    )*};
}

bodies!(String, &'static str, Vec<u8>, Bytes);

impl IntoResults<Unit> for serde_json::Value {
    fn into_results(self) -> Result<Unit, Answer> {
        Ok(Unit::new(self.to_string()))
    }
}

impl<T: IntoResults<Unit>> IntoResults<Vec<Unit>> for Vec<T> {
    fn into_results(self) -> Result<Vec<Unit>, Answer> {
        self.into_iter().map(T::into_results).collect()
    }
}

impl<T: IntoResults<Unit>> IntoResults<Vec<Unit>> for Option<T> {
    fn into_results(self) -> Result<Vec<Unit>, Answer> {
        self.into_iter().map(T::into_results).collect()
    }
}

impl<R, T: IntoResults<R>, E: Display> IntoResults<R> for Result<T, E> {
    fn into_results(self) -> Result<R, Answer> {
        self.map_err(|error| Answer::Failed(format!("{error:#}")))?
            .into_results()
    }
}

impl<R, T: IntoResults<R>> IntoResults<R> for Result<T, Verdict> {
    fn into_results(self) -> Result<R, Answer> {
        self.map_err(|verdict| verdict.into_answer(1))?
            .into_results()
    }
}

impl<R, T: IntoResults<R>> IntoResults<R> for Result<T, Answer> {
    fn into_results(self) -> Result<R, Answer> {
        self?.into_results()
    }
}

struct Map<F>(F);

#[async_trait]
impl<F, Fut> Handler for Map<F>
where
    F: FnOnce(Unit) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = Result<Vec<Unit>, Answer>> + Send + 'static,
{
    async fn handle(&self, batch: &Batch) -> Answer {
        (self.handle_with_results(batch, &mut Results::default())).await
    }

    async fn handle_with_results(&self, batch: &Batch, results: &mut Results) -> Answer {
        let (handle, results) = (&self.0, &Mutex::new(results));
        let call = move |(index, unit): (usize, Unit)| async move {
            match handle.clone()(unit).await {
                Ok(made) => {
                    let mut results = lock(results);
                    made.into_iter().for_each(|it| results.push(index, it));
                    Answer::Done
                }
                Err(answer) => answer,
            }
        };
        let units = batch.units.iter().cloned().enumerate().collect();
        one_by_one(units, batch.key_hashes(), call).await
    }
}
