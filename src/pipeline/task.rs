//! Room for one background call.

use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

/// Starting another call drops the one before, with any result that has not been taken.
pub(super) struct Task<T>(Option<AbortOnDropHandle<T>>);

impl<T: Send + 'static> Task<T> {
    pub const NONE: Self = Self(None);

    pub fn start(&mut self, call: impl Future<Output = T> + Send + 'static) {
        self.0 = Some(AbortOnDropHandle::new(tokio::spawn(call)));
    }

    pub fn cancel(&mut self) {
        self.0 = None;
    }

    /// The call's result, or `None` at once if there is no call. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<T, JoinError>> {
        let result = self.0.as_mut()?.await;
        self.0 = None;
        Some(result)
    }
}
