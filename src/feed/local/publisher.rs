//! Appends units, as far as the disk has room.

use std::sync::Arc;

use async_trait::async_trait;

use super::chunk::{Chunk, ChunkWriter};
use super::database::{Durability, Tx};
use super::error::{Result, StoreError};
use super::log::Log;
use super::store::Store;
use crate::feed::{Failures, FeedError, Publisher};
use crate::sqlite::space::{Origin, Space};
use crate::unit::Unit;

pub(super) struct LocalPublisher(pub Arc<Store>);

#[async_trait]
impl Publisher for LocalPublisher {
    async fn publish(&self, units: &[Unit]) -> Result<Failures, FeedError> {
        let Self(store) = self;
        let mut writer = ChunkWriter::default();
        let mut failures = Failures::new();
        for (index, unit) in units.iter().enumerate() {
            if let Err(cause) = writer.push(unit) {
                failures.push((index, FeedError::skip(&store.name, cause)));
            }
        }
        let chunks = writer.chunks;
        let Some(origin) = units.first().map(Origin::of).filter(|_| !chunks.is_empty()) else {
            return Ok(failures);
        };
        let mut call = store.creating(move |database| {
            database.empty_wal_if_space_is_low()?;
            database.write(Durability::PowerLoss, |tx| append(tx, &chunks, origin))
        });
        if let Some((stored, error)) = call.answer().await? {
            let error = store.explain(&error);
            let is_packed =
                |index: &usize| failures.binary_search_by_key(index, |(at, _)| *at).is_err();
            let unstored = (0..units.len()).filter(is_packed).skip(stored);
            let unstored: Failures = unstored.map(|index| (index, error.clone())).collect();
            failures.extend(unstored);
            failures.sort_by_key(|(index, _)| *index);
        }
        Ok(failures)
    }
}

/// Stores the first chunks that fit, since a large call might otherwise never succeed.
/// If that is not all, returns how many entries it was, and why.
fn append(tx: &Tx<'_>, chunks: &[Chunk], origin: Origin) -> Result<Option<(usize, StoreError)>> {
    let space = Space::of(tx.folder)?;
    let mut bytes = 0;
    let fitting = chunks.iter().take_while(|chunk| {
        bytes += chunk.data.len() as u64;
        bytes <= space.allowance(origin)
    });
    let (stored, rest) = chunks.split_at(fitting.count());
    let full = StoreError::NearlyFull {
        free: space.free(),
        reserve: space.kept_from(origin),
    };
    if stored.is_empty() {
        return Err(full);
    }
    Log::of(tx).append(stored)?;
    let entries = stored.iter().map(|chunk| chunk.entries as usize).sum();
    Ok((!rest.is_empty()).then_some((entries, full)))
}
