//! Accounts for every unit: which the broker confirmed, and how often each was handled.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// Each output begins with a hole this long, so that a file size limit
/// can stop its growth and leave the worker's other files alone.
const HOLE: u64 = 256 << 20;

const KEYS: usize = 16;

#[derive(Default)]
pub struct Ledger {
    /// Each worker's file, and how far it has been read.
    outputs: Vec<(PathBuf, u64)>,
    /// How often each unit was handled, by its number.
    handled: Vec<usize>,
    confirmed: BTreeSet<usize>,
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

    pub fn key(number: usize) -> String {
        format!("key-{}", number % KEYS)
    }

    pub fn confirm(&mut self, number: usize) {
        self.confirmed.insert(number);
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
                let number = number_in(line)
                    .filter(|number| *number < self.handled.len())
                    .unwrap_or_else(|| panic!("nobody published {line:?}"));
                self.handled[number] += 1;
                self.owed.remove(&number);
                *share += 1;
            }
        }
    }

    /// The first unit that took effect only after a later one of its key, and that one.
    /// `effects` has all workers' lines in the order of their writing. A repeat may come at any time.
    pub fn overtaken(&self, effects: &str) -> Option<(usize, usize)> {
        let (mut unseen, mut newest) = (self.confirmed.clone(), [0; KEYS]);
        let numbers = effects
            .lines()
            .filter_map(|line| number_in(line.strip_suffix(';')?));
        numbers
            .filter(|number| unseen.remove(number))
            .find_map(|number| {
                let before = std::mem::replace(&mut newest[number % KEYS], number);
                (before > number).then_some((number, before))
            })
    }

    pub fn issued(&self) -> usize {
        self.handled.len()
    }

    pub fn confirmed(&self) -> usize {
        self.confirmed.len()
    }

    pub fn owed(&self) -> &BTreeSet<usize> {
        &self.owed
    }

    /// Handlings beyond each unit's first.
    pub fn repeated(&self) -> usize {
        self.handled.iter().map(|n| n.saturating_sub(1)).sum()
    }
}

fn number_in(line: &str) -> Option<usize> {
    line.strip_prefix("unit-")?.parse().ok()
}

#[test]
fn only_a_confirmed_units_first_effect_can_be_overtaken_and_only_by_its_own_key() {
    let mut ledger = Ledger::default();
    let numbers = ledger.issue(3 * KEYS).into_iter();
    numbers.skip(1).for_each(|number| ledger.confirm(number));
    let overtaken = |numbers: &[usize]| {
        let lines = numbers.iter().map(|number| Ledger::body(*number) + "\n");
        ledger.overtaken(&lines.collect::<String>())
    };
    assert_eq!(overtaken(&[2, 1, KEYS + 1, 1, KEYS, 0]), None);
    assert_eq!(overtaken(&[2, KEYS + 1, 1]), Some((1, KEYS + 1)));
}
