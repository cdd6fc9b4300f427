//! `feedmill status`: what each pipeline has before it, as its brokers and its store tell.

mod partitions;

use futures_util::future::{OptionFuture, join_all};
use serde::Serialize;

use super::print::{Align, columns, print};
use super::{Exit, Failure, Global};
use crate::config::{Feeds, PipelineConfig, check_stranded};
use crate::daemon::PartitionStatus;
use crate::feed::{Depth, Durable, FeedError};
use crate::pipeline::Job;

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill status
  feedmill status load-orders --json | jq '.pipelines[0].waiting'

A count after `~` is approximate, and `?` could not be read. No worker needs to be running.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The pipelines to show [default: all]
    #[arg(value_name = "PIPELINE")]
    pipelines: Vec<String>,
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
    /// List every partition, even of a feed that has more than 32. JSON always does
    #[arg(long)]
    all_partitions: bool,
}

/// A figure that could not be read is `None`, never zero.
#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    feed: &'a str,
    waiting: Option<u64>,
    delayed: Option<u64>,
    in_flight: Option<u64>,
    parked: Option<u64>,
    approximate: bool,
    position: Option<u64>,
    dead_letters: Option<u64>,
    marker: Option<String>,
    note: Option<String>,
    errors: Vec<String>,
    /// Left out for a feed that has none.
    #[serde(skip_serializing_if = "is_unpartitioned")]
    partitions: Option<Vec<PartitionStatus>>,
    #[serde(skip)]
    cells: [String; 9],
}

fn is_unpartitioned(partitions: &Option<Vec<PartitionStatus>>) -> bool {
    partitions.as_ref().is_some_and(Vec::is_empty)
}

const COLUMNS: [(&str, Align); 9] = [
    ("PIPELINE", Align::Left),
    ("FEED", Align::Left),
    ("WAITING", Align::Right),
    ("DELAYED", Align::Right),
    ("IN FLIGHT", Align::Right),
    ("PARKED", Align::Right),
    ("POSITION", Align::Right),
    ("DEAD", Align::Right),
    ("MARKER", Align::Left),
];

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let config = global.load()?;
        let named = self
            .pipelines
            .iter()
            .map(|name| config.pipeline_config(name));
        let mut pipelines = named.collect::<Result<Vec<_>, _>>()?;
        if pipelines.is_empty() {
            pipelines.extend(&config.pipelines);
        }
        let mut feeds = Feeds::new(&config);
        let mut reads = Vec::new();
        for pipeline in pipelines {
            let stranded = check_stranded(&config, [pipeline], &mut feeds).await;
            let stranded = stranded.err().map(|error| error.to_string());
            reads.push(read(pipeline, feeds.job(pipeline)?, stranded));
        }
        let rows = join_all(reads).await;
        feeds.close().await;

        let printed = if self.json {
            let rows = serde_json::to_string(&rows).map_err(Failure::failed)?;
            print(format_args!(r#"{{"pipelines":{rows}}}"#))
        } else {
            print(table(&rows, self.all_partitions))
        };
        let mut errors: Vec<_> = rows.into_iter().flat_map(|row| row.errors).collect();
        errors.dedup();
        if !errors.is_empty() {
            return Err(Failure::failed(errors.join("\n")));
        }
        printed.map(|()| Exit::Success)
    }
}

/// `stranded` says why the pipeline's own store may not have all that it has parked.
async fn read(pipeline: &PipelineConfig, job: Job, stranded: Option<String>) -> Row<'_> {
    let redrive = Durable::new(Durable::REDRIVE);
    // Units move from the feed to the store, so reading in that order misses none.
    let counts = async {
        let depth = job.feed.depth(&job.durable).await;
        let parked = job.store.as_ref().map(|it| it.store.counts(&it.scope));
        (depth, OptionFuture::from(parked).await)
    };
    let ((depth, parked), marker, dead) = tokio::join!(
        counts,
        job.feed.marker(),
        OptionFuture::from(job.dead_letters.as_ref().map(|dead| dead.depth(&redrive))),
    );
    let parked = match (stranded, parked) {
        (Some(error), _) => Err(error),
        (None, Some(Err(error))) => Err(error.to_string()),
        (None, Some(Ok(counts))) => Ok(Some(counts.units)),
        (None, None) => Ok(None),
    };
    let dead_error = dead.as_ref().and_then(|dead| dead.as_ref().err());
    let errors = [depth.as_ref().err(), marker.as_ref().err(), dead_error];
    let mut errors: Vec<_> = errors
        .into_iter()
        .flatten()
        .map(ToString::to_string)
        .chain(parked.clone().err())
        .collect();
    errors.dedup();
    let cells = [
        pipeline.name.clone(),
        pipeline.feed.clone(),
        count(&depth, |depth| depth.visible),
        count(&depth, |depth| depth.delayed),
        count(&depth, |depth| depth.in_flight),
        cell(&parked, |units| units.map(|units| units.to_string())),
        cell(&depth, |depth| {
            depth.position.map(|offset| offset.to_string())
        }),
        dead.as_ref()
            .map_or("-".to_owned(), |dead| count(dead, Depth::total)),
        // A producer chose this text, so it must not reach a terminal as it is.
        cell(&marker, |marker| {
            Some(marker.as_ref()?.run.escape_debug().to_string())
        }),
    ];
    let depth = depth.ok();
    Row {
        name: &pipeline.name,
        feed: &pipeline.feed,
        waiting: depth.as_ref().map(|depth| depth.visible),
        delayed: depth.as_ref().map(|depth| depth.delayed),
        in_flight: depth.as_ref().map(|depth| depth.in_flight),
        parked: parked.ok().map(|units| units.unwrap_or(0)),
        approximate: depth.as_ref().is_some_and(|depth| depth.approximate),
        position: depth.as_ref().and_then(|depth| depth.position),
        dead_letters: dead.and_then(Result::ok).map(|dead| dead.total()),
        marker: marker.ok().flatten().map(|marker| marker.run),
        partitions: match job.feed.terms().partitions {
            0 => Some(Vec::new()),
            _ => depth.as_ref().map(PartitionStatus::all),
        },
        note: depth.and_then(|depth| depth.note),
        errors,
        cells,
    }
}

fn cell<T, E>(read: &Result<T, E>, show: impl Fn(&T) -> Option<String>) -> String {
    read.as_ref()
        .map_or("?".to_owned(), |read| show(read).unwrap_or("-".to_owned()))
}

fn count(depth: &Result<Depth, FeedError>, pick: fn(&Depth) -> u64) -> String {
    cell(depth, |depth| {
        Some(format!(
            "{}{}",
            if depth.approximate { "~" } else { "" },
            pick(depth)
        ))
    })
}

fn table(rows: &[Row<'_>], all_partitions: bool) -> String {
    let mut lines = columns(COLUMNS, rows.iter().map(|row| row.cells.clone()));
    let notes = rows
        .iter()
        .filter_map(|row| Some(format!("{}: {}", row.name, row.note.as_ref()?)));
    lines.extend(notes);
    for row in rows {
        if let Some(all @ [_, ..]) = row.partitions.as_deref() {
            lines.push(String::new());
            lines.extend(partitions::table(row.name, all, all_partitions));
        }
    }
    lines.join("\n")
}
