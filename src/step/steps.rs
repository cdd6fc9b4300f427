//! A pipeline's steps: how they are put together, and how a run of units goes through them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::chain::{Chain, StepInput, Stepped};
use super::decode::Decoding;
use super::jq::{Program, ProgramError};
use super::thread::{STACK_LIMIT, StepThread};
use crate::feed::Credit;
use crate::unit::Unit;

/// How long units that are done may wait for the rest of their run.
const TURN: Duration = Duration::from_millis(20);
/// What a program may use of a stack whose size is not known.
const BORROWED_STACK: usize = 512 << 10;

/// A pipeline's steps. Give them to [`Pipeline::steps`](crate::Pipeline::steps).
///
/// They run in the order decode, transform, filter, however they were added. Programs are jq,
/// and see `$id`, `$key` and `$headers`. A unit on which a step fails is dead-lettered as it arrived.
///
/// ```
/// use feedmill::step::{Decoding, Steps};
///
/// let steps = Steps::new()
///     .decode([Decoding::Sns])
///     .transform(".Records[] | {event: .eventName, key: .s3.object.key}")?
///     .filter(r#".key | endswith(".csv")"#)?;
/// # Ok::<(), feedmill::step::ProgramError>(())
/// ```
///
/// A program that passes a limit is stopped by unwinding, so do not build with `panic = "abort"`.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Steps {
    chain: Arc<Chain>,
    thread: StepThread,
    is_inline: bool,
}

impl Steps {
    /// No steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes these layers off each body, the outermost first.
    pub fn decode(self, layers: impl IntoIterator<Item = Decoding>) -> Self {
        self.with(|chain| chain.decode = layers.into_iter().collect())
    }

    /// Replaces each unit with the program's outputs: a string as its text, and anything else as JSON.
    pub fn transform(self, program: &str) -> Result<Self, ProgramError> {
        Ok(self.with_transform(Some(Program::compile(program)?)))
    }

    /// Drops each unit for which the condition is false or null.
    pub fn filter(self, condition: &str) -> Result<Self, ProgramError> {
        Ok(self.with_filter(Some(Program::compile(condition)?)))
    }

    /// The processor time that the programs may take for one unit. The default is 2 s.
    pub fn timeout(self, time: Duration) -> Self {
        self.with(|chain| chain.timeout = Some(time))
    }

    /// For a simulation, whose clock and order a second thread would upset.
    #[doc(hidden)]
    pub fn on_calling_thread(mut self) -> Self {
        self.is_inline = true;
        self
    }

    pub(crate) fn with_transform(self, program: Option<Program>) -> Self {
        self.with(|chain| chain.transform = program)
    }

    pub(crate) fn with_filter(self, program: Option<Program>) -> Self {
        self.with(|chain| chain.filter = program)
    }

    /// Puts the program of `redrive --transform` before the other steps.
    pub(crate) fn with_mend(self, program: Option<Program>) -> Self {
        self.with(|chain| chain.mend = program)
    }

    fn with(mut self, change: impl FnOnce(&mut Chain)) -> Self {
        change(Arc::make_mut(&mut self.chain));
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        let chain = &*self.chain;
        chain.decode.is_empty()
            && chain.mend.is_none()
            && chain.transform.is_none()
            && chain.filter.is_none()
    }

    /// Works through the first units on another thread, and through at least one. It stops early once it has
    /// made `room` units or bytes, or has taken long enough to keep those that are done waiting.
    /// Dropping the future drops its results.
    pub(crate) async fn run(
        &self,
        pipeline: &str,
        units: Vec<StepInput>,
        room: Credit,
    ) -> Vec<Stepped> {
        if self.is_inline {
            let turn = Duration::MAX;
            return work(&self.chain, pipeline, &units, room, turn, BORROWED_STACK);
        }
        let (chain, pipeline) = (Arc::clone(&self.chain), pipeline.to_owned());
        let job = move || work(&chain, &pipeline, &units, room, TURN, STACK_LIMIT);
        self.thread.run(job).await
    }
}

fn work(
    chain: &Chain,
    pipeline: &str,
    inputs: &[StepInput],
    room: Credit,
    turn: Duration,
    stack: usize,
) -> Vec<Stepped> {
    let (started, mut made, mut bytes) = (Instant::now(), 0, 0);
    let mut done = Vec::with_capacity(inputs.len());
    for input in inputs {
        let stepped = chain.apply(pipeline, input, stack);
        let mut is_full = false;
        if let Stepped::Replaced { units, .. } = &stepped {
            made += units.len();
            bytes += units.iter().map(Unit::size).sum::<usize>();
            is_full = made >= room.units || bytes >= room.bytes;
        }
        done.push(stepped);
        if is_full || started.elapsed() > turn {
            break;
        }
    }
    done
}
