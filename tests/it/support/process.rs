//! A running `feedmill`: its signals, its logs and its end.

use std::process::{Child, Command};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::eventually;

/// A child process. Dropping it kills it, and shows its log if the test is failing.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts `command`, and keeps its output.
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        let child = command.spawn().expect("the program starts");
        Self {
            child,
            stdout,
            stderr,
        }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends a signal, such as `Signal::TERM`. It must still be running.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "the process ended before {signal:?}");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// What it has written to stdout so far.
    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    /// What it has written to stderr so far.
    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }

    /// Its log lines so far that have this `event`.
    pub fn events(&self, event: &str) -> Vec<Value> {
        events(&self.stderr(), event)
    }

    /// Waits for the first log line with this `event`.
    pub async fn event(&mut self, event: &str) -> Value {
        self.log_line(&format!("the event `{event}`"), |line| {
            line["event"] == event
        })
        .await
    }

    /// Waits for the first log line that `matches`, and fails at once if the process ends without one.
    pub async fn log_line(&mut self, what: &str, matches: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || {
            let running = self.is_running();
            let found = json_lines(&self.stderr()).find(&matches);
            assert!(
                running || found.is_some(),
                "the process ended without {what}"
            );
            found
        })
        .await
    }

    /// Waits until `condition` holds, and fails at once if the process ends first.
    pub async fn until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        eventually(what, async || {
            let (running, holds) = (self.is_running(), condition());
            assert!(running || holds, "the process ended before {what}");
            holds.then_some(())
        })
        .await;
    }

    /// Waits for its end.
    pub async fn wait(mut self) -> Finished {
        let status = eventually("the process to end", async || {
            self.child.try_wait().unwrap()
        })
        .await;
        Finished {
            code: status.code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    /// Sends a signal and waits for its end.
    pub async fn stop(mut self, signal: Signal) -> Finished {
        self.signal(signal);
        self.wait().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- stderr of process {}\n{}", self.id(), self.stderr());
        }
    }
}

/// What a process left.
#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    /// Its data.
    pub stdout: String,
    /// Its log.
    pub stderr: String,
}

impl Finished {
    /// Asserts the exit code.
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "wrong exit code; stderr:\n{}",
            self.stderr
        );
        self
    }

    /// Its log lines that have this `event`.
    pub fn events(&self, event: &str) -> Vec<Value> {
        events(&self.stderr, event)
    }
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into_owned()
}

fn json_lines(log: &str) -> impl Iterator<Item = Value> {
    log.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
}

fn events(log: &str, event: &str) -> Vec<Value> {
    json_lines(log)
        .filter(|line| line["event"] == event)
        .collect()
}
