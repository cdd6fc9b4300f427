//! PID 1's duties. Orphans become its children and must be reaped, which cannot be done safely
//! beside a runtime that waits for children of its own. So the real work runs in a second process.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::SignalKind;

use super::Failure;
use super::signals::listen;

/// Runs the same command as a child, passes signals on, reaps, and returns the child's exit code.
///
/// A terminal sends Ctrl-C to a whole process group, so a child in ours would get it twice.
/// Only one that `reads_terminal` has to stay there.
pub(super) async fn run(reads_terminal: bool) -> Result<u8, Failure> {
    let mut ended = listen(SignalKind::child())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut hangup = listen(SignalKind::hangup())?;
    let worker = spawn(reads_terminal)
        .map_err(|error| Failure::failed(format!("cannot start the worker process: {error}")))?;
    loop {
        let signal = tokio::select! {
            _ = terminate.recv() => Signal::TERM,
            _ = interrupt.recv() => Signal::INT,
            _ = hangup.recv() => Signal::HUP,
            _ = ended.recv() => match reap(worker) {
                Some(code) => return Ok(code),
                None => continue,
            },
        };
        // If the worker has just ended, the next turn reaps it.
        let _ = kill_process(worker, signal);
    }
}

fn spawn(reads_terminal: bool) -> io::Result<Pid> {
    let mut args = env::args_os();
    let name = args.next().unwrap_or_default();
    // Without /proc, the name that we were started by is all there is.
    let mut command = Command::new(env::current_exe().unwrap_or_else(|_| name.into()));
    if !reads_terminal {
        command.process_group(0);
    }
    Ok(Pid::from_child(&command.args(args).spawn()?))
}

/// Reaps every child that has ended. If the worker is one, gives its exit code as a shell would.
fn reap(worker: Pid) -> Option<u8> {
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
        if pid == worker {
            let killed = status.terminating_signal().map(|signal| 128 + signal);
            return Some(status.exit_status().or(killed).unwrap_or(1) as u8);
        }
    }
    None
}
