//! Wakes idle readers, in this process at once and in others within a tick.
//!
//! A signal is a file of eight bytes, its version, which each change replaces. One thread
//! reads the signals of the whole process, which costs far less than a query per reader.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use tokio::sync::watch;

/// With many signals the tick grows, so that an idle process costs about the same.
fn tick(signals: usize) -> Duration {
    Duration::from_millis((2 * signals as u64).clamp(50, 250))
}

static SIGNALS: Mutex<Registry> = Mutex::new(Registry {
    open: Vec::new(),
    has_thread: false,
});

struct Registry {
    open: Vec<Weak<ChangeSignal>>,
    has_thread: bool,
}

fn signals() -> MutexGuard<'static, Registry> {
    SIGNALS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct ChangeSignal {
    file: File,
    /// The device and inode, which are the same by whatever path it was opened.
    identity: (u64, u64),
    version: watch::Sender<[u8; 8]>,
}

impl ChangeSignal {
    /// The process's one signal for this file.
    pub fn open(path: &Path) -> io::Result<Arc<Self>> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        let metadata = file.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        let mut signals = signals();
        signals.open.retain(|signal| signal.strong_count() > 0);
        let known = signals
            .open
            .iter()
            .filter_map(Weak::upgrade)
            .find(|signal| signal.identity == identity);
        Ok(known.unwrap_or_else(|| {
            let signal = Arc::new(Self {
                file,
                identity,
                version: watch::Sender::default(),
            });
            signals.open.push(Arc::downgrade(&signal));
            signal
        }))
    }

    /// Call this before the commit, so that no crash can come between the two.
    /// A woken reader takes the write lock, and so waits for that commit.
    pub fn notify(&self) -> io::Result<()> {
        let version = fastrand::u64(..).to_le_bytes();
        self.file.write_all_at(&version, 0)?;
        self.version.send_replace(version);
        Ok(())
    }

    /// Wakes only the readers in this process, and does no I/O.
    pub fn notify_this_process(&self) {
        self.version.send_modify(|_| ());
    }

    pub fn subscribe(&self) -> io::Result<watch::Receiver<[u8; 8]>> {
        let mut signals = signals();
        if !signals.has_thread {
            thread::Builder::new()
                .name("feedmill-watch".into())
                .spawn(watch_all)?;
            signals.has_thread = true;
        }
        Ok(self.version.subscribe())
    }

    fn poll(&self) {
        let mut version = [0; 8];
        if self.file.read_at(&mut version, 0).is_ok() && version != *self.version.borrow() {
            self.version.send_replace(version);
        }
    }
}

/// Runs for as long as any signal has a subscriber.
fn watch_all() {
    let (mut watched, mut count) = (Vec::new(), 1);
    loop {
        thread::sleep(tick(count));
        let mut signals = signals();
        watched.extend(
            signals
                .open
                .iter()
                .filter_map(Weak::upgrade)
                .filter(|signal| !signal.version.is_closed()),
        );
        if watched.is_empty() {
            signals.has_thread = false;
            return;
        }
        drop(signals);
        count = watched.len();
        watched.drain(..).for_each(|signal| signal.poll());
    }
}
