//! `feedmill check`: finds what would stop a run, and changes nothing.

use futures_util::future::{OptionFuture, join_all};

use super::print::{count, print};
use super::{Exit, Failure, Global};
use crate::config::{Config, Feeds, Handlers, check_machine, check_stranded};
use crate::daemon::StartError;
use crate::feed::{Feed, FeedError};

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill check -c new.toml  Check a config before it is deployed
  feedmill check --connect    Also log in to the store, and look for each feed

Exits 0 if all is well, 2 on a wrong config, and 1 if a feed or the store
cannot be used.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Also connect to every feed, and to the store
    #[arg(long)]
    connect: bool,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let config = global.load()?;
        check_machine(&config, &Handlers::new())?;
        if config.pipelines.is_empty() {
            let refusal = format!(
                "{}, so `run` and a reload refuse it",
                StartError::NoPipelines
            );
            // A producer's config has only feeds, and they are what `--connect` checks.
            if !self.connect {
                return Err(Failure::usage(format!(
                    "{refusal}; for a config that only publishes, use `check --connect`"
                )));
            }
            tracing::warn!(event = "config_warning", "{refusal}");
        }
        config.warn_of_local_store();
        let mut feeds = Feeds::new(&config);
        check_stranded(&config, &config.pipelines, &mut feeds).await?;
        let mut lines = Vec::new();
        let mut errors = Vec::new();
        if self.connect {
            let all = config.feeds.keys().map(|name| feeds.get(name));
            let all = all.collect::<Result<Vec<_>, _>>()?;
            let checks = all.iter().map(|feed| check_feed(&config, &**feed));
            let mut implied = config.pipelines.iter().filter_map(|it| it.store.as_ref());
            let store = config.store.as_ref().or(implied.next());
            let store = store.map(|it| (it.kind(), feeds.store(it)));
            let store = store.map(async |(kind, store)| store.check().await.map(|()| kind));
            let (answers, store) = tokio::join!(join_all(checks), OptionFuture::from(store));
            feeds.close().await;
            for ((name, feed), answer) in config.feeds.iter().zip(answers) {
                match answer {
                    Ok(()) => lines.push(format!("feed `{name}` ({}): ok", feed.kind())),
                    Err(error) => errors.push(error.to_string()),
                }
            }
            match store {
                Some(Ok(kind)) => lines.push(format!("store ({kind}): ok")),
                Some(Err(error)) => errors.push(error.to_string()),
                None => {}
            }
        }
        if !errors.is_empty() {
            // A closed stdout must not hide the failure.
            let _ = lines.iter().try_for_each(print);
            return Err(Failure::failed(errors.join("\n")));
        }
        lines.push(format!(
            "{}: ok, with {} and {}",
            config.path.display(),
            count(config.feeds.len() as u64, "feed"),
            count(config.pipelines.len() as u64, "pipeline"),
        ));
        print(lines.join("\n"))?;
        Ok(Exit::Success)
    }
}

async fn check_feed(config: &Config, feed: &dyn Feed) -> Result<(), FeedError> {
    let name = feed.name();
    let mut targets = config.pipelines.iter().flat_map(|it| it.publishes_to());
    let is_published_to = targets.any(|target| target == name);
    let durables = config.durables(name);
    feed.check().await?;
    feed.check_use(&durables, is_published_to).await
}
