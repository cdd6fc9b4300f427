//! The checks that depend on the machine. Loading leaves them out, since a
//! producer or a scheduler may share a config with the workers but not their files.

use std::fs::File;

use super::build::{Handlers, rust_handler};
use super::error::Problem;
use super::feeds::FeedKind;
use super::handlers::HandlerConfig;
use super::relations::Relations;
use super::store::StoreConfig;
use super::{Config, ConfigError, PipelineConfig};
use crate::Tls;

/// Checks the pipelines that will run: that their programs exist, that their Rust handlers
/// are registered, and that those now set to be jobs can end. It reads files, so it blocks.
pub(crate) fn check_runnable<'a>(
    config: &Config,
    pipelines: impl IntoIterator<Item = &'a PipelineConfig>,
    handlers: &Handlers,
) -> Result<(), ConfigError> {
    let pipelines: Vec<_> = pipelines.into_iter().collect();
    let problems = pipelines
        .iter()
        .filter_map(|it| check_handler(config, it, handlers));
    let circle = Relations::new(&config.feeds, &config.places).check_jobs(&pipelines);
    refuse_any(config, problems.chain(circle).collect())
}

/// Checks every handler, and the TLS and credentials files of every feed and of the store.
pub(crate) fn check_machine(config: &Config, handlers: &Handlers) -> Result<(), ConfigError> {
    let mut problems = Vec::new();
    for pipeline in &config.pipelines {
        problems.extend(check_handler(config, pipeline, handlers));
    }
    for (name, feed) in &config.feeds {
        for (key, message) in check_feed(&feed.kind) {
            problems.push(config.places.problem(format!("feeds.{name}"), key, message));
        }
    }
    if let Some(StoreConfig::Postgres(postgres)) = &config.store
        && let Some(Err(error)) = postgres.tls.as_ref().map(Tls::client_config)
    {
        problems.push(config.places.problem("store".into(), "tls", error));
    }
    refuse_any(config, problems)
}

fn refuse_any(config: &Config, problems: Vec<Problem>) -> Result<(), ConfigError> {
    if problems.is_empty() {
        Ok(())
    } else {
        Err(ConfigError::new(&config.path, problems))
    }
}

fn check_handler(
    config: &Config,
    pipeline: &PipelineConfig,
    handlers: &Handlers,
) -> Option<Problem> {
    let (key, message) = match &pipeline.handler {
        HandlerConfig::Exec(exec) => ("handler.command", exec.program.check().err()?),
        HandlerConfig::Coprocess(it) => ("handler.command", it.program.check().err()?),
        HandlerConfig::Lambda(program) => ("handler.command", program.check().err()?),
        HandlerConfig::Http(http) => ("handler", http.options().check().err()?),
        HandlerConfig::Rust { name } => {
            return rust_handler(config, pipeline, name, handlers).err();
        }
        HandlerConfig::File(_) | HandlerConfig::Forward(_) => return None,
    };
    Some(config.places.pipeline_problem(&pipeline.name, key, message))
}

/// The keys whose files cannot be used, each with the reason.
fn check_feed(kind: &FeedKind) -> Vec<(&'static str, String)> {
    let (server, creds) = match kind {
        FeedKind::AmqpStream { server, .. } | FeedKind::AmqpQueue { server, .. } => (server, None),
        FeedKind::JetStream { server, creds, .. } => (server, creds.as_ref()),
        FeedKind::Local { .. } | FeedKind::Sqs { .. } => return Vec::new(),
    };
    let mut problems = Vec::new();
    if let Some(Err(error)) = server.tls.as_ref().map(Tls::client_config) {
        problems.push(("tls", error.to_string()));
    }
    // The path is not shown, in case the credentials themselves were put in its place.
    if let Some(Err(error)) = creds.map(File::open) {
        problems.push(("creds", format!("cannot read the file: {error}")));
    }
    problems
}
