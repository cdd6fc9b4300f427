//! `feedmill parked`: shows what a pipeline has in its store, makes it due, or gives it up.

mod keys;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStringExt;

use super::print::{count, print, write_unit};
use super::signals::Signals;
use super::{Exit, Failure, Global};
use crate::config::{Feeds, check_stranded};
use crate::pipeline::{GiveUp, Job};
use crate::store::{Key, ParkedUnit, ScopedStore};

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill parked webhooks                             Which keys wait, and why
  feedmill parked webhooks --key acme                  That key's units
  feedmill parked webhooks --key acme --retry          Try them now
  feedmill parked webhooks --key acme --give-up --yes  Dead-letter them

No worker needs to be running.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The pipeline whose parked units to look at
    pipeline: String,
    /// Select only this key. With no action, print its units
    #[arg(long, value_name = "K")]
    key: Option<OsString>,
    /// Print the units of every key, and those that have none
    #[arg(long, group = "action")]
    units: bool,
    /// Make the selected units due now
    #[arg(long, group = "action")]
    retry: bool,
    /// Dead-letter the selected units
    #[arg(long, group = "action")]
    give_up: bool,
    /// Confirm `--give-up`
    #[arg(long, requires = "give_up")]
    yes: bool,
    /// Print every key in one JSON object, instead of a table of the fullest
    #[arg(long, conflicts_with_all = ["retry", "give_up"])]
    json: bool,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let config = global.load()?;
        let definition = config.pipeline_config(&self.pipeline)?;
        let mut feeds = Feeds::new(&config);
        check_stranded(&config, [definition], &mut feeds).await?;
        let job = feeds.job(definition)?;
        let Some(parked) = &job.store else {
            return Err(Failure::usage(format!(
                "the pipeline `{}` has no store, so it parks nothing; a [store] table gives it one",
                self.pipeline
            )));
        };
        let result = self.act(&job, parked).await;
        feeds.close().await;
        result.map(|()| Exit::Success)
    }

    async fn act(self, job: &Job, parked: &ScopedStore) -> Result<(), Failure> {
        let key = self.key.map(|key| Key::from(key.into_vec()));
        if self.give_up {
            give_up(job, parked, key, self.yes).await
        } else if self.retry {
            let units = parked.store.make_due(&parked.scope, key.as_ref()).await?;
            print(format_args!("made {} due now", count(units, "parked unit")))
        } else if self.units || key.is_some() {
            print_units(parked, key.as_ref()).await
        } else if self.json {
            print(keys::json(&job.name, parked).await?)
        } else {
            print(keys::table(parked).await?)
        }
    }
}

/// One unit object a line, as `peek` prints them.
async fn print_units(parked: &ScopedStore, key: Option<&Key>) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout());
    let mut written = Ok(());
    let mut visit = |ParkedUnit { unit, .. }| {
        written = write_unit(&mut out, &unit);
        written.is_ok()
    };
    let read = parked.store.units(&parked.scope, key, &mut visit).await;
    let written = written.and_then(|()| out.flush());
    read?;
    written.map_err(Failure::stdout)
}

async fn give_up(
    job: &Job,
    parked: &ScopedStore,
    key: Option<Key>,
    is_confirmed: bool,
) -> Result<(), Failure> {
    let (verb, past, place) = match &job.dead_letters {
        Some(dead) => (
            "moves",
            "moved",
            format!("to the dead letters in `{}`", dead.name()),
        ),
        None => ("discards", "discarded", "for good".to_owned()),
    };
    if !is_confirmed {
        let which = key.as_ref().map_or(String::new(), |key| {
            format!(" of the key {}", keys::show(key))
        });
        return Err(Failure::usage(format!(
            "this {verb} all parked units{which} {place}; add `--yes` to go ahead"
        )));
    }
    let stop = Signals::install()?.stop;
    let tally = GiveUp::new(job, parked.clone(), key).run(&stop).await;
    let done = format!("{past} {} {place}", count(tally.units, "parked unit"));
    let left = count(tally.left, "unit");
    let (exit, rest) = match (tally.error, tally.refusal) {
        (Some(error), _) => (
            Exit::Failed,
            format!("then failed, so run this again: {error}"),
        ),
        _ if tally.left == 0 => return print(done),
        _ if stop.is_cancelled() => (Exit::Stopped, format!("and left {left} at a signal")),
        (None, Some(refusal)) => (
            Exit::Failed,
            format!(
                "and left {left}, with {} refused: {refusal}",
                count(tally.refused, "letter")
            ),
        ),
        (None, None) => (
            Exit::Failed,
            format!(
                "and left {left} that a worker is running or has just parked; run this again, or stop the workers first"
            ),
        ),
    };
    Err(Failure::new(exit, format!("{done}, {rest}")))
}
