//! Keeps a feed's end marker in a file instead of its broker.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Depth, Durable, Feed, FeedError, Marker, Member, Publisher, Shortfall, Start, Subscribe,
    Subscription, Terms,
};
use crate::unit::Unit;

const VERSION: u64 = 1;

/// Far above any marker, so that a wrong path is never read into memory.
const MAX_SIZE: u64 = 64 << 10;

/// A network file system can hang.
const DEADLINE: Duration = Duration::from_secs(20);

/// A feed whose end marker is a file. Everything else is the inner feed's.
///
/// The file holds one JSON object, of which only `run` is required:
///
/// ```json
/// {"version":1,"run":"nightly-42","started":"2026-01-05T10:00:00Z","sealed":"2026-01-05T10:20:00Z"}
/// ```
pub struct FileMarked {
    inner: Arc<dyn Feed>,
    path: PathBuf,
}

impl FileMarked {
    /// Keeps the marker of `inner` at `path`. The folder is created when a marker is written.
    pub fn new(inner: Arc<dyn Feed>, path: impl Into<PathBuf>) -> Self {
        Self {
            inner,
            path: path.into(),
        }
    }

    async fn on_file<T: Send + 'static>(
        &self,
        verb: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, FeedError> {
        let path = self.path.clone();
        let work = tokio::task::spawn_blocking(move || work(&path));
        let error = match tokio::time::timeout(DEADLINE, work).await {
            Ok(Ok(Ok(value))) => return Ok(value),
            Ok(Ok(Err(error))) => error,
            Ok(Err(error)) => io::Error::other(error),
            Err(_) => ErrorKind::TimedOut.into(),
        };
        let message = format!(
            "cannot {verb} the marker file {}: {error}",
            self.path.display()
        );
        Err(match error.kind() {
            ErrorKind::InvalidData
            | ErrorKind::InvalidFilename
            | ErrorKind::InvalidInput
            | ErrorKind::AlreadyExists
            | ErrorKind::IsADirectory
            | ErrorKind::NotADirectory
            | ErrorKind::PermissionDenied
            | ErrorKind::ReadOnlyFilesystem => FeedError::fatal(self.name(), message),
            _ => FeedError::retry(self.name(), message),
        })
    }
}

#[async_trait]
impl Feed for FileMarked {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn terms(&self) -> Terms {
        self.inner.terms()
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        self.inner.subscribe(request).await
    }

    async fn join(&self, request: &Subscribe) -> Result<Arc<dyn Member>, FeedError> {
        self.inner.join(request).await
    }

    fn partition(&self, number: u32) -> Option<Arc<dyn Feed>> {
        self.inner.partition(number)
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        self.inner.depth(durable).await
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        self.on_file("read", read).await
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        match marker.cloned() {
            Some(marker) => self.on_file("write", move |path| write(path, marker)).await,
            None => self.on_file("remove", remove).await,
        }
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.inner.publisher().await
    }

    async fn audit(
        &self,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        self.inner.audit(durable, marker).await
    }

    async fn trim(&self) -> Result<(), FeedError> {
        self.inner.trim().await
    }

    async fn check(&self) -> Result<(), FeedError> {
        self.marker().await?;
        self.inner.check().await
    }

    async fn check_use(
        &self,
        durables: &[Durable],
        is_published_to: bool,
    ) -> Result<(), FeedError> {
        self.inner.check_use(durables, is_published_to).await
    }

    async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        self.inner.peek(durable, visit).await
    }

    async fn span(&self) -> Result<Option<RangeInclusive<u64>>, FeedError> {
        self.inner.span().await
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        self.inner.seek(durable, to).await
    }

    async fn forget(&self, durable: &Durable) -> Result<(), FeedError> {
        self.inner.forget(durable).await
    }

    async fn purge(&self, durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        self.inner.purge(durables).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}

#[derive(Deserialize, Serialize)]
struct Stored {
    version: Option<u64>,
    run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    started: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sealed: Option<Timestamp>,
}

fn read(path: &Path) -> io::Result<Option<Marker>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let mut text = Vec::new();
    file.take(MAX_SIZE + 1).read_to_end(&mut text)?;
    decode(&text)
        .map(Some)
        .map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))
}

fn decode(text: &[u8]) -> Result<Marker, String> {
    const CURE: &str = "remove it or seal again, and have producers rename a whole file into place";
    if text.len() as u64 > MAX_SIZE {
        let limit = MAX_SIZE >> 10;
        return Err(format!("it is larger than {limit} KiB; check the path"));
    }
    let text = text
        .strip_prefix(b"\xef\xbb\xbf")
        .unwrap_or(text)
        .trim_ascii();
    if text.is_empty() {
        return Err(format!("it is empty; {CURE}"));
    }
    let invalid = || {
        format!(
            "it is not a JSON object with a text `run` and optional RFC 3339 times `started` and `sealed`; {CURE}"
        )
    };
    let object = match serde_json::from_slice::<serde_json::Map<_, _>>(text) {
        Ok(object) => object,
        Err(error) if error.is_eof() => return Err(format!("it is cut off; {CURE}")),
        Err(_) => return Err(invalid()),
    };
    // Looked at first, since another version may give the other keys other types.
    if let Some(version) = object.get("version").and_then(serde_json::Value::as_u64)
        && version != VERSION
    {
        return Err(format!(
            "it has format version {version}, and this feedmill reads only {VERSION}"
        ));
    }
    let stored = Stored::deserialize(object).map_err(|_| invalid())?;
    Ok(Marker {
        run: stored.run.ok_or_else(invalid)?,
        started: stored.started,
        sealed: stored.sealed,
    })
}

fn write(path: &Path, marker: Marker) -> io::Result<()> {
    let stored = Stored {
        version: Some(VERSION),
        run: Some(marker.run),
        started: marker.started,
        sealed: marker.sealed,
    };
    let text = serde_json::to_string(&stored)? + "\n";
    if text.len() as u64 > MAX_SIZE {
        return Err(io::Error::new(
            ErrorKind::InvalidInput,
            "the run's id is too long",
        ));
    }
    let folder = folder(path);
    fs::create_dir_all(folder)?;
    // The umask decides who may read it, since workers often run as another user.
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Ok(()) => File::open(folder(path))?.sync_all(),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

fn folder(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

#[cfg(test)]
mod fuzz;
