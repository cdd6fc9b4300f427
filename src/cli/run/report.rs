//! The `--report` file.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tempfile::NamedTempFile;

use crate::cli::{Exit, Failure};
use crate::pipeline::{Outcome, Report};

pub(super) struct ReportFile {
    path: PathBuf,
    /// Set for what cannot be replaced by a rename: a pipe, `/dev/stdout`, `/dev/termination-log`.
    in_place: Option<File>,
}

#[derive(Serialize)]
struct Summary<'a> {
    outcome: Outcome,
    pipelines: &'a [Report],
    /// What ended the run, if no pipeline did.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
}

impl ReportFile {
    /// Makes sure before any work that the report can be written, and removes an
    /// earlier one, which would otherwise speak for a run that was killed.
    pub fn claim(path: &Path) -> Result<Self, Failure> {
        let claim = || {
            let special = path
                .parent()
                .is_some_and(|folder| folder == "/dev" || folder == "/dev/fd");
            let shared = own_stream(path);
            if shared.is_some() || special || path.metadata().is_ok_and(|it| !it.is_file()) {
                let open = || File::options().append(true).open(path);
                let in_place = Some(shared.map_or_else(open, Ok)?);
                return Ok(Self {
                    path: path.into(),
                    in_place,
                });
            }
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            draft(&path)?;
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
                _ => Ok(Self {
                    path,
                    in_place: None,
                }),
            }
        };
        claim().map_err(|error| Failure::usage(complaint(path, &error)))
    }

    pub fn write(
        self,
        verdict: &Result<Option<Outcome>, Failure>,
        pipelines: &[Report],
    ) -> Result<(), Failure> {
        let outcome = match verdict {
            Ok(verdict) => verdict.unwrap_or(Outcome::Stopped),
            Err(failure) if failure.exit == Exit::Stopped => Outcome::Stopped,
            Err(_) => Outcome::Failed,
        };
        let error = verdict.as_ref().err().map(|failure| &*failure.message);
        let write = || {
            let mut text = serde_json::to_vec(&Summary {
                outcome,
                pipelines,
                error,
            })?;
            text.push(b'\n');
            match self.in_place.as_ref() {
                Some(mut file) => file.write_all(&text),
                None => replace(&self.path, &text),
            }
        };
        write().map_err(|error| Failure::failed(complaint(&self.path, &error)))
    }
}

/// This process's stdout or stderr, if `path` is the same file. Opened anew it would
/// have a position of its own, and later output would be written over the report.
fn own_stream(path: &Path) -> Option<File> {
    let identity = |about: fs::Metadata| (about.dev(), about.ino());
    let wanted = identity(path.metadata().ok()?);
    let streams = [
        io::stdout().as_fd().try_clone_to_owned(),
        io::stderr().as_fd().try_clone_to_owned(),
    ];
    let mut files = streams.into_iter().flatten().map(File::from);
    files.find(|file| file.metadata().is_ok_and(|about| identity(about) == wanted))
}

fn complaint(path: &Path, error: &io::Error) -> String {
    let cause = match error.kind() {
        io::ErrorKind::NotFound => "its folder does not exist".into(),
        other => other.to_string(),
    };
    format!("cannot write the report {}: {cause}", path.display())
}

/// Replaces a file so that a reader, or a crash, finds either all of the old or all of the new.
pub(super) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut draft = draft(path)?;
    draft.write_all(content)?;
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    Ok(())
}

fn draft(path: &Path) -> io::Result<NamedTempFile> {
    // The umask applies, as it does to any new file.
    tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))
}
