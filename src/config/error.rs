//! What is wrong with a config, and where.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

/// Everything that is wrong with a config: one line for each problem, as
/// `file:line:column: key: message`. It never holds a secret's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    file: PathBuf,
    problems: Vec<Problem>,
}

/// A line and a column, both from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub line: usize,
    pub column: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Problem {
    pub place: Option<Place>,
    /// The dotted key, or empty for the file as a whole.
    pub key: String,
    pub message: String,
}

impl Problem {
    pub fn render(&self, file: &Path) -> String {
        let place = self.place.map(|at| format!(":{}:{}", at.line, at.column));
        let colon = if self.key.is_empty() { "" } else { ": " };
        let Self { key, message, .. } = self;
        format!(
            "{}{}: {key}{colon}{message}",
            file.display(),
            place.unwrap_or_default()
        )
    }
}

/// Where each dotted key stands, for the checks that come after reading.
#[derive(Clone, Debug, Default)]
pub(super) struct KeyPlaces(BTreeMap<String, Place>);

impl KeyPlaces {
    pub fn insert(&mut self, key: String, place: Place) {
        self.0.insert(key, place);
    }

    /// A problem with a key of a dotted table, placed at the table if the key was left out.
    pub fn problem(&self, table: String, key: &str, message: impl fmt::Display) -> Problem {
        let key = Some(format!("{table}.{key}")).filter(|key| self.0.contains_key(key));
        let key = key.unwrap_or(table);
        Problem {
            place: self.0.get(&key).copied(),
            key,
            message: message.to_string(),
        }
    }

    pub fn pipeline_problem(&self, name: &str, key: &str, message: impl fmt::Display) -> Problem {
        self.problem(format!("pipelines.{name}"), key, message)
    }
}

impl ConfigError {
    pub(super) fn new(file: &Path, mut problems: Vec<Problem>) -> Self {
        problems.sort_by_key(|problem| problem.place);
        problems.dedup();
        Self {
            file: file.to_owned(),
            problems,
        }
    }

    /// A problem that belongs to no key.
    pub(super) fn of_file(file: &Path, place: Option<Place>, message: impl fmt::Display) -> Self {
        let problem = Problem {
            place,
            key: String::new(),
            message: message.to_string(),
        };
        Self::new(file, vec![problem])
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self
            .problems
            .iter()
            .map(|it| it.render(&self.file))
            .collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for ConfigError {}

/// The valid word that is most like `word`, and whether it is like enough to be a typo.
pub(super) fn nearest<'a>(word: &str, valid: &[&'a str]) -> Option<(&'a str, bool)> {
    let word: String = word
        .chars()
        .take(100)
        .flat_map(char::to_lowercase)
        .collect();
    let likeness = |other: &str| {
        let edits = strsim::normalized_damerau_levenshtein(&word, other);
        edits.max(strsim::jaro_winkler(&word, other) - 0.25)
    };
    let scored = valid.iter().rev().map(|other| (*other, likeness(other)));
    let (best, score) = scored.max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some((best, score >= 0.6))
}

/// The clause that follows "unknown `word`; ".
pub(super) fn suggest(word: &str, valid: &[&str]) -> String {
    match nearest(word, valid) {
        None => "there are none".to_owned(),
        Some((best, true)) => format!("did you mean `{best}`?"),
        Some((best, false)) if valid.len() == 1 => format!("the only one is `{best}`"),
        Some((best, false)) if valid.len() > 40 => format!("the nearest is `{best}`"),
        Some((best, false)) => format!("the nearest is `{best}`, of {}", list(valid)),
    }
}

pub(super) fn list(words: &[&str]) -> String {
    let quoted: Vec<_> = words.iter().map(|word| format!("`{word}`")).collect();
    quoted.join(", ")
}
