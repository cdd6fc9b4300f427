//! Notices when retention overtakes a partition while its worker has it.

use std::time::Duration;

use tokio::time::Instant;

use super::loss;
use super::tenure::Tenure;
use crate::feed::jetstream::bucket;
use crate::feed::jetstream::fault::Result;

/// The server is asked at most this often, however often the queue fills.
const INTERVAL: Duration = Duration::from_secs(1);

pub struct Lookout {
    /// The partition has every sequence of the stream.
    is_dense: bool,
    /// An entry that is known to be waiting.
    witness: Option<u64>,
    /// An entry that was waiting, and will not come.
    passed_over: Option<u64>,
    /// The gap before the next entry has been reported already.
    has_reported: bool,
    looked: Option<Instant>,
}

impl Lookout {
    pub fn new(is_dense: bool) -> Self {
        Self {
            is_dense,
            witness: None,
            passed_over: None,
            has_reported: false,
            looked: None,
        }
    }

    /// Notes that the entry at `offset` came next after the one at `before`.
    pub fn came(&mut self, before: u64, offset: u64) {
        let witness = self.witness.take_if(|it| *it <= offset);
        let is_known = std::mem::take(&mut self.has_reported);
        let expected = (self.is_dense && !is_known)
            .then_some(before + 1)
            .or(witness);
        self.passed_over = self.passed_over.or(expected.filter(|it| *it < offset));
    }

    /// The consumer has nothing more to send.
    pub fn drained(&mut self) {
        self.passed_over = self.passed_over.or(self.witness.take());
    }

    /// Retention can overtake a partition that has no pull open. So its next entry is
    /// noted when pulling stops, and looked for before pulling goes on after a long stop.
    pub async fn between_pulls(&mut self, tenure: &Tenure, is_resuming: bool) -> Result<()> {
        let is_early = self.looked.is_some_and(|at| at.elapsed() < INTERVAL);
        if is_early || is_resuming != self.witness.is_some() {
            return Ok(());
        }
        if !is_resuming {
            let api = tenure.broker().api().await?;
            let next = tenure.ledger().newest().stream_seq + 1;
            let entry = api.next_entry(next, tenure.filters()).await?;
            self.witness = entry.map(|entry| entry.seq);
        } else if report(tenure, self.witness).await? {
            (self.witness, self.has_reported) = (None, true);
        }
        self.looked = Some(Instant::now());
        Ok(())
    }

    /// Reports an entry that was passed over, unless it was deleted singly or purged.
    pub async fn explain(&mut self, tenure: &Tenure) -> Result<()> {
        if self.passed_over.is_some() {
            report(tenure, self.passed_over).await?;
            self.passed_over = None;
        }
        Ok(())
    }
}

/// Returns whether the entry at this offset is lost.
async fn report(tenure: &Tenure, witness: Option<u64>) -> Result<bool> {
    let (broker, durable) = (tenure.broker(), &tenure.membership().durable().name);
    let api = broker.api().await?;
    let stream = api.info().await?;
    let lost = loss::behind(&api, &stream, tenure.since(), witness).await?;
    bucket::share_loss(broker, &api, &stream, durable, lost.clone()).await;
    let is_lost = lost.is_some();
    tenure.queue().report_dropped(lost);
    Ok(is_lost)
}
