//! Each state in which a crash can leave the file and its journal, and what others can do to them.

use std::fs;
use std::io::Write;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::feed::Remedy;
use crate::output::file::error::journal_of;
use crate::unit::{Origin, Unit};

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// One whose file has the units `0..3`, and is still held.
    fn in_use() -> (Self, Commits) {
        let folder = Self::new();
        let mut commits = folder.open();
        commit(&mut commits, 0..3).unwrap();
        (folder, commits)
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("out")
    }

    fn open(&self) -> Commits {
        Commits::open(&self.file()).unwrap()
    }

    fn read(&self) -> String {
        fs::read_to_string(self.file()).unwrap()
    }

    fn append(&self, bytes: &[u8]) {
        let file = fs::File::options().append(true).open(self.file());
        file.unwrap().write_all(bytes).unwrap();
    }

    /// What a kill would leave of it now.
    fn killed(&self) -> Self {
        let copy = Self::new();
        for file in fs::read_dir(self.0.path()).unwrap().map(|it| it.unwrap()) {
            fs::copy(file.path(), copy.0.path().join(file.file_name())).unwrap();
        }
        copy
    }

    /// A kill in the commit of the units `3..9`, when the file had this length.
    fn killed_in_commit(length: usize) -> Self {
        let (folder, mut commits) = Self::in_use();
        let selection = Selection::new(&parcels(3..9), Default::default());
        let intent = Intent::new(commits.committed, &selection.lines);
        (commits
            .journal
            .begin(&intent, &scope("a"), selection.origins))
        .unwrap();
        folder.append(&selection.lines[..length - 3 * LINE]);
        folder.killed()
    }

    #[track_caller]
    fn assert_refused(&self, words: &str) {
        let before = fs::read(self.file()).ok();
        assert_fatal(Commits::open(&self.file()).map(drop), words);
        assert_eq!(fs::read(self.file()).ok(), before);
    }
}

const LINE: usize = 300;

fn scope(feed: &str) -> Scope {
    let (feed, durable) = (feed.into(), "work".into());
    Scope { feed, durable }
}

fn line(number: u64) -> String {
    format!("{number:-<299}\n")
}

fn lines(numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().map(line).collect()
}

fn parcel(numbers: &[u64], results: &[&str]) -> Arc<Parcel> {
    let origin = |&number: &u64| Origin { number, print: 7 };
    Arc::new(Parcel {
        origins: numbers.iter().map(origin).collect(),
        input: None,
        results: results.iter().map(|it| Unit::new(it.to_string())).collect(),
    })
}

fn parcels(numbers: impl IntoIterator<Item = u64>) -> Vec<Arc<Parcel>> {
    let of_unit = |number| parcel(&[number], &[&line(number)]);
    numbers.into_iter().map(of_unit).collect()
}

fn commit(commits: &mut Commits, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
    let unstored = commits.commit(&scope("a"), &parcels(numbers))?;
    assert!(unstored.failed.is_empty() && unstored.run_again.is_empty());
    Ok(())
}

#[track_caller]
fn assert_fatal(result: Result<()>, words: &str) {
    let (is_fatal, said) = result.unwrap_err().explain(Path::new("out"));
    assert!(is_fatal && said.contains(words), "{said}");
}

#[test]
fn a_kill_at_any_step_of_a_commit_leaves_each_unit_once() {
    for length in [3 * LINE, 1024, 1536, 2048, 2560, 9 * LINE] {
        let folder = Folder::killed_in_commit(length);
        let mut commits = folder.open();
        let whole = if length == 9 * LINE { 9 } else { 3 };
        assert_eq!(commits.take_cut_off(), length as u64 - whole * LINE as u64);
        assert_eq!(folder.read(), lines(0..whole));
        let again = folder.killed();
        drop(commits);
        commit(&mut again.open(), 0..10).unwrap();
        assert_eq!(again.read(), lines(0..10));
    }
}

#[test]
fn a_kill_while_the_journal_is_made_is_harmless() {
    let folder = Folder::new();
    fs::write(folder.file(), "").unwrap();
    fs::write(journal_of(&folder.file()), "").unwrap();
    commit(&mut folder.open(), 0..3).unwrap();
    assert_eq!(folder.read(), lines(0..3));
}

#[test]
fn what_someone_appended_after_a_kill_is_never_cut() {
    for length in [3 * LINE, 1024, 9 * LINE] {
        // Some end where a torn write would, and some where the whole one would.
        for theirs in [1, 1536_usize.abs_diff(length), 9 * LINE - 3 * LINE] {
            let folder = Folder::killed_in_commit(length);
            folder.append(&vec![b'x'; theirs]);
            let ours = if length == 9 * LINE { length } else { 3 * LINE };
            folder.assert_refused(&format!("`truncate -s {ours}`"));

            fs::write(folder.file(), &folder.read()[..ours]).unwrap();
            commit(&mut folder.open(), 0..9).unwrap();
            assert_eq!(folder.read(), lines(0..9));
        }
    }
}

type Change = fn(&Folder);

const CHANGES: [(Change, &str); 6] = [
    (|it| it.append(b"theirs\n"), "7 bytes at its end"),
    (
        |it| fs::write(it.file(), lines(0..2)).unwrap(),
        "shortened from 900 bytes to 600",
    ),
    (
        |it| fs::write(it.file(), lines(1..5)).unwrap(),
        "changed or replaced",
    ),
    (
        |it| {
            let new = it.0.path().join("new");
            fs::write(&new, lines([0, 2, 1])).unwrap();
            fs::rename(new, it.file()).unwrap();
        },
        "changed or replaced",
    ),
    (|it| fs::remove_file(it.file()).unwrap(), "is gone"),
    (
        |it| fs::remove_file(journal_of(&it.file())).unwrap(),
        "out.feedmill",
    ),
];

