//! What a database does for the shared logic. Each step covers many rows, since it may be a round trip.

use super::rows::{
    Chunk, Digest, Lane, LaneState, Lease, NewLane, StoredWait, Time, TombstoneGroup, Totals,
};
use crate::store::error::StoreError;

/// One scope, in one transaction. If that writes, no other changes the scope meanwhile.
///
/// A read sees each earlier write. Reads that are joined may travel together.
pub trait Tables {
    type Error: From<StoreError>;

    /// One time serves the whole transaction.
    fn now(&self) -> Time;

    /// As they were when the transaction began.
    fn totals(&self) -> Totals;

    /// It may be held back until the next read or the commit, which then has its error.
    fn write(&self, write: Write) -> Result<(), Self::Error>;

    async fn number(&self, which: Number) -> Result<Option<i64>, Self::Error>;

    /// The lanes that have these numbers or these keys. One may come twice.
    async fn states(
        &self,
        lanes: &[i64],
        digests: &[Digest],
    ) -> Result<Vec<LaneState>, Self::Error>;

    async fn lanes(&self, which: Lanes, limit: i64) -> Result<Vec<Lane>, Self::Error>;

    /// Those of these lanes that have a worker whose lease has not run out.
    async fn leased(&self, lanes: &[i64]) -> Result<Vec<i64>, Self::Error>;

    /// Each chunk that overlaps a span, once. Its data is left empty if one span removes all of it.
    async fn touched_chunks(&self, spans: &[Span]) -> Result<Vec<Chunk>, Self::Error>;

    /// The data of the chunks in each window, in order, with the index of the window.
    /// It ends with the chunk that brings the data to `bytes`.
    async fn chunks(
        &self,
        windows: &[Window],
        bytes: i64,
    ) -> Result<Vec<(usize, Vec<u8>)>, Self::Error>;

    /// The data of the groups in these ranges.
    async fn tombstones(&self, ranges: &[GroupRange]) -> Result<Vec<Vec<u8>>, Self::Error>;
}

pub enum Number {
    LastSerial {
        worker: i64,
    },
    UnitsWithoutKey,
    /// Those of the lanes that have this key or wait for it.
    UnitsOf(Digest),
    TombstoneGroups(Expired),
}

pub enum Lanes {
    /// The free ones that are due by then, earliest first.
    DueBy(Time),
    /// The free ones that have this key or wait for it, earliest first.
    FreeOf(Digest),
    /// By number: all, or those that have this key or wait for it.
    After(i64, Option<Digest>),
    /// Those that have a key, fullest first.
    Fullest,
    /// Those that have none, earliest first.
    WithoutKey,
}

/// Positions in a lane, with both ends.
#[derive(Clone, Copy)]
pub struct Span {
    pub lane: i64,
    pub from: i64,
    pub to: i64,
    pub is_removed: bool,
}

/// The first chunk that ends beyond `after`, and those that begin less than `units` beyond its end.
#[derive(Clone, Copy)]
pub struct Window {
    pub lane: i64,
    pub after: i64,
    pub units: i64,
}

/// The groups that overlap `from..=to`. None of them begins below `floor`.
#[derive(Clone, Copy)]
pub struct GroupRange {
    pub floor: i64,
    pub from: i64,
    pub to: i64,
}

/// Which groups of tombstones.
#[derive(Clone, Copy)]
pub enum Expired {
    /// Those that lie wholly from the first number on, and below the second.
    Between(i64, i64),
    MadeBy(Time),
}

/// No list names a row twice.
pub enum Write {
    Totals(Totals),
    /// Saves a worker's serial, and when its lease ends.
    Renew(Lease, Time),
    /// Removes the workers whose leases ended before this.
    ForgetWorkers(Time),
    /// Frees the lanes that this worker took after this serial.
    FreeAfter(Lease),
    /// Frees the lanes of all other workers whose leases have run out.
    FreeExpired {
        except: i64,
    },
    Lease(Lease, Vec<i64>),
    Release(Vec<(i64, StoredWait)>),
    /// Gives the default wait to the lanes that wait for these keys.
    Wake(Vec<Digest>),
    /// All lanes, or those that have this key or wait for it.
    MakeDue(Option<Digest>),
    AddLanes(Vec<NewLane>),
    /// Each is a lane, its units and its positions.
    ResizeLanes(Vec<[i64; 3]>),
    RemoveLanes(Vec<i64>),
    AddChunks(Vec<Chunk>),
    /// Each is a lane, and the chunk's last position.
    RemoveChunks(Vec<[i64; 2]>),
    RemoveAllUnits,
    AddTombstones(Vec<TombstoneGroup>),
    RemoveTombstones(Expired),
}
