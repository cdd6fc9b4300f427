//! The checks that look at several pipelines and feeds together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::error::{KeyPlaces, Problem};
use super::feeds::FeedConfig;
use super::handlers::HandlerConfig;
use super::pipelines::PipelineConfig;

const JOBS_IN_A_CIRCLE: &str = "jobs in a circle wait for each other, and none can end";

pub(super) struct Relations<'a> {
    feeds: &'a BTreeMap<String, FeedConfig>,
    places: &'a KeyPlaces,
}

impl<'a> Relations<'a> {
    pub fn new(feeds: &'a BTreeMap<String, FeedConfig>, places: &'a KeyPlaces) -> Self {
        Self { feeds, places }
    }

    pub fn check(
        &self,
        pipelines: &[PipelineConfig],
        problems: &mut Vec<Problem>,
        warnings: &mut Vec<Problem>,
    ) {
        for (index, pipeline) in pipelines.iter().enumerate() {
            let earlier = &pipelines[..index];
            problems.extend(self.check_dead_letters(pipeline, earlier));
            for to in pipeline.targets() {
                problems.extend(self.check_target(pipeline, to));
                warnings.extend(self.check_seal(pipeline, to, pipelines));
            }
            problems.extend(self.check_output_file(pipeline, earlier, pipelines));
            warnings.extend(self.check_sharing(pipeline, earlier));
        }
        let all: Vec<_> = pipelines.iter().collect();
        problems.extend(self.check_jobs(&all));
        warnings.extend(self.check_cycle(&all, "units may go round for ever"));
    }

    pub fn check_jobs(&self, pipelines: &[&PipelineConfig]) -> Option<Problem> {
        let mut jobs = pipelines.to_vec();
        jobs.retain(|it| it.settings.is_job());
        self.check_cycle(&jobs, JOBS_IN_A_CIRCLE)
    }

    fn problem(&self, pipeline: &str, key: &str, message: String) -> Problem {
        self.places.pipeline_problem(pipeline, key, message)
    }

    fn same_feed(&self, a: &str, b: &str) -> bool {
        a == b
            || self
                .feeds
                .get(a)
                .zip(self.feeds.get(b))
                .is_some_and(|(a, b)| a.is_alias_of(b))
    }

    fn check_dead_letters(
        &self,
        pipeline: &PipelineConfig,
        earlier: &[PipelineConfig],
    ) -> Option<Problem> {
        let dead = pipeline.dead_letters.as_deref()?;
        let uses_it = |other: &&PipelineConfig| {
            other
                .dead_letters
                .as_deref()
                .is_some_and(|it| self.same_feed(it, dead))
        };
        let message = if self.same_feed(dead, &pipeline.feed) {
            format!(
                "`{dead}` is the feed that this pipeline reads, so a unit that fails would come back for ever"
            )
        } else if self.feeds.get(dead).is_some_and(FeedConfig::has_partitions) {
            format!(
                "`{dead}` has `partitions`, and dead letters are read as one sequence; name a feed that has none"
            )
        } else {
            format!(
                "the pipeline `{}` already sends its dead letters to `{dead}`, and neither could tell its own; \
                 set `dead_letters` to another feed",
                earlier.iter().find(uses_it)?.name
            )
        };
        Some(self.problem(&pipeline.name, "dead_letters", message))
    }

    fn check_target(&self, pipeline: &PipelineConfig, to: &str) -> Option<Problem> {
        // A filter lets one JetStream stream hold both a pipeline's input and its output.
        let (source, target) = (self.feeds.get(&pipeline.feed), self.feeds.get(to));
        let is_filtered_out = (to != pipeline.feed
            && !pipeline.settings.durable.subjects.is_empty())
            || (source.zip(target)).is_some_and(|(source, target)| source.filters_out(target));
        let message = if let Some(refusal) = target.and_then(|it| it.refuses_publishing(to)) {
            refusal
        } else if self.same_feed(to, &pipeline.feed) && !is_filtered_out {
            format!(
                "`{to}` is the feed that this pipeline reads, so every unit would come back for ever"
            )
        } else if self.same_feed(to, pipeline.dead_letters.as_deref()?) {
            format!(
                "`{to}` also takes this pipeline's dead letters, so every unit would count as one"
            )
        } else {
            return None;
        };
        Some(self.problem(&pipeline.name, key_of_target(pipeline, to), message))
    }

