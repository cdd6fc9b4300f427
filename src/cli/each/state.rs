//! Where `each` keeps what `--resume` needs: outside the working folder, and apart for each command.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use super::config::Task;
use crate::cli::Failure;
use crate::cli::run::Ignore;

const LOCK: &str = "lock";
/// Holds the digest of the command. The folder beside it is the pipeline's `state_dir`.
const COMMAND: &str = "command";
const STATE: &str = "state";
const KEEP_FOR: Duration = Duration::from_hours(90 * 24);
/// Runs of one command on different pipes cannot be told apart, so each takes the first folder that is free.
const MOST_PIPES: u32 = 256;

pub(super) struct State {
    root: PathBuf,
    state_dir: String,
    _lock: File,
}

pub(super) fn reads_stdin(inputs: &[PathBuf]) -> bool {
    inputs.is_empty() || inputs.iter().any(|path| path == "-")
}

impl State {
    pub fn claim(task: &Task, inputs: &[PathBuf], resumes: bool) -> Result<Self, Failure> {
        let unusable = |error: io::Error| {
            Failure::failed(format!(
                "cannot keep the state of this run: {error}; set XDG_STATE_HOME to a folder that can be written"
            ))
        };
        let (root, here) = (
            root().map_err(unusable)?,
            env::current_dir().map_err(unusable)?,
        );
        let words = task.command.iter().map(OsStr::new);
        let command = digest(words.chain([here.as_os_str()]));
        let is_piped = reads_stdin(inputs) || inputs.iter().any(|it| it.starts_with("/dev/fd"));
        // An output file has one writer, whatever its inputs are called.
        let (name, slots) = match &task.output {
            Some(file) => (digest([resolve(&here.join(file))]), 1),
            None => {
                let inputs = inputs.iter().filter(|it| *it != "-");
                let inputs = inputs.map(|it| here.join(it).components().collect());
                let name = digest(inputs.chain([PathBuf::from(&command)]));
                (name, if is_piped { MOST_PIPES } else { 1 })
            }
        };
        for slot in 1..=slots {
            let folder = root.join(format!("{name}-{slot}"));
            let Some(lock) = lock(&folder).map_err(unusable)? else {
                continue;
            };
            let state_dir = folder.join(STATE);
            if fs::read(folder.join(COMMAND)).ok().as_deref() != Some(command.as_bytes()) {
                if resumes {
                    task.refuse_other_output()?;
                }
                if state_dir.exists() {
                    fs::remove_dir_all(&state_dir).map_err(unusable)?;
                }
                fs::write(folder.join(COMMAND), &command).map_err(unusable)?;
            }
            let state_dir = state_dir.into_os_string().into_string();
            return Ok(Self {
                root,
                state_dir: state_dir
                    .map_err(|_| unusable(io::Error::other("its path is not UTF-8")))?,
                _lock: lock,
            });
        }
        Err(Failure::usage(match &task.output {
            Some(file) => format!("another `feedmill each` is writing {file}"),
            None => "another `feedmill each` is running this command on this input".to_owned(),
        }))
    }

    pub fn folder(&self) -> &str {
        &self.state_dir
    }

    /// Picks the paths that are this state or the output, which may lie in a folder that is an input.
    pub fn own_files(&self, task: &Task) -> Ignore {
        let root = resolve(&self.root);
        let output = task.output.as_ref().map(|file| resolve(file.as_ref()));
        Box::new(move |unit| {
            let path = Path::new(OsStr::from_bytes(&unit.body));
            // Names are compared first, since resolving a path costs system calls.
            let is_output = |output: &PathBuf| {
                let (name, own) = (path.file_name()?.as_bytes(), output.file_name()?.as_bytes());
                let rest = name.strip_prefix(own)?;
                Some(
                    (rest.is_empty() || rest.starts_with(b".feedmill"))
                        && resolve(path).parent() == output.parent(),
                )
            };
            output.as_ref().and_then(is_output) == Some(true)
                || (path.iter().any(|name| name == "each") && resolve(path).starts_with(&root))
        })
    }

    /// Removes the state of commands that have not been run for a long time.
    pub fn remove_old(self) {
        for entry in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            let used = fs::metadata(entry.path().join(LOCK)).and_then(|it| it.modified());
            if used.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEEP_FOR))
                && let Ok(Some(_lock)) = lock(&entry.path())
            {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}

/// An account with no home of its own, as in a container, gets a folder among the temporary files.
fn root() -> io::Result<PathBuf> {
    let absolute = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .filter(|it| it.is_absolute())
    };
    if let Some(named) = absolute("XDG_STATE_HOME") {
        return make(named.join("feedmill/each"));
    }
    let home = absolute("HOME").map(|home| make(home.join(".local/state/feedmill/each")));
    if let Some(Ok(root)) = home {
        return Ok(root);
    }
    let user = rustix::process::geteuid().as_raw();
    let own = make(std::path::absolute(env::temp_dir())?.join(format!("feedmill-{user}")))?;
    let about = own.symlink_metadata()?;
    if !about.is_dir() || about.uid() != user {
        return Err(io::Error::other(format!(
            "{} is another user's",
            own.display()
        )));
    }
    make(own.join("each"))
}

/// It holds copies of the inputs, so it is private.
fn make(folder: PathBuf) -> io::Result<PathBuf> {
    match DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
    {
        Ok(()) => Ok(folder),
        Err(error) => Err(io::Error::other(format!("{}: {error}", folder.display()))),
    }
}

/// `None` if another process has it.
fn lock(folder: &Path) -> io::Result<Option<File>> {
    let file = File::create(make(folder.to_owned())?.join(LOCK))?;
    match file.try_lock() {
        Ok(()) => file.set_modified(SystemTime::now()).map(|()| Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// One spelling for a file, which need not exist.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().and_then(|it| it.canonicalize().ok());
    let resolved = (folder.zip(path.file_name())).map(|(folder, name)| folder.join(name));
    resolved.unwrap_or(path)
}

fn digest(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let mut hasher = Sha256::new();
    for word in words {
        hasher.update(word.as_ref().as_bytes());
        hasher.update([0]);
    }
    let whole = hasher.finalize();
    whole[..10].iter().map(|it| format!("{it:02x}")).collect()
}
