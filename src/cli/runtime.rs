//! The Tokio runtime that a command runs on.

use std::num::NonZeroUsize;
use std::time::Duration;
use std::{env, thread};

use super::Failure;

/// Longer than the pause between an idle local feed's chores, or each would start a thread.
const KEEP_THREADS: Duration = Duration::from_secs(60);

/// A blocking read of stdin may never return, and must not hold up the exit.
const LAST_READ: Duration = Duration::from_millis(250);

/// Runs a command that has at most one pipeline.
pub(super) fn block_on<T>(command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    block_on_pipelines(1, command)
}

/// Gives each pipeline a thread, as far as there are cores. A pipeline whose tasks
/// move between threads is slower, and takes more memory.
pub(super) fn block_on_pipelines<T>(
    pipelines: usize,
    command: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if env::var_os("TOKIO_WORKER_THREADS").is_none() {
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        builder.worker_threads(pipelines.clamp(1, cores));
    }
    let runtime = builder
        .thread_keep_alive(KEEP_THREADS)
        .enable_all()
        .build()
        .map_err(|error| Failure::failed(format!("cannot start the runtime: {error}")))?;
    let result = runtime.block_on(command);
    runtime.shutdown_timeout(LAST_READ);
    result
}
