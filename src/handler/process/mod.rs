//! Child processes for `exec`, `coprocess` and `lambda`: starts them, logs their stderr,
//! and ends each one that is no longer needed.

mod exit;
mod group;
pub(super) mod interpreter;
mod output;
mod pipe;
mod pool;
mod program;
mod running;

pub(super) use exit::Exit;
pub(super) use output::{log_stdout, log_stdout_line};
pub(super) use pipe::{Lines, Pipe};
pub(super) use pool::{Child, Exchange, Pool};
pub(crate) use program::Program;
pub(super) use running::{BatchProcesses, Process};
