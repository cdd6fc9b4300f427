//! `run --input`: publishes a file once for each run, however often that run is started.
//!
//! A sealed run is recognised by its marker, whose id holds the input's digest, so it needs no
//! disk. The progress file covers the rest: a crash in mid-publish, and a run that `--run` has named.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::progress_file::{InputProgress, ProgressFile};
use crate::cli::Failure;
use crate::cli::progress::Bar;
use crate::cli::publish::{self, CHUNK_UNITS, Format, Producer, Source, units};
use crate::cli::signals::Signals;
use crate::config::{Config, Feeds};
use crate::feed::{Durable, Feed, FeedError, Marker, Start, Subscribe};
use crate::unit::Unit;

/// Ends the id in the marker of a run that has Completed, so that the same input makes a new run.
const COMPLETED: &str = "-completed";

/// Input that is published and sealed.
pub(super) struct Input {
    producer: Producer,
    saved: ProgressFile,
    marker: Marker,
    named: bool,
}

impl Input {
    pub async fn publish(
        path: &Path,
        named: Option<&str>,
        config: &Config,
        feeds: &mut Feeds,
        signals: &Signals,
    ) -> Result<Self, Failure> {
        let first = &config.pipelines[0];
        let (feed, durable) = (&*first.feed, &first.settings.durable);
        let content = signals.unless_stopped(Content::read(path)).await??;
        let needed = named.is_some() || content.units > CHUNK_UNITS as u64;
        let mut saved = signals
            .unless_stopped(ProgressFile::open(&config.state_dir, feed, needed))
            .await?;
        let mut producer = Producer::new(
            feeds.get(feed)?,
            first.settings.end.unreachable_after,
            signals,
        );
        let job = feeds.job(first)?;

        let prefix = format!("input-{}-", content.digest);
        let earlier = saved.read()?.filter(|progress| {
            progress.digest == content.digest && named.is_none_or(|run| run == progress.run)
        });
        let is_this_run = |marker: &Marker| match named {
            Some(_) => earlier
                .as_ref()
                .is_some_and(|progress| progress.run == marker.run),
            None => marker.run.starts_with(&prefix) && !marker.run.ends_with(COMPLETED),
        };
        let marker = match producer.call(async |feed| feed.marker().await).await? {
            Some(marker) if is_this_run(&marker) => {
                let run = &*marker.run;
                tracing::info!(
                    event = "input_resumed",
                    feed,
                    run,
                    "this input is already published, so its run goes on"
                );
                marker
            }
            other => {
                let mut progress =
                    match earlier.filter(|progress| other.is_none() && progress.confirmed > 0) {
                        // Units may be skipped only if they can still be there: the feed may have been purged.
                        Some(progress)
                            if producer.call(async |_| job.depth().await).await?.total()
                                >= progress.confirmed =>
                        {
                            let (run, done) = (&*progress.run, units(progress.confirmed));
                            tracing::info!(
                                event = "input_resumed",
                                feed,
                                run,
                                "going on after the {done} already published"
                            );
                            progress
                        }
                        _ => InputProgress::new(
                            &content.digest,
                            named.map_or_else(|| prefix + &publish::marker(None).run, String::from),
                        ),
                    };
                saved.write(&progress);
                producer.begin().await?;
                producer
                    .call(async |feed| create_durable(feed, durable).await)
                    .await?;
                let before = progress.confirmed;
                let sent = content
                    .send(feed, &mut producer, &mut progress, &mut saved, signals)
                    .await;
                sent.map_err(|failure| {
                    publish::with_count(failure, before + producer.confirmed(), true)
                })?;
                let mut marker = Marker::new(&*progress.run);
                marker.started = Some(progress.started);
                producer.seal(&marker).await?;
                progress.confirmed = 0;
                saved.write(&progress);
                marker
            }
        };
        saved.unlock();
        Ok(Self {
            producer,
            saved,
            marker,
            named: named.is_some(),
        })
    }

