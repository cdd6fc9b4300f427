//! The model of an output feed, which goes down, and refuses some results for now and some for good.

use feedmill::feed::{Failures, Publisher};
use feedmill::{FeedError, Unit, async_trait};
use tokio::time::Instant;

use super::network::Link;
use super::plan::Nature;
use super::stages::{number, place};
use super::world::State;

pub struct ModelOutput(pub Link);

#[async_trait]
impl Publisher for ModelOutput {
    async fn publish(&self, results: &[Unit]) -> Result<Failures, FeedError> {
        let Link { worker, .. } = self.0;
        let store = |state: &mut State| {
            if state.output_down_until > Some(Instant::now()) {
                state.processes[worker].trouble(Default::default());
                return Err(FeedError::retry("output", "it is down"));
            }
            let (mut failures, mut failed) = (Failures::new(), Vec::new());
            for (index, result) in results.iter().enumerate() {
                let unit = number(result);
                state.check_answer_counts(worker, unit);
                let error = match state.plan.units[unit].nature {
                    Nature::Refused => {
                        state.blame_if_alone(worker, &[unit], state.plan.retry.attempts);
                        Some(FeedError::skip("output", "it is too large"))
                    }
                    // A file takes all of a write or none of it.
                    _ if state.plan.stages.in_input_order => None,
                    _ => self.0.entry_fails(state),
                };
                match error {
                    Some(error) => {
                        failures.push((index, error));
                        failed.push(unit);
                    }
                    None => state.store_result(unit, place(result), &failed),
                }
            }
            Ok(failures)
        };
        self.0.ask(store).await?
    }
}

impl State {
    /// `failed` are the units with an earlier result in this write that was not stored.
    fn store_result(&mut self, unit: usize, place: usize, failed: &[usize]) {
        self.log(format_args!("result {place} of unit {unit} is stored"));
        self.check_result(unit, failed);
        self.records[unit].missing_results.remove(&place);
        self.note_if_done(unit);
    }
}
