//! The keys of a `forward` handler.

use std::sync::Arc;

use super::error::ConfigError;
use super::feeds::DeclaredFeeds;
use super::reader::{Shape, Table, boolean, table};
use super::steps::program;
use crate::feed::Feed;
use crate::handler::Forward;
use crate::handler::forward::Routes;
use crate::step::Program;

/// Gives the feed of this name.
pub(super) type FindFeed<'a> = dyn FnMut(&str) -> Result<Arc<dyn Feed>, ConfigError> + 'a;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ForwardConfig {
    /// The feed for the units that match no route.
    pub to: Option<String>,
    pub routes: Vec<(Program, String)>,
    pub seal: bool,
    keep_id: bool,
}

impl ForwardConfig {
    pub(super) fn read(table: &mut Table<'_>, feeds: &DeclaredFeeds) -> Self {
        if table.get("to").is_none() && table.get("routes").is_none() {
            table.value().error("it needs a feed in `to`, or `routes`");
        }
        Self {
            to: table
                .key("to", "The feed for the units that match no route.")
                .optional(feeds.name()),
            routes: table
                .key("routes", "The first that matches a unit picks its feed.")
                .optional(route(feeds).list())
                .unwrap_or_default(),
            seal: table
                .key("seal", "A job seals each of these feeds when it Completes.")
                .optional(boolean())
                .unwrap_or(false),
            keep_id: table
                .key("keep_id", "The next handler sees a unit's id and time.")
                .optional(boolean())
                .unwrap_or(false),
        }
    }

    /// The feeds that it publishes to, each once.
    pub(super) fn targets(&self) -> Vec<&str> {
        let routed = self.routes.iter().map(|(_, to)| to);
        let mut names: Vec<_> = routed.chain(&self.to).map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// `run` is what `--run` named.
    pub(super) fn build(
        &self,
        run: Option<String>,
        feed: &mut FindFeed<'_>,
    ) -> Result<Forward, ConfigError> {
        let names = self.targets();
        let feeds = names.iter().map(|name| feed(name));
        let forward = Forward::new(feeds.collect::<Result<_, _>>()?, self.seal, run);
        let forward = forward.keep_id(self.keep_id);
        if self.routes.is_empty() {
            return Ok(forward);
        }
        let place = |name: &str| names.partition_point(|other| *other < name);
        let routes = (self.routes.iter()).map(|(when, to)| (when.clone(), place(to)));
        Ok(forward.routes(Routes::new(routes.collect(), self.to.as_deref().map(place))))
    }
}

fn route(feeds: &DeclaredFeeds) -> Shape<'_, (Program, String)> {
    table(|keys| {
        let when = keys.key("when", "A jq condition.").required(program());
        let to = keys
            .key("to", "The feed for the units that meet it.")
            .required(feeds.name());
        when.zip(to)
    })
}
