//! `feedmill replay`: runs a range of a log through a pipeline, on a durable of its own.

mod durable;
mod range;

use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use super::log::Quiet;
use super::partitions::{Section, for_each};
use super::redrive::with_spinner;
use super::signals::Signals;
use super::{Exit, Failure, Global};
use crate::config::{
    Config, Feeds, FileOutputConfig, Handlers, OutputConfig, PipelineConfig, build_pipeline,
    check_runnable,
};
use crate::feed::{Feed, Start};
use crate::pipeline::{End, Until};
use durable::ReplayDurable;
use range::{Ends, Stretch};

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill replay load-orders --from '2h ago'
  feedmill replay load-orders --from '2026-01-05 10:00' --to '2026-01-05 11:00'
  feedmill replay load-orders --from 4100 --to 4199
  feedmill replay load-orders --from 410 --partition 3
  feedmill replay enrich --from 2026-01-05 --output again.jsonl

Both ends are included. A time with no offset is in UTC. The pipeline's workers may keep running.
Exits as a job does: 0 Completed, 1 Failed, 2 refused, 3 Stalled, 4 stopped.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The pipeline whose steps and handler to run
    pipeline: String,
    /// The first entry: `first`, an offset, a date, a time, or '2h ago'
    #[arg(long, value_name = "POSITION", value_parser = range::parse_from)]
    from: Start,
    /// The last entry. A date includes all of that day [default: the newest entry now]
    #[arg(long, value_name = "POSITION", value_parser = range::parse_to)]
    to: Option<Start>,
    /// Write the results to this file instead of the pipeline's output, replacing an earlier replay's
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replay only this partition. An offset in a RabbitMQ super stream needs it
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    #[command(flatten)]
    quiet: Quiet,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        self.quiet.apply();
        let ends = Ends::new(self.from, self.to)?;
        let config = global.load()?;
        let mut own = config.pipeline_config(&self.pipeline)?.clone();
        let mut feeds = Feeds::new(&config);
        let feed = feeds.get(&own.feed)?;
        if !feed.terms().log {
            return Err(Failure::usage(format!(
                "the feed `{}` is a queue, which keeps nothing that is settled; only a log can be replayed",
                own.feed
            )));
        }
        let sections = Section::select(&feed, self.partition, ends.places())?;
        own.output = output(&config, &own, self.output.as_deref())?;
        check_runnable(&config, [&own], &Handlers::new())?;
        let exit = replay(&config, own, &mut feeds, &*feed, sections, ends).await;
        feeds.close().await;
        exit
    }
}

async fn replay(
    config: &Config,
    mut own: PipelineConfig,
    feeds: &mut Feeds,
    feed: &dyn Feed,
    sections: Vec<Section>,
    ends: Ends,
) -> Result<Exit, Failure> {
    let signals = Signals::install()?;
    let resolved = for_each(sections, |section| ends.resolve(config, section));
    let mut stretches = signals.unless_stopped(resolved).await??;
    stretches.retain(|it| !it.offsets.is_empty());
    if stretches.is_empty() {
        replace_output(&own).await?;
        tracing::warn!(
            event = "replay_empty",
            pipeline = own.name,
            feed = own.feed,
            "the log has no entry in this range, so there is nothing to replay"
        );
        return Ok(Exit::Success);
    }
    let durable = ReplayDurable::new(config, feed, &own.settings.durable, &stretches)?;
    own.settings.durable = durable.get().clone();
    isolate(&mut own, end_of_each_partition(feed, &stretches));
    let mut pipeline = build_pipeline(config, &own, feeds, &Handlers::new())?;
    // The notes on units that killed a worker are the live workers'.
    pipeline.state_dir = None;
    pipeline.abort = signals.abort.clone();
    let run = async {
        signals
            .unless_stopped(durable.create(config, feed, &stretches))
            .await??;
        replace_output(&own).await?;
        log_start(&own, &stretches);
        let monitor = Arc::clone(&pipeline.monitor);
        let run = pipeline.run(signals.stop.clone());
        let report = with_spinner(&own.name, &monitor, &signals.stop, run).await;
        Ok(report.outcome.into())
    };
    let exit = run.await;
    durable.remove(feed, &signals.abort).await;
    exit
}

