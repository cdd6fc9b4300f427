//! The Python and Node SDKs: their own tests, their packages, and their handlers under the binary.

mod monitoring;
mod packages;
mod serving;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::{Finished, Process};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs a program that must succeed.
async fn succeed(folder: &Path, words: &[&str]) -> Finished {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(folder);
    let finished = Process::spawn(command.stdin(Stdio::null())).wait().await;
    assert_eq!(finished.code, Some(0), "{words:?}: {finished:#?}");
    finished
}
