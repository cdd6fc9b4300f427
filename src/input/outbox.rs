//! Hands units from the thread that cuts them to the task that takes them, one chunk at a time.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use super::chunk::{CHUNK_BYTES, CHUNK_UNITS, Chunk, Place};
use crate::mutex::lock;
use crate::unit::Unit;

#[derive(Default)]
pub(super) struct Outbox {
    state: Mutex<State>,
    taken: Condvar,
    due: Notify,
    bytes_read: AtomicU64,
}

#[derive(Default)]
struct State {
    chunk: Chunk,
    bytes: usize,
    /// The chunk may be taken. It still grows until it is taken or full.
    is_due: bool,
    is_closed: bool,
}

impl State {
    fn is_full(&self) -> bool {
        self.chunk.units.len() >= CHUNK_UNITS || self.bytes >= CHUNK_BYTES
    }
}

impl Outbox {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Adds a unit, and blocks while the chunk is full. False once nobody takes units any more.
    pub fn push(&self, unit: Unit, place: Place) -> bool {
        let mut state = self.state();
        state.bytes += unit.size();
        state.chunk.units.push(unit);
        state.chunk.places.push(place);
        if state.is_full() {
            state.is_due = true;
            self.due.notify_one();
            state = self
                .taken
                .wait_while(state, |state| state.is_full() && !state.is_closed)
                .unwrap_or_else(PoisonError::into_inner);
        }
        !state.is_closed
    }

    /// Lets the units so far go, since the next may be long in coming.
    pub fn release(&self) {
        let mut state = self.state();
        if !state.chunk.units.is_empty() {
            state.is_due = true;
            self.due.notify_one();
        }
    }

    /// Waits for a chunk, or for the outbox to be closed and empty. Cancel-safe.
    pub async fn take(&self) -> Option<Chunk> {
        loop {
            {
                let mut state = self.state();
                if state.is_due || state.is_closed {
                    (state.bytes, state.is_due) = (0, false);
                    self.taken.notify_one();
                    let chunk = mem::take(&mut state.chunk);
                    return (!chunk.units.is_empty()).then_some(chunk);
                }
            }
            self.due.notified().await;
        }
    }

    /// Either side calls this when it is done.
    pub fn close(&self) {
        self.state().is_closed = true;
        self.due.notify_one();
        self.taken.notify_one();
    }

    pub fn count_read(&self, bytes: usize) {
        self.bytes_read.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }
}
