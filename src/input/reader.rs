//! The taking end of a pass.

use std::sync::Arc;
use std::thread;

use tokio::sync::oneshot;

use super::chunk::Chunk;
use super::command::Program;
use super::error::InputError;
use super::origin::Origin;
use super::outbox::Outbox;
use super::pass::Pass;

/// Input that is being read. Dropping it ends the pass, and tells a program that feeds it to stop.
pub(crate) struct Reader {
    outbox: Arc<Outbox>,
    /// `None` once it has been taken.
    outcome: Option<oneshot::Receiver<Result<Pass, InputError>>>,
    next_pass: Option<Pass>,
    length: Option<u64>,
    program: Option<Arc<Program>>,
}

/// Wakes the reader even if the thread panics or never starts.
struct Closing(Arc<Outbox>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Reader {
    pub(super) fn start(pass: Pass) -> Self {
        let origins = || pass.inputs.iter().map(|input| &input.origin);
        let (sender, outcome) = oneshot::channel();
        let reader = Self {
            outbox: Arc::default(),
            outcome: Some(outcome),
            next_pass: None,
            length: origins().map(Origin::length).sum(),
            program: origins().find_map(|origin| match origin {
                Origin::Program(program) => Some(Arc::clone(program)),
                _ => None,
            }),
        };
        let closing = Closing(Arc::clone(&reader.outbox));
        // Not Tokio's blocking pool, which a runtime waits for: a silent pipe must not hold up our exit.
        let _ = thread::Builder::new().name("input".into()).spawn(move || {
            let closing = closing;
            let _ = sender.send(pass.run(&closing.0));
        });
        reader
    }

    /// Waits for a unit, and returns it with as many more as have arrived. `None` at the end.
    /// An error comes after the units that lie before its cause. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Chunk>, InputError> {
        if let Some(chunk) = self.outbox.take().await {
            return Ok(Some(chunk));
        }
        if let Some(outcome) = &mut self.outcome {
            let outcome = outcome.await;
            self.outcome = None;
            let lost = |_| InputError::new("the thread that reads the input has failed");
            self.next_pass = Some(outcome.map_err(lost)??);
        }
        Ok(None)
    }

    /// In bytes, if that is known.
    pub fn length(&self) -> Option<u64> {
        self.length
    }

    /// About how many of those bytes the chunks so far took up.
    pub fn position(&self) -> u64 {
        self.outbox.bytes_read()
    }

    /// The pass that reads the same units again, once this one has come to its end.
    pub(super) fn next_pass(&mut self) -> Option<Pass> {
        self.next_pass.take()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.outbox.close();
        if let Some(program) = &self.program {
            program.stop();
        }
    }
}
