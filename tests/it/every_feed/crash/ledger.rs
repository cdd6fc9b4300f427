//! Accounts for every unit: which the broker confirmed, and how often each was handled.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// Each output begins with a hole this long, so that a file size limit
/// can stop its growth and leave the worker's other files alone.
const HOLE: u64 = 256 << 20;

#[derive(Default)]
pub struct Ledger {
    /// Each worker's file, and how far it has been read.
    outputs: Vec<(PathBuf, u64)>,
    /// How often each unit was handled, by its number.
    handled: Vec<usize>,
    confirmed: usize,
    /// Confirmed and not yet handled.
    owed: BTreeSet<usize>,
    /// How many lines each worker has written.
    pub shares: Vec<usize>,
}

impl Ledger {
    pub fn add_output(&mut self, path: PathBuf) {
        let file = File::create(&path).unwrap();
        file.write_all_at(b"\n", HOLE - 1).unwrap();
        self.outputs.push((path, HOLE));
        self.shares.push(0);
    }

    /// Numbers new units. None is published twice, so every repeat is a worker's or a broker's.
    pub fn issue(&mut self, count: usize) -> Vec<usize> {
        let first = self.handled.len();
        self.handled.resize(first + count, 0);
        (first..first + count).collect()
    }

    pub fn body(number: usize) -> String {
        format!("unit-{number:07};")
    }

    pub fn confirm(&mut self, number: usize) {
        self.confirmed += 1;
        if self.handled[number] == 0 {
            self.owed.insert(number);
        }
    }

    /// Takes in the whole lines that the workers have added.
    pub fn read(&mut self) {
        for ((path, offset), share) in self.outputs.iter_mut().zip(&mut self.shares) {
            let (mut file, mut added) = (File::open(&path).unwrap(), String::new());
            file.seek(SeekFrom::Start(*offset)).unwrap();
            file.read_to_string(&mut added).unwrap();
            added.truncate(added.rfind('\n').map_or(0, |last| last + 1));
            *offset += added.len() as u64;
            // A kill may tear a line. One that joined the next would still end in a semicolon.
            for line in added.lines().filter_map(|line| line.strip_suffix(';')) {
                let number = line
                    .strip_prefix("unit-")
                    .and_then(|n| n.parse::<usize>().ok());
                let number = number
                    .filter(|number| *number < self.handled.len())
                    .unwrap_or_else(|| panic!("nobody published {line:?}"));
                self.handled[number] += 1;
                self.owed.remove(&number);
                *share += 1;
            }
        }
    }

    pub fn issued(&self) -> usize {
        self.handled.len()
    }

    pub fn confirmed(&self) -> usize {
        self.confirmed
    }

    pub fn owed(&self) -> &BTreeSet<usize> {
        &self.owed
    }

    /// Handlings beyond each unit's first.
    pub fn repeated(&self) -> usize {
        self.handled.iter().map(|n| n.saturating_sub(1)).sum()
    }
}
