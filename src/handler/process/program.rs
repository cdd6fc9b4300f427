//! The program that a handler runs, and how it is found.

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::Stdio;

use rustix::fs::{Access, access};
use tokio::process::Command;

use super::interpreter;

/// A program and its surroundings.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Program {
    /// The program, then its arguments. No shell reads them.
    pub command: Vec<String>,
    /// Variables to add to the inherited environment.
    pub env: Vec<(String, String)>,
    /// The working directory. Empty means ours.
    pub cwd: PathBuf,
    /// Variables to remove from the inherited environment. `env` may set them again.
    pub hidden_env: Vec<String>,
}

/// Leaves `env` out, since its values may be secrets.
impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Program")
            .field("command", &self.command)
            .field("cwd", &self.cwd)
            .finish_non_exhaustive()
    }
}

impl Program {
    /// Says why the program cannot be run, if it cannot.
    pub fn check(&self) -> Result<(), String> {
        self.check_program()?;
        self.check_script()
    }

    /// An interpreter starts well without its script, and then fails as if a unit were at fault.
    pub fn check_script(&self) -> Result<(), String> {
        let Some(script) = interpreter::script(&self.command) else {
            return Ok(());
        };
        // Some shells look for a script in PATH too.
        let search = self.search_path();
        let folders = std::iter::once(PathBuf::new()).chain(env::split_paths(&search));
        let mut places = folders.map(|folder| self.cwd.join(folder).join(script));
        if places.any(|path| path.try_exists().unwrap_or(true)) {
            return Ok(());
        }
        Err(format!(
            "the script {} does not exist, so `{}` cannot run it",
            self.cwd.join(script).display(),
            self.name()
        ))
    }

    fn check_program(&self) -> Result<(), String> {
        let name = self.name();
        if name.is_empty() {
            return Err("`command` names no program".into());
        }
        if self.command.iter().any(|word| word.contains('\0')) {
            return Err("`command` holds a NUL character".into());
        }
        if !self.folder().is_dir() {
            return Err(format!(
                "the working directory {} is not a folder",
                self.cwd.display()
            ));
        }
        if name.contains('/') {
            return runnable(&self.path());
        }
        let search = self.search_path();
        let candidates = env::split_paths(&search).map(|folder| self.cwd.join(folder).join(name));
        let found: Vec<_> = candidates
            .filter(|path| path.is_file())
            .map(|p| runnable(&p))
            .collect();
        if found.iter().any(Result::is_ok) {
            return Ok(());
        }
        found.into_iter().next().unwrap_or_else(|| {
            let hint = if self.cwd.join(name).is_file() {
                format!(
                    "; write `./{name}` for the file in {}",
                    self.folder().display()
                )
            } else if name.contains(' ') {
                "; no shell reads `command`, so give each argument as a string of its own".into()
            } else {
                String::new()
            };
            Err(format!("the program `{name}` is not in PATH{hint}"))
        })
    }

    pub fn name(&self) -> &str {
        self.command.first().map_or("", String::as_str)
    }

    pub fn arguments(&self) -> &[String] {
        self.command.get(1..).unwrap_or_default()
    }

    /// The command without its arguments. It leads a process group of its own,
    /// so that Ctrl-C on a terminal reaches only feedmill.
    pub fn prepare(&self, pipeline: &str) -> Command {
        let mut command = Command::new(self.path());
        // A handler must not speak to systemd in our name.
        let ours = [
            "NOTIFY_SOCKET",
            "WATCHDOG_PID",
            "WATCHDOG_USEC",
            "FEEDMILL_ID",
            "FEEDMILL_ATTEMPT",
            "FEEDMILL_REPLY_FD",
        ];
        for name in self.hidden_env.iter().map(String::as_str).chain(ours) {
            command.env_remove(name);
        }
        command
            .envs(self.env.iter().map(|(name, value)| (name, value)))
            .env("FEEDMILL_PIPELINE", pipeline)
            .current_dir(self.folder())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Explains a failed spawn, whose error names neither the file nor the cure.
    pub fn cannot_start(&self, error: &std::io::Error) -> String {
        self.check().err().unwrap_or_else(|| {
            let hint = match rustix::io::Errno::from_io_error(error) {
                Some(rustix::io::Errno::NOENT | rustix::io::Errno::NOEXEC) => {
                    "; its first line must be `#!` and an interpreter that exists, with no CRLF"
                }
                _ => "",
            };
            format!("cannot start `{}`: {error}{hint}", self.name())
        })
    }

    fn folder(&self) -> &Path {
        if self.cwd.as_os_str().is_empty() {
            Path::new(".")
        } else {
            &self.cwd
        }
    }

    /// A name with a slash is made absolute, since platforms differ on whether
    /// it is looked up before or after the change of directory.
    fn path(&self) -> PathBuf {
        if !self.name().contains('/') {
            return self.name().into();
        }
        let path = self.cwd.join(self.name());
        path::absolute(&path).unwrap_or(path)
    }

    fn search_path(&self) -> OsString {
        let own = self.env.iter().rfind(|(name, _)| name == "PATH");
        own.map(|(_, value)| value.into())
            .or_else(|| env::var_os("PATH"))
            .unwrap_or_else(|| "/bin:/usr/bin".into())
    }
}

fn runnable(path: &Path) -> Result<(), String> {
    let shown = path.display();
    match path.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Err(format!("the program {shown} does not exist"))
        }
        Err(error) => Err(format!("the program {shown} cannot be reached: {error}")),
        Ok(found) if !found.is_file() => Err(format!("the program {shown} is not a file")),
        Ok(_) => access(path, Access::EXEC_OK)
            .map_err(|_| format!("the program {shown} is not executable; try `chmod +x`")),
    }
}
