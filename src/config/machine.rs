//! The checks that depend on the machine. Loading leaves them out, since a
//! producer or a scheduler may share a config with the workers but not their files.

use std::fs::File;

use super::error::Problem;
use super::feeds::FeedKind;
use super::handlers::HandlerConfig;
use super::relations::JOBS_IN_A_CIRCLE;
use super::{Config, ConfigError, Handlers, PipelineConfig};

impl Config {
    /// Checks the pipelines that will run: that their programs exist, that their
    /// Rust handlers are registered, and that those now set to be jobs can end.
    pub(crate) fn check_runnable<'a>(
        &self,
        pipelines: impl IntoIterator<Item = &'a PipelineConfig>,
        handlers: &Handlers,
    ) -> Result<(), ConfigError> {
        let pipelines: Vec<_> = pipelines.into_iter().collect();
        let jobs: Vec<_> = pipelines
            .iter()
            .copied()
            .filter(|it| it.settings.is_job())
            .collect();
        let problems = pipelines
            .iter()
            .filter_map(|it| self.check_handler(it, handlers));
        self.refuse_any(problems.chain(self.check_cycle(&jobs, JOBS_IN_A_CIRCLE)))
    }

    /// Checks every handler, and the TLS and credentials files of every feed.
    pub(crate) fn check_machine(&self, handlers: &Handlers) -> Result<(), ConfigError> {
        let problems = self
            .pipelines
            .iter()
            .filter_map(|it| self.check_handler(it, handlers));
        let feeds = self
            .feeds
            .iter()
            .flat_map(|(name, feed)| self.check_feed(name, &feed.kind));
        self.refuse_any(problems.chain(feeds))
    }

    fn refuse_any(&self, problems: impl Iterator<Item = Problem>) -> Result<(), ConfigError> {
        let problems: Vec<_> = problems.collect();
        if problems.is_empty() {
            Ok(())
        } else {
            Err(ConfigError::new(&self.path, problems))
        }
    }

    fn check_handler(&self, pipeline: &PipelineConfig, handlers: &Handlers) -> Option<Problem> {
        match &pipeline.handler {
            HandlerConfig::Exec { program, .. } | HandlerConfig::Coprocess { program, .. } => {
                Some(self.problem(&pipeline.name, "handler.command", program.0.check().err()?))
            }
            HandlerConfig::Http(http) => {
                Some(self.problem(&pipeline.name, "handler", http.options().check().err()?))
            }
            HandlerConfig::Rust { name } => self.registered(pipeline, name, handlers).err(),
            HandlerConfig::File { .. } | HandlerConfig::Forward { .. } => None,
        }
    }

    fn check_feed(&self, name: &str, kind: &FeedKind) -> Vec<Problem> {
        let (server, creds) = match kind {
            FeedKind::AmqpStream { server, .. } | FeedKind::AmqpQueue { server, .. } => {
                (server, None)
            }
            FeedKind::JetStream { server, creds, .. } => (server, creds.as_ref()),
            FeedKind::Local { .. } | FeedKind::Sqs { .. } => return Vec::new(),
        };
        let tls = server
            .tls
            .as_ref()
            .and_then(|tls| Some(tls.client_config().err()?.to_string()));
        // The path is not shown, in case the credentials themselves were put in its place.
        let creds = creds
            .and_then(|path| Some(format!("cannot read the file: {}", File::open(path).err()?)));
        let problem = |(key, message): (&str, Option<String>)| {
            let key = format!("feeds.{name}.{key}");
            Some(Problem {
                place: self.places.get(&key).copied(),
                key,
                message: message?,
            })
        };
        [("tls", tls), ("creds", creds)]
            .into_iter()
            .filter_map(problem)
            .collect()
    }
}
