//! `feedmill publish`: streams units into a feed, with confirms.

mod producer;
mod target;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::progress::Bar;
use super::signals::Signals;
use super::{Exit, Failure, Global};
use crate::input::{Format, InputError, Inputs, Reader};
use crate::unit::Unit;
pub(super) use producer::Producer;
pub(super) use target::{Target, marker, refuse_if_only_read, run_id};

/// Ctrl-C ends a pipe's writer too, and the end of its output can reach us before our own signal.
const SIGNAL_LAG: Duration = Duration::from_millis(50);

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill publish orders orders.jsonl --seal
  feedmill publish orders --seal --run 2026-01-05 -- ./export-orders.sh
  feedmill publish orders a.csv b.csv.gz --format csv --min-units 100 --seal
  feedmill publish images a.jpg --format raw --header content-type=image/jpeg
  feedmill peek orders-dead | feedmill publish archive --format jsonl";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,
    /// The files to publish, in this order; gzip and zstd are unpacked [default: stdin]
    #[arg(value_name = "FILE", conflicts_with = "command")]
    files: Vec<PathBuf>,
    /// How the input holds its units [default: lines]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Refuse an input with fewer units, and publish none of it
    #[arg(long, value_name = "N")]
    min_units: Option<u64>,
    /// Give this header to every unit that lacks it; may be repeated
    #[arg(long = "header", value_name = "K=V", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Give this key to every unit that has none
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Write the end marker after the last confirm
    #[arg(long)]
    seal: bool,
    /// The run that the marker names [default: a new id]
    #[arg(long, value_name = "ID", value_parser = run_id)]
    run: Option<String>,
    /// Publish this command's output, and seal only if it exits 0
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write a header as NAME=VALUE"),
    }
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let feed = self.target.feed_for_units(global)?;
        // Input that cannot even be opened must leave the old marker alone.
        let inputs = match &self.command[..] {
            [] => Inputs::files(&self.files, self.format.into())?,
            command => Inputs::command(command, self.format.into())?,
        };
        let (signals, started) = (Signals::install()?, Timestamp::now());
        // Lines may come from a producer that never ends, so they go out as they arrive.
        let (reader, may_be_pipe) = if inputs.is_plain() && self.min_units.is_none() {
            let reader = inputs.stream();
            let may_be_pipe = reader.length().is_none();
            (reader, may_be_pipe)
        } else {
            let checked = signals
                .unless_stopped(inputs.min_units(self.min_units).check())
                .await
                .and_then(|checked| checked.map_err(Failure::failed))
                .map_err(|failure| with_count(failure, 0, self.seal))?;
            (checked.read(), true)
        };
        let mut producer = Producer::new(feed, self.target.unreachable_after, &signals);
        let publish = async {
            self.publish(reader, &mut producer, &signals).await?;
            if self.seal {
                if may_be_pipe {
                    tokio::time::sleep(SIGNAL_LAG).await;
                }
                let mut marker = marker(self.run.clone());
                marker.started = Some(started);
                producer.seal(&marker).await?;
            }
            Ok(())
        };
        let result = publish.await;
        producer.close().await;
        result.map_err(|failure| with_count(failure, producer.confirmed(), self.seal))?;
        Ok(Exit::Success)
    }

    async fn publish(
        &self,
        mut reader: Reader,
        producer: &mut Producer,
        signals: &Signals,
    ) -> Result<(), Failure> {
        producer.begin().await?;
        let bar = Bar::bytes(&self.target.feed, reader.length());
        let key = self.key.as_deref().map(Arc::from);
        while let Some(mut chunk) = signals
            .unless_stopped(reader.next())
            .await?
            .map_err(Failure::failed)?
        {
            chunk
                .units
                .iter_mut()
                .for_each(|unit| self.label(unit, key.as_ref()));
            producer.send(chunk).await?;
            bar.show_units(reader.position(), producer.confirmed());
        }
        drop(bar);
        log_published(&self.target.feed, producer.confirmed());
        Ok(())
    }

    fn label(&self, unit: &mut Unit, key: Option<&Arc<str>>) {
        // Backwards, so that the last of a repeated name wins.
        for (name, value) in self.headers.iter().rev() {
            if unit.headers.get(name).is_none() {
                unit.headers.push(name, &**value);
            }
        }
        unit.key = unit.key.take().or_else(|| key.cloned());
    }
}

/// Input that is refused before any of it is published.
impl From<InputError> for Failure {
    fn from(error: InputError) -> Self {
        Self::usage(error)
    }
}

/// Adds how far a failed publish had got.
pub(super) fn with_count(failure: Failure, confirmed: u64, sealing: bool) -> Failure {
    let unsealed = if sealing {
        ", and the run is not sealed"
    } else {
        ""
    };
    Failure::new(
        failure.exit,
        format!(
            "{}; {} confirmed{unsealed}",
            failure.message,
            units(confirmed)
        ),
    )
}

pub(super) fn log_published(feed: &str, count: u64) {
    tracing::info!(
        event = "published",
        feed,
        units = count,
        "published {}",
        units(count)
    );
}

/// A count with its noun.
pub(super) fn units(count: u64) -> String {
    super::print::count(count, "unit")
}
