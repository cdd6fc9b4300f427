//! Wakes idle readers, in this process at once and in others within a tick.
//!
//! A bell is a file of eight bytes that change at each ring. One thread reads
//! the bells of the whole process, which costs far less than a query per reader.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use tokio::sync::watch;

/// With many bells the tick grows, so that an idle process costs about the same.
fn tick(bells: usize) -> Duration {
    Duration::from_millis((2 * bells as u64).clamp(50, 250))
}

static BELLS: Mutex<Bells> = Mutex::new(Bells {
    open: Vec::new(),
    watched: false,
});

struct Bells {
    open: Vec<Weak<Bell>>,
    watched: bool,
}

fn bells() -> MutexGuard<'static, Bells> {
    BELLS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Bell {
    file: File,
    /// The device and inode, which are the same by whatever path it was opened.
    identity: (u64, u64),
    tone: watch::Sender<[u8; 8]>,
}

impl Bell {
    /// The process's one bell for this file.
    pub fn open(path: &Path) -> io::Result<Arc<Self>> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        let metadata = file.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        let mut bells = bells();
        bells.open.retain(|bell| bell.strong_count() > 0);
        let known = bells
            .open
            .iter()
            .filter_map(Weak::upgrade)
            .find(|bell| bell.identity == identity);
        Ok(known.unwrap_or_else(|| {
            let bell = Arc::new(Self {
                file,
                identity,
                tone: watch::Sender::default(),
            });
            bells.open.push(Arc::downgrade(&bell));
            bell
        }))
    }

    /// Ring before the commit, so that no crash can come between the two.
    /// A woken reader takes the write lock, and so waits for that commit.
    pub fn ring(&self) -> io::Result<()> {
        let tone = fastrand::u64(..).to_le_bytes();
        self.file.write_all_at(&tone, 0)?;
        self.tone.send_replace(tone);
        Ok(())
    }

    /// Wakes only the readers in this process, and does no I/O.
    pub fn nudge(&self) {
        self.tone.send_modify(|_| ());
    }

    pub fn listen(&self) -> io::Result<watch::Receiver<[u8; 8]>> {
        let mut bells = bells();
        if !bells.watched {
            thread::Builder::new()
                .name("feedmill-bells".into())
                .spawn(watch_all)?;
            bells.watched = true;
        }
        Ok(self.tone.subscribe())
    }

    fn look(&self) {
        let mut tone = [0; 8];
        if self.file.read_at(&mut tone, 0).is_ok() && tone != *self.tone.borrow() {
            self.tone.send_replace(tone);
        }
    }
}

/// Runs for as long as any bell has a listener.
fn watch_all() {
    let (mut heard, mut count) = (Vec::new(), 1);
    loop {
        thread::sleep(tick(count));
        let mut bells = bells();
        heard.extend(
            bells
                .open
                .iter()
                .filter_map(Weak::upgrade)
                .filter(|bell| !bell.tone.is_closed()),
        );
        if heard.is_empty() {
            bells.watched = false;
            return;
        }
        drop(bells);
        count = heard.len();
        heard.drain(..).for_each(|bell| bell.look());
    }
}