#[test]
fn a_file_that_someone_changed_is_refused_and_left_alone() {
    for (change, words) in CHANGES {
        let (folder, mut commits) = Folder::in_use();
        let after_kill = folder.killed();
        change(&after_kill);
        after_kill.assert_refused(words);

        change(&folder);
        let theirs = fs::read(folder.file()).ok();
        assert_fatal(commit(&mut commits, 3..4), words);
        assert_fatal(commits.verify(), words);
        drop(commits);
        folder.assert_refused(words);
        if theirs.is_some() {
            assert_fatal(Commits::replace(&folder.file()), words);
        }
        assert_eq!(fs::read(folder.file()).ok(), theirs);
    }
}

#[test]
fn a_change_that_keeps_the_length_is_found() {
    let (folder, mut commits) = Folder::in_use();
    fs::write(folder.file(), lines([0, 2, 1])).unwrap();
    assert_fatal(commits.verify(), "changed or replaced");
}

#[test]
fn a_file_that_is_put_back_as_it_was_goes_on() {
    let (folder, mut commits) = Folder::in_use();
    fs::remove_file(folder.file()).unwrap();
    assert_fatal(commit(&mut commits, 3..4), "is gone");
    fs::write(folder.file(), lines(0..3)).unwrap();
    commit(&mut commits, 2..4).unwrap();
    assert_eq!(folder.read(), lines(0..4));
}

#[test]
fn a_journal_that_is_not_ours_or_is_newer_is_refused() {
    let (folder, commits) = Folder::in_use();
    drop(commits);
    let journal = journal_of(&folder.file());
    let newer = rusqlite::Connection::open(&journal).unwrap();
    newer.pragma_update(None, "user_version", 2).unwrap();
    drop(newer);
    folder.assert_refused("has format 2");
    fs::write(&journal, "notes\n".repeat(200)).unwrap();
    folder.assert_refused("cannot be read");
}

#[test]
fn a_unit_is_known_within_a_write_across_rows_and_only_in_its_scope() {
    let folder = Folder::new();
    let mut commits = folder.open();
    commit(&mut commits, [5000, 1023, 1024, 5000, 3]).unwrap();
    commit(&mut commits, [1024, 4, 3, 1023, 5000, 1000]).unwrap();
    commits.commit(&scope("b"), &parcels([3])).unwrap();
    assert_eq!(folder.read(), lines([5000, 1023, 1024, 3, 4, 1000, 3]));
}

#[test]
fn a_batch_that_overlaps_a_stored_one_runs_again_and_a_refused_parcel_is_not_stored() {
    let (folder, mut commits) = Folder::in_use();
    let write = [
        parcel(&[0, 1], &["stored"]),
        parcel(&[3, 2, 4], &["overlaps", "too"]),
        parcel(&[5], &["fine", "a\nb"]),
        parcel(&[6, 7], &["new"]),
    ];
    let unstored = commits.commit(&scope("a"), &write).unwrap();
    assert_eq!(unstored.run_again, [2, 4]);
    let failed = unstored.failed.iter().map(|(at, it)| (*at, it.remedy()));
    assert!(failed.eq([(3, Remedy::Skip), (4, Remedy::Skip)]));
    commit(&mut commits, 3..8).unwrap();
    assert_eq!(folder.read(), lines(0..3) + "new\n" + &lines(3..6));
}

#[test]
fn a_sweep_forgets_only_what_cannot_come_again() {
    let (folder, mut commits) = Folder::in_use();
    commit(&mut commits, 3..6).unwrap();
    let day = Sweep::OlderThan(Duration::from_secs(86_400));
    commits.sweep(&scope("a"), day).unwrap();
    commits.sweep(&scope("b"), Sweep::Below(9)).unwrap();
    commits.sweep(&scope("a"), Sweep::Below(5)).unwrap();
    commit(&mut commits, [0, 5]).unwrap();
    let all = Sweep::OlderThan(Duration::ZERO);
    commits.sweep(&scope("a"), all).unwrap();
    commit(&mut commits, [4]).unwrap();
    assert_eq!(folder.read(), lines(0..6) + &lines([0, 4]));
}

#[test]
fn a_sweep_gives_the_journals_space_back() {
    let folder = Folder::new();
    let size = || fs::metadata(journal_of(&folder.file())).unwrap().len();
    let many = Vec::from_iter(0..20_000);
    (folder.open().commit(&scope("a"), &[parcel(&many, &["x"])])).unwrap();
    assert!(size() > 320_000);
    (folder.open().sweep(&scope("a"), Sweep::Below(20_000))).unwrap();
    assert!(size() < 32_000);
}

#[test]
fn replacing_empties_our_own_file_and_forgets_its_units() {
    let folder = Folder::killed_in_commit(1024);
    Commits::replace(&folder.file()).unwrap();
    commit(&mut folder.open(), 1..2).unwrap();
    assert_eq!(folder.read(), line(1));

    fs::remove_file(folder.file()).unwrap();
    Commits::replace(&folder.file()).unwrap();
    commit(&mut folder.open(), 1..3).unwrap();
    assert_eq!(folder.read(), lines(1..3));
}

#[test]
fn a_file_that_is_held_cannot_be_replaced() {
    let (folder, _commits) = Folder::in_use();
    assert_fatal(Commits::replace(&folder.file()), "held by another worker");
    assert_eq!(folder.read(), lines(0..3));
}