    fn check_seal(
        &self,
        pipeline: &PipelineConfig,
        to: &str,
        all: &[PipelineConfig],
    ) -> Option<Problem> {
        let writes_it = |other: &&PipelineConfig| {
            other.name != pipeline.name && other.targets().iter().any(|it| self.same_feed(it, to))
        };
        let other = all.iter().find(writes_it).filter(|_| pipeline.seals())?;
        let message = format!(
            "this pipeline seals `{to}` when it Completes, though the pipeline `{}` may still be \
             publishing there; a job in another process could then end too soon",
            other.name
        );
        Some(self.problem(&pipeline.name, key_of_target(pipeline, to), message))
    }

    fn check_output_file(
        &self,
        pipeline: &PipelineConfig,
        earlier: &[PipelineConfig],
        all: &[PipelineConfig],
    ) -> Option<Problem> {
        let file = resolved(pipeline.output.as_ref()?.file()?);
        let is_it = |path: &Path| resolved(path) == file;
        let as_output = |other: &&PipelineConfig| {
            (other.output.as_ref()).is_some_and(|output| output.file().is_some_and(is_it))
        };
        let as_handler = |other: &&PipelineConfig| match &other.handler {
            HandlerConfig::File(options) => is_it(&options.path),
            _ => false,
        };
        let other = (earlier.iter().find(as_output)).or_else(|| all.iter().find(as_handler))?;
        let message = format!(
            "the pipeline `{}` writes this file too, and an output file can have only one writer",
            other.name
        );
        Some(self.problem(&pipeline.name, "output", message))
    }

    fn check_sharing(
        &self,
        pipeline: &PipelineConfig,
        earlier: &[PipelineConfig],
    ) -> Option<Problem> {
        let is_queue = self.feeds.get(&pipeline.feed)?.is_queue();
        let other = earlier.iter().find(|other| {
            (is_queue || other.settings.durable.name == pipeline.settings.durable.name)
                && self.same_feed(&other.feed, &pipeline.feed)
        })?;
        let what = if is_queue { "queue" } else { "durable" };
        let message = format!(
            "the pipeline `{}` reads the same {what}, so each gets only some of the units",
            other.name
        );
        Some(self.problem(
            &pipeline.name,
            if is_queue { "feed" } else { "durable" },
            message,
        ))
    }

    /// Reports one circle of two or more of these pipelines, each publishing to the next one's feed.
    fn check_cycle(&self, pipelines: &[&PipelineConfig], harm: &str) -> Option<Problem> {
        let feeds = |from: usize, to: usize| {
            from != to
                && pipelines[from]
                    .publishes_to()
                    .any(|feed| feed == pipelines[to].feed)
        };
        let all = 0..pipelines.len();
        let next: Vec<Vec<_>> = all
            .clone()
            .map(|from| all.clone().filter(|to| feeds(from, *to)).collect())
            .collect();
        let mut cleared = BTreeSet::new();
        for first in all {
            let mut path = vec![first];
            while let Some(&last) = path.last() {
                let Some(&to) = next[last].iter().find(|to| !cleared.contains(*to)) else {
                    cleared.insert(last);
                    path.pop();
                    continue;
                };
                if let Some(start) = path.iter().position(|it| *it == to) {
                    let circle = path[start..].iter().chain([&to]);
                    let names: Vec<_> = circle
                        .map(|it| format!("`{}`", pipelines[*it].name))
                        .collect();
                    let message = format!("{}: {harm}", names.join(" feeds "));
                    return Some(self.problem(&pipelines[to].name, "feed", message));
                }
                path.push(to);
            }
        }
        None
    }
}

/// The key of a pipeline that names this target.
fn key_of_target(pipeline: &PipelineConfig, to: &str) -> &'static str {
    match &pipeline.handler {
        HandlerConfig::Forward(forward) if forward.to.as_deref() == Some(to) => "handler.to",
        HandlerConfig::Forward(_) => "handler.routes",
        _ => "output",
    }
}

/// A file's path with links and `..` resolved, as far as it exists.
fn resolved(file: &Path) -> PathBuf {
    let in_folder = || Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?));
    (file.canonicalize().ok().or_else(in_folder)).unwrap_or_else(|| file.to_owned())
}
