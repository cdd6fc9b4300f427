//! A program whose output is an input. That counts as whole only if the program exits 0.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::process::{Child, Command, ExitStatus};
use std::sync::Mutex;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::mutex::lock;

pub(super) struct Program {
    output: PipeReader,
    child: Mutex<Child>,
}

impl Program {
    pub fn start(program: &OsString, args: &[OsString]) -> io::Result<Self> {
        let (output, stdout) = io::pipe()?;
        let child = Command::new(program).args(args).stdout(stdout).spawn()?;
        Ok(Self {
            output,
            child: Mutex::new(child),
        })
    }

    /// Tells it to stop, unless it has ended.
    pub fn stop(&self) {
        let mut child = lock(&self.child);
        if matches!(child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&child), Signal::TERM);
        }
    }

    /// Reaps it only under the lock, so that `stop` neither waits nor signals a reused id.
    fn wait(&self) -> io::Result<ExitStatus> {
        let pid = Pid::from_child(&lock(&self.child));
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), options));
        lock(&self.child).wait()
    }
}

impl Read for &Program {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (&self.output).read(buffer)?;
        if length == 0 {
            // A program that died may have left half a line, which must not become a unit.
            let status = self.wait()?;
            if !status.success() {
                return Err(io::Error::other(format!("it ended with {status}")));
            }
        }
        Ok(length)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.stop();
    }
}
