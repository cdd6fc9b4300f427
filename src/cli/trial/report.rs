//! Prints what became of each unit, for a person or as JSON.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::cli::print::print;
use crate::cli::{Exit, Failure};
use crate::input::Place;
use crate::unit::object::{self, BodyForm, put};
use crate::unit::{Unit, letter};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Done,
    /// It passed the steps, and no handler was run.
    Passed,
    Filtered,
    Failed,
    Rejected,
    Unavailable,
}

impl Outcome {
    fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Passed => "passed",
            Self::Filtered => "filtered",
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::Unavailable => "unavailable",
        }
    }
}

/// One unit's only try.
pub(super) struct Tried {
    pub outcome: Outcome,
    reason: Option<String>,
    /// The feed or the file that it would have gone to.
    to: Option<String>,
    pub results: Vec<Unit>,
}

impl Tried {
    pub fn new(outcome: Outcome) -> Self {
        Self {
            outcome,
            reason: None,
            to: None,
            results: Vec::new(),
        }
    }

    pub fn not_done(outcome: Outcome, reason: &str) -> Self {
        Self {
            reason: Some(letter::in_full(reason)),
            ..Self::new(outcome)
        }
    }

    pub fn bound_for(to: &str) -> Self {
        Self {
            to: Some(to.to_owned()),
            ..Self::new(Outcome::Passed)
        }
    }
}

pub(super) struct Report {
    is_json: bool,
    counts: BTreeMap<Outcome, u64>,
}

/// All that is printed about one unit, or about the outputs of one that were filtered out.
struct Entry<'a> {
    place: &'a Place,
    source: &'a Unit,
    /// What the handler got, if it came that far.
    unit: Option<&'a Unit>,
    tried: &'a Tried,
    count: u64,
}

impl Report {
    pub fn new(is_json: bool) -> Self {
        Self {
            is_json,
            counts: BTreeMap::new(),
        }
    }

    pub fn handled(
        &mut self,
        place: &Place,
        source: &Unit,
        unit: &Unit,
        tried: &Tried,
    ) -> Result<(), Failure> {
        self.add(&Entry {
            place,
            source,
            unit: Some(unit),
            tried,
            count: 1,
        })
    }

    pub fn step_failed(
        &mut self,
        place: &Place,
        source: &Unit,
        tried: &Tried,
    ) -> Result<(), Failure> {
        self.add(&Entry {
            place,
            source,
            unit: None,
            tried,
            count: 1,
        })
    }

    pub fn filtered(&mut self, place: &Place, source: &Unit, count: u64) -> Result<(), Failure> {
        let tried = &Tried::new(Outcome::Filtered);
        match count {
            0 => Ok(()),
            _ => self.add(&Entry {
                place,
                source,
                unit: None,
                tried,
                count,
            }),
        }
    }

    pub fn finish(self) -> Result<Exit, Failure> {
        if !self.is_json {
            let total = |(outcome, count): (&Outcome, &u64)| format!("{count} {}", outcome.name());
            match self.counts.is_empty() {
                true => print("The input has no units.")?,
                false => print(Vec::from_iter(self.counts.iter().map(total)).join(", "))?,
            }
        }
        Ok(match self.counts.keys().any(|it| *it >= Outcome::Failed) {
            true => Exit::Stalled,
            false => Exit::Success,
        })
    }

    fn add(&mut self, entry: &Entry<'_>) -> Result<(), Failure> {
        *self.counts.entry(entry.tried.outcome).or_default() += entry.count;
        print(if self.is_json {
            entry.json()
        } else {
            entry.text()
        })
    }
}

impl Entry<'_> {
    fn text(&self) -> String {
        let (tried, mut text) = (self.tried, self.place.to_string());
        if let Some(id) = self
            .unit
            .filter(|it| it.id != self.source.id)
            .and_then(|it| it.id.as_ref())
        {
            let _ = write!(text, " ({id})");
        }
        let _ = write!(text, ": {}", tried.outcome.name());
        if self.count > 1 {
            let _ = write!(text, " {} outputs", self.count);
        }
        if let Some(to) = &tried.to {
            let _ = write!(text, ", and would go to {to}");
        }
        if let Some(reason) = &tried.reason {
            let _ = write!(text, ": {}", printable(reason.as_bytes()));
        }
        let changed = self.unit.filter(|it| it.body != self.source.body);
        let bodies = (changed.map(|it| ("unit", it)).into_iter())
            .chain(tried.results.iter().map(|it| ("result", it)));
        for (label, unit) in bodies {
            let _ = write!(text, "\n  {label}: {}", printable(&unit.body));
        }
        text
    }

    fn json(&self) -> String {
        let (tried, mut json) = (self.tried, Vec::new());
        let put_unit = |json: &mut Vec<u8>, prefix: &str, unit| {
            json.extend_from_slice(prefix.as_bytes());
            object::write(json, unit, BodyForm::Text, None)
                .expect("any body can be written as text");
        };
        put(&mut json, r#"{"input":"#, &self.place.to_string());
        put(&mut json, r#","outcome":"#, tried.outcome.name());
        put(
            &mut json,
            r#","stage":"#,
            self.unit.map_or("steps", |_| "handler"),
        );
        if tried.outcome == Outcome::Filtered {
            put(&mut json, r#","count":"#, &self.count);
        }
        for (prefix, text) in [(r#","reason":"#, &tried.reason), (r#","to":"#, &tried.to)] {
            text.iter().for_each(|text| put(&mut json, prefix, text));
        }
        put_unit(&mut json, r#","unit":"#, self.unit.unwrap_or(self.source));
        json.extend_from_slice(br#","results":["#);
        for (index, result) in tried.results.iter().enumerate() {
            put_unit(&mut json, if index == 0 { "" } else { "," }, result);
        }
        format!("{}]}}", String::from_utf8_lossy(&json))
    }
}

/// One line, with nothing in it that a terminal would act on.
fn printable(bytes: &[u8]) -> String {
    let mut line = String::new();
    for char in String::from_utf8_lossy(bytes).chars() {
        match char.is_control() {
            true => line.extend(char.escape_default()),
            false => line.push(char),
        }
    }
    line
}
