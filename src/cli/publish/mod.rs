//! `feedmill publish`: streams units into a feed, with confirms.

mod blocks;
mod lines;
mod producer;
mod source;
mod target;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::progress::Bar;
use super::signals::Signals;
use super::{Exit, Failure, Global};
use crate::unit::Unit;
pub(super) use lines::Format;
pub(super) use producer::Producer;
pub(super) use source::{CHUNK_UNITS, Source, open};
pub(super) use target::{Target, marker, run_id};

/// Ctrl-C ends a pipe's writer too, and the end of its output can reach us before our own signal.
const SIGNAL_LAG: Duration = Duration::from_millis(50);

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill publish orders orders.jsonl --seal
  feedmill publish orders --seal --run 2026-01-05 -- ./export-orders.sh
  feedmill publish images a.jpg --format raw --header content-type=image/jpeg
  feedmill peek orders-dead | feedmill publish archive --format jsonl";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,
    /// The file to publish [default: stdin]
    #[arg(conflicts_with = "command")]
    file: Option<PathBuf>,
    /// How the input holds its units
    #[arg(long, value_enum, default_value = "lines")]
    format: Format,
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
        let feed = self.target.feed(global)?;
        // Input that cannot even be opened must leave the old marker alone.
        let source = match &self.command[..] {
            [program, args @ ..] => Source::command(program, args, self.format)?,
            [] => {
                let (file, name) = open(self.file.as_deref().unwrap_or("-".as_ref()))?;
                Source::file(file, name, self.format)?
            }
        };
        let signals = Signals::install()?;
        let mut producer = Producer::new(feed, self.target.unreachable_after, &signals);
        let result = self.publish(source, &mut producer, &signals).await;
        producer.close().await;
        result.map_err(|failure| with_count(failure, producer.confirmed(), self.seal))?;
        Ok(Exit::Success)
    }

    async fn publish(
        &self,
        mut source: Source,
        producer: &mut Producer,
        signals: &Signals,
    ) -> Result<(), Failure> {
        let started = Timestamp::now();
        producer.begin().await?;
        let bar = Bar::bytes(&self.target.feed, source.length);
        let key = self.key.as_deref().map(Arc::from);
        while let Some(mut chunk) = signals.unless_stopped(source.next()).await?? {
            chunk
                .units
                .iter_mut()
                .for_each(|unit| self.label(unit, key.as_ref()));
            source.warn_of_a_document(&chunk);
            producer.publish(chunk, &source.name).await?;
            bar.show_units(source.position(), producer.confirmed());
        }
        drop(bar);
        if producer.confirmed() == 0 {
            source.warn_of_no_units();
        }
        log_published(&self.target.feed, producer.confirmed());
        if self.seal {
            if source.length.is_none() {
                tokio::time::sleep(SIGNAL_LAG).await;
            }
            let mut marker = marker(self.run.clone());
            marker.started = Some(started);
            producer.seal(&marker).await?;
        }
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
