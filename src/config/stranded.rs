//! Finds units that were parked in the local store by a pipeline that no longer uses it.
//! Their feed has let go of them, so a run would lose them and still Complete.

use super::build::Feeds;
use super::store::StoreConfig;
use super::{Config, ConfigError, PipelineConfig};
use crate::store::{LocalStore, Store};

/// Refuses each of these pipelines that has such units.
pub(crate) async fn check_stranded<'a>(
    config: &Config,
    pipelines: impl IntoIterator<Item = &'a PipelineConfig>,
    feeds: &mut Feeds,
) -> Result<(), ConfigError> {
    let mut away = Vec::new();
    for pipeline in pipelines {
        if !pipeline.store.as_ref().is_some_and(StoreConfig::is_local) {
            away.push((pipeline, feeds.scope(pipeline)?));
        }
    }
    if away.is_empty() || !config.has_state_dir() {
        return Ok(());
    }
    let local = LocalStore::new(&config.state_dir);
    let found = local.scopes().await;
    local.close().await;
    let folder = config.state_dir.display();
    let found = found.map_err(|error| {
        let message = format!("cannot tell whether units are parked in {folder}: {error}");
        ConfigError::of_file(&config.path, None, message)
    })?;
    let mut problems = Vec::new();
    for (pipeline, scope) in away {
        let Some((_, units @ 1..)) = found.iter().find(|(known, _)| *known == scope) else {
            continue;
        };
        let message = format!(
            "it has {units} parked {} in the local store in {folder}, which it no longer uses; \
             set [store] to kind = \"local\" until `feedmill parked {}` shows none, \
             with `park = false` to add no more",
            if *units == 1 { "unit" } else { "units" },
            pipeline.name
        );
        problems.push(
            config
                .places
                .pipeline_problem(&pipeline.name, "park", message),
        );
    }
    match problems.is_empty() {
        true => Ok(()),
        false => Err(ConfigError::new(&config.path, problems)),
    }
}
