//! The Tokio runtime that a command runs on.

use std::num::NonZeroUsize;
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Resource, getrlimit, setrlimit};

use super::Failure;

/// Longer than the pause between an idle local feed's calls, or each would start a thread.
const KEEP_THREADS: Duration = Duration::from_secs(60);

/// A blocking read of stdin may never return, and must not hold up the exit.
const LAST_READ: Duration = Duration::from_millis(250);

/// Room for thousands of pipelines. Handlers inherit the limit, and some programs close every
/// possible descriptor as they start, so it is not raised to a hard limit that may be a billion.
const OPEN_FILES: u64 = 65_536;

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
    raise_open_files_limit();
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

fn raise_open_files_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit
        .maximum
        .map_or(OPEN_FILES, |hard| hard.min(OPEN_FILES));
    if limit.current.is_some_and(|soft| soft < wanted) {
        limit.current = Some(wanted);
        // If this is refused, the error for a file that cannot be opened names the limit.
        let _ = setrlimit(Resource::Nofile, limit);
    }
}