    /// Records that the run has Completed. A named run's marker stays as it is, since others may wait for it.
    pub async fn complete(self) {
        let Self {
            producer,
            saved,
            marker,
            named,
        } = self;
        let mut completed = marker.clone();
        completed.run += COMPLETED;
        let rename = async |feed: &dyn Feed| match feed.marker().await? {
            Some(found) if found.run == marker.run => feed.set_marker(Some(&completed)).await,
            _ => Ok(()),
        };
        let renamed = if named {
            Ok(())
        } else {
            producer.call(rename).await
        };
        let forgotten = saved.forget(&marker.run).map_err(Failure::failed);
        if let Err(Failure { message, .. }) = renamed.and(forgotten) {
            tracing::warn!(
                event = "input_not_closed",
                "cannot record that the run has Completed ({message}); the same input will resume it, and not be published again"
            );
        }
    }
}

/// A new durable that starts at `next` must exist before the input, or it would pass over all of it.
async fn create_durable(feed: &dyn Feed, durable: &Durable) -> Result<(), FeedError> {
    if durable.start == Start::Next
        && let Some(mut subscription) = feed.subscribe(&Subscribe::new(durable.clone())).await?
    {
        subscription.reader.stop().await?;
        subscription.settler.close().await?;
    }
    Ok(())
}

/// Input that has been read through once, and is valid.
struct Content {
    file: File,
    name: String,
    digest: String,
    units: u64,
}

impl Content {
    async fn read(path: &Path) -> Result<Self, Failure> {
        let (file, name) = publish::open(path)?;
        let spooled = tokio::task::spawn_blocking(|| rereadable(file)).await;
        let file = spooled
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| {
                Failure::usage(format!("cannot copy {name} to a temporary file: {error}"))
            })?;
        let mut content = Self {
            file,
            name,
            digest: String::new(),
            units: 0,
        };
        let (mut source, mut hasher) = (content.source()?, Sha256::new());
        while let Some(chunk) = source
            .next()
            .await
            .map_err(|failure| Failure::usage(failure.message))?
        {
            hash(&mut hasher, &chunk.units);
            source.warn_of_a_document(&chunk);
            content.units += chunk.units.len() as u64;
        }
        if content.units == 0 {
            source.warn_of_no_units();
        }
        content.digest = hex(hasher);
        Ok(content)
    }

    fn source(&self) -> Result<Source, Failure> {
        let file = (&self.file).rewind().and_then(|()| self.file.try_clone());
        let file =
            file.map_err(|error| Failure::failed(format!("cannot read {}: {error}", self.name)))?;
        Source::file(file, self.name.clone(), Format::Lines)
    }

    /// Publishes the units after those that `progress` counts, and keeps the count up.
    async fn send(
        &self,
        feed: &str,
        producer: &mut Producer,
        progress: &mut InputProgress,
        saved: &mut ProgressFile,
        signals: &Signals,
    ) -> Result<(), Failure> {
        let (mut source, mut hasher, mut read) = (self.source()?, Sha256::new(), 0);
        let bar = Bar::bytes(feed, source.length);
        while let Some(mut chunk) = signals.unless_stopped(source.next()).await?? {
            hash(&mut hasher, &chunk.units);
            let first = read;
            read += chunk.units.len() as u64;
            if read > progress.confirmed {
                chunk.retain(|index| first + index as u64 >= progress.confirmed);
                producer.publish(chunk, &self.name).await?;
                progress.confirmed = read;
                saved.write(progress);
            }
            bar.show_units(source.position(), read);
        }
        if hex(hasher) != self.digest {
            progress.confirmed = 0;
            saved.write(progress);
            return Err(Failure::failed(format!(
                "{} changed while it was being published",
                self.name
            )));
        }
        publish::log_published(feed, producer.confirmed());
        Ok(())
    }
}

/// The input is read twice, so a pipe is copied to a file first.
fn rereadable(mut file: File) -> io::Result<File> {
    if file.metadata()?.is_file() && file.stream_position()? == 0 {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    Ok(copy)
}

/// Units are hashed, not the file, so that saving it with other line ends makes no new run.
fn hash(hasher: &mut Sha256, units: &[Unit]) {
    for unit in units {
        hasher.update(&unit.body);
        hasher.update(b"\n");
    }
}

fn hex(hasher: Sha256) -> String {
    hasher.finalize()[..12]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
