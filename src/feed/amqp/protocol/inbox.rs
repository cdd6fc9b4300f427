//! Where one subscription's chunks wait, within a limit on their bytes.
//!
//! The connection never waits for room, since that would hold up its other subscriptions. A stream
//! can be read again, so at the limit the inbox drops that chunk and all later ones.

use std::collections::VecDeque;
use std::sync::Mutex;

use tokio::sync::Notify;

use super::chunk::Chunk;
use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::mutex::lock;

pub(super) struct Inbox {
    limit: usize,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    chunks: VecDeque<Chunk>,
    /// The weight of those chunks, and of the one that was taken last.
    bytes: usize,
    taken_bytes: usize,
    is_dropping: bool,
    fault: Option<Fault>,
}

impl Inbox {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            state: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// Whether the chunk that is arriving is to be kept.
    pub fn admits(&self) -> bool {
        let mut state = lock(&self.state);
        if state.bytes > self.limit {
            state.is_dropping = true;
            self.changed.notify_one();
        }
        !state.is_dropping
    }

    pub fn push(&self, chunk: Chunk) {
        let mut state = lock(&self.state);
        state.bytes += chunk.weight();
        state.chunks.push_back(chunk);
        drop(state);
        self.changed.notify_one();
    }

    /// The oldest chunk. The caller has finished with the one before.
    pub fn take(&self) -> Option<Chunk> {
        let mut state = lock(&self.state);
        let chunk = state.chunks.pop_front();
        state.bytes -= state.taken_bytes;
        state.taken_bytes = chunk.as_ref().map_or(0, Chunk::weight);
        chunk
    }

    /// Whether it has dropped a chunk, so that no more will come.
    pub fn is_dropping(&self) -> bool {
        lock(&self.state).is_dropping
    }

    /// Whether it has dropped a chunk, and all before that one have been taken.
    pub fn is_used_up(&self) -> bool {
        let state = lock(&self.state);
        state.is_dropping && state.chunks.is_empty()
    }

    /// Drops what it holds, and whatever else comes.
    pub fn discard(&self) {
        let mut state = lock(&self.state);
        state.is_dropping = true;
        state.chunks.clear();
    }

    pub fn fail(&self, fault: Fault) {
        lock(&self.state).fault.get_or_insert(fault);
        self.changed.notify_one();
    }

    /// Fails if the subscription has ended.
    pub fn check(&self) -> Result<()> {
        lock(&self.state).fault.clone().map_or(Ok(()), Err)
    }

    /// Returns once anything has happened since it last did. Cancel-safe.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::super::chunk::ChunkHeader;
    use super::*;

    #[test]
    fn it_holds_its_limit_and_one_chunk_and_leaves_no_hole() {
        let header = ChunkHeader::parse(&[&[0x50][..], &[0; 47]].concat()).unwrap();
        let inbox = Inbox::new(2500);
        let offer = || {
            let data = Some(vec![0; 1000]);
            inbox.admits().then(|| inbox.push(Chunk { header, data }))
        };
        assert_eq!((0..5).filter_map(|_| offer()).count(), 3);
        assert!(inbox.take().is_some() && inbox.take().is_some() && !inbox.is_used_up());
        assert_eq!(offer(), None);
        assert!(inbox.take().is_some() && inbox.is_used_up());
    }
}