/// The first offset not to replay. It is zero in a partition that has nothing to replay.
fn end_of_each_partition(feed: &dyn Feed, stretches: &[Stretch]) -> Vec<u64> {
    let end = |number| {
        let has_it = |it: &&Stretch| it.section.partition().is_none_or(|own| own == number);
        stretches.iter().find(has_it).map_or(0, |it| it.offsets.end)
    };
    (0..feed.terms().partitions.max(1)).map(end).collect()
}

fn log_start(own: &PipelineConfig, stretches: &[Stretch]) {
    for Stretch { section, offsets } in stretches {
        let (first, last, partition) = (offsets.start, offsets.end - 1, section.partition());
        let of = partition.map_or(String::new(), |number| format!(" of partition {number}"));
        tracing::info!(
            event = "replaying",
            pipeline = own.name,
            feed = own.feed,
            durable = own.settings.durable.name,
            partition,
            first,
            last,
            "replaying offsets {first} to {last}{of}"
        );
    }
}

/// Makes the pipeline a job that stops short of `ends`, and shares no records with its live workers.
fn isolate(own: &mut PipelineConfig, ends: Vec<u64>) {
    own.never_seal();
    own.store = None;
    own.settings.rules.dedupe = None;
    own.settings.rules.is_suspended = false;
    let end = &own.settings.end;
    own.settings.end = End {
        window: end.window,
        interval: end.interval,
        unreachable_after: end.unreachable_after,
        stall_after: end.stall_after,
        ends: Some(ends),
        // Live workers may write dead letters meanwhile, so only this run's own count.
        letters_from: Some(u64::MAX),
        ..Until::CaughtUp.into()
    };
}

/// Where the replay's results go.
fn output(
    config: &Config,
    own: &PipelineConfig,
    file: Option<&Path>,
) -> Result<Option<OutputConfig>, Failure> {
    let name = &own.name;
    let (output, file) = match (&own.output, file) {
        (Some(output), Some(file)) => (output, file),
        (Some(OutputConfig::File(live)), None) => {
            return Err(Failure::usage(format!(
                "the pipeline `{name}` writes each unit's results to {} exactly once, \
                 so a replay needs a file of its own; add `--output FILE`",
                live.path.display()
            )));
        }
        (None, Some(_)) => {
            return Err(Failure::usage(format!(
                "the pipeline `{name}` has no `output`, so it has no results for `--output`"
            )));
        }
        (output, None) => return Ok(output.clone()),
    };
    let path = path::absolute(file)
        .map_err(|error| Failure::usage(format!("cannot use `--output`: {error}")))?;
    let writes_it = |other: &&PipelineConfig| matches!(&other.output, Some(OutputConfig::File(live)) if real(&live.path) == real(&path));
    if let Some(other) = config.pipelines.iter().find(writes_it) {
        return Err(Failure::usage(format!(
            "{} is the output of the pipeline `{}`, and a replay would replace it; name another file",
            file.display(),
            other.name
        )));
    }
    Ok(Some(OutputConfig::File(match output {
        OutputConfig::File(live) => FileOutputConfig {
            path,
            ..live.clone()
        },
        OutputConfig::Feed { .. } => FileOutputConfig {
            path,
            in_input_order: false,
            with_input: false,
            split: output.splits(),
        },
    })))
}

/// The path without links and dots, even if the file does not exist yet.
fn real(path: &Path) -> PathBuf {
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let real = path.canonicalize().ok().or_else(in_real_folder);
    real.unwrap_or_else(|| path.to_owned())
}

/// A replay that is run again starts over, so its file must too.
async fn replace_output(own: &PipelineConfig) -> Result<(), Failure> {
    let Some(output) = own.output.clone() else {
        return Ok(());
    };
    let replaced = tokio::task::spawn_blocking(move || output.replace()).await;
    replaced.map_err(Failure::failed)?.map_err(Failure::usage)
}
