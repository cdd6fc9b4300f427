//! Measures the time, memory and stack that one unit's programs use, and stops them at a limit.
//!
//! jaq cannot be cancelled, and a program can catch any error. So a limit unwinds the stack,
//! without the panic hook, up to [`within`]. The counts are the thread's, since jaq makes values
//! through traits that pass no context.

use std::cell::Cell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::failure::StepFailure;

pub(super) const DEFAULT_TIME: Duration = Duration::from_secs(2);
/// The most bytes in a decoded body, in a string, and in all the outputs for one unit.
pub(super) const MAX_BYTES: usize = 64 << 20;
pub(super) const MAX_OUTPUTS: u64 = 100_000;
pub(super) const MAX_NESTING: usize = 512;
const MAX_MEMORY: usize = 256 << 20;
/// The work between two looks at the clock, which is a system call. Most units never get that far.
const FUEL: usize = 8192;
/// Touching this many bytes counts as one piece of work.
const BYTES_PER_FUEL: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) enum Limit {
    Time(Duration),
    Memory,
    Recursion,
    Nesting,
    String,
    Path,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time) => write!(f, "it ran for over {}", humantime::format_duration(*time)),
            Self::Memory => write!(f, "it needs over {} MiB of memory", MAX_MEMORY >> 20),
            Self::Recursion => f.write_str("it recurses too deeply"),
            Self::Nesting => write!(f, "a value is nested over {MAX_NESTING} deep"),
            Self::String => write!(f, "a string is over {} MiB", MAX_BYTES >> 20),
            Self::Path => f.write_str("a path is too long, or needs too much memory"),
        }
    }
}

/// What one unit may use.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    /// Processor time, so that a busy or suspended machine rejects no unit.
    pub time: Duration,
    pub stack: usize,
}

struct Meter {
    allowance: Cell<Allowance>,
    fuel: Cell<usize>,
    started: Cell<Option<Duration>>,
    stack_base: Cell<usize>,
    held: Cell<usize>,
    /// The most that may be held, and the limit that this stands for.
    ceiling: Cell<(usize, Limit)>,
}

thread_local! {
    static METER: Meter = const {
        Meter {
            allowance: Cell::new(Allowance { time: Duration::MAX, stack: usize::MAX }),
            fuel: Cell::new(FUEL),
            started: Cell::new(None),
            stack_base: Cell::new(0),
            held: Cell::new(0),
            ceiling: Cell::new((MAX_MEMORY, Limit::Memory)),
        }
    };
}

impl Meter {
    #[inline]
    fn spend(&self, work: usize) {
        match self.fuel.get().checked_sub(work) {
            Some(left) => self.fuel.set(left),
            None => self.check_clock(),
        }
    }

    #[cold]
    fn check_clock(&self) {
        self.fuel.set(FUEL);
        let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let started = self.started.get().unwrap_or(now);
        self.started.set(Some(started));
        let time = self.allowance.get().time;
        if now.saturating_sub(started) > time {
            stop(Limit::Time(time));
        }
    }
}

/// Does one unit's work. A panic in jaq fails that unit too.
pub(super) fn within<T>(
    allowance: Allowance,
    work: impl FnOnce() -> Result<T, StepFailure>,
) -> Result<T, StepFailure> {
    METER.with(|meter| {
        meter.allowance.set(allowance);
        meter.fuel.set(FUEL);
        meter.started.set(None);
        meter.stack_base.set(stack_address());
        meter.held.set(0);
        meter.ceiling.set((MAX_MEMORY, Limit::Memory));
    });
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|cause| {
        Err(match cause.downcast_ref::<Limit>() {
            Some(limit) => StepFailure::new(limit),
            None => StepFailure::new("the jq interpreter broke on this unit"),
        })
    })
}

#[cold]
pub(super) fn stop(limit: Limit) -> ! {
    resume_unwind(Box::new(limit))
}

#[inline]
fn stack_address() -> usize {
    let marker = 0u8;
    (&raw const marker).addr()
}

/// Counts one step of a program, and looks at the stack.
#[inline]
pub(super) fn step() {
    METER.with(|meter| {
        meter.spend(1);
        if meter.stack_base.get().abs_diff(stack_address()) > meter.allowance.get().stack {
            stop(Limit::Recursion);
        }
    });
}

/// Counts the work of going through so many bytes.
#[inline]
pub(super) fn touch(bytes: usize) {
    METER.with(|meter| meter.spend(1 + bytes / BYTES_PER_FUEL));
}

/// Lets `work` hold at most so many more bytes than are held now.
pub(super) fn with_room<T>(bytes: usize, limit: Limit, work: impl FnOnce() -> T) -> T {
    let (held, before) = METER.with(|meter| (meter.held.get(), meter.ceiling.get()));
    if held + bytes < before.0 {
        METER.with(|meter| meter.ceiling.set((held + bytes, limit)));
    }
    let result = work();
    METER.with(|meter| meter.ceiling.set(before));
    result
}

#[inline]
pub(super) fn hold(bytes: usize) {
    METER.with(|meter| {
        meter.spend(1);
        meter.held.set(meter.held.get().saturating_add(bytes));
        let (most, limit) = meter.ceiling.get();
        if meter.held.get() > most {
            stop(limit);
        }
    });
}

#[inline]
pub(super) fn release(bytes: usize) {
    METER.with(|meter| meter.held.set(meter.held.get().saturating_sub(bytes)));
}

/// Counts as so many bytes of memory while it lives, and takes none itself.
pub(super) struct Weight<const BYTES: usize>(());

impl<const BYTES: usize> Default for Weight<BYTES> {
    #[inline]
    fn default() -> Self {
        hold(BYTES);
        Self(())
    }
}

impl<const BYTES: usize> Clone for Weight<BYTES> {
    #[inline]
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<const BYTES: usize> Drop for Weight<BYTES> {
    #[inline]
    fn drop(&mut self) {
        release(BYTES);
    }
}
