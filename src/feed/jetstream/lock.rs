//! Locking that ignores poison.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No code here leaves a value half changed, so a poisoned lock is still good.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
