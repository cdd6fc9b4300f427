//! A scratch folder in which the built binary runs.

use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Finished, Process, closed_port};

/// What the binary would otherwise take from whoever runs the tests.
const NOT_INHERITED: [&str; 7] = [
    "FEEDMILL_CONFIG",
    "STATE_DIRECTORY",
    "RUST_LOG",
    "NOTIFY_SOCKET",
    "WATCHDOG_USEC",
    "AWS_PROFILE",
    "AWS_SESSION_TOKEN",
];

/// A folder with a `feedmill.toml`, deleted on drop.
pub struct Project {
    folder: TempDir,
    /// Stands for the user's own state folder.
    state_home: TempDir,
}

impl Project {
    /// A folder with this `feedmill.toml`.
    pub fn new(config: &str) -> Self {
        let project = Self::empty();
        project.write("feedmill.toml", config);
        project
    }

    /// A folder with nothing in it.
    pub fn empty() -> Self {
        Self {
            folder: TempDir::with_prefix("project-").unwrap(),
            state_home: TempDir::with_prefix("state-").unwrap(),
        }
    }

    /// The folder.
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    /// The path of a file in it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Writes a file, and makes its folder if need be.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// A file's text, which is empty if there is no such file yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// A file's lines.
    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).lines().map(String::from).collect()
    }

    /// The binary's command line, to adjust and give to [`Process::spawn`].
    /// It runs in the folder with no input, and cannot reach the real AWS.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_feedmill"));
        command
            .args(arguments)
            .current_dir(self.dir())
            .env("XDG_STATE_HOME", self.state_home.path())
            .stdin(Stdio::null());
        for name in NOT_INHERITED {
            command.env_remove(name);
        }
        command.envs([
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ACCESS_KEY_ID", "testing"),
            ("AWS_SECRET_ACCESS_KEY", "testing"),
            ("AWS_REGION", "us-east-1"),
            (
                "AWS_ENDPOINT_URL",
                &format!("http://127.0.0.1:{}", closed_port()),
            ),
        ]);
        command
    }

    /// Starts the binary.
    pub fn spawn(&self, arguments: &[&str]) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    /// Runs the binary to its end.
    pub async fn run(&self, arguments: &[&str]) -> Finished {
        self.spawn(arguments).wait().await
    }

    /// Runs the binary to its end, with `input` on its stdin.
    pub async fn run_with_input(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Finished {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).unwrap();
        file.rewind().unwrap();
        Process::spawn(self.command(arguments).stdin(file))
            .wait()
            .await
    }
}
