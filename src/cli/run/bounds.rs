//! The flags that say when a run ends, and which pipelines of a chain each applies to.

use std::time::Duration;

use super::chain;
use crate::cli::Failure;
use crate::config::{Config, Feeds};
use crate::pipeline::{MaxDead, Until};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Ending")]
pub(in crate::cli) struct Bounds {
    /// Make every pipeline a job that ends at this point
    #[arg(long, value_enum, value_name = "WHEN")]
    until: Option<When>,
    /// Ignore end markers until this run's has been seen
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) run: Option<String>,
    /// Ignore an end marker that is older than this
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    sealed_within: Option<Duration>,
    /// Take only this many units, finish them, and exit 4 unless the job has ended
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// End Failed after more dead letters than this, such as 10 or 5%
    #[arg(long, value_name = "N|P%", value_parser = max_dead)]
    max_dead: Option<MaxDead>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum When {
    /// The feed has an end marker, and every unit is settled
    Sealed,
    /// Every unit is settled
    Empty,
    /// All is settled up to the entry that is now a log's last
    CaughtUp,
}

pub(in crate::cli) fn max_dead(text: &str) -> Result<MaxDead, &'static str> {
    let parsed = match text.strip_suffix('%') {
        Some(share) => (share.trim().parse::<f64>().ok())
            .filter(|percent| (0.0..=100.0).contains(percent))
            .map(|percent| MaxDead::PerMillion((percent * 1e4).round() as u32)),
        None => text.parse().ok().map(MaxDead::Units),
    };
    parsed.ok_or("write a count such as 10, or a share from 0% to 100%")
}

impl Bounds {
    pub fn new(limit: Option<u64>, max_dead: Option<MaxDead>) -> Self {
        Self {
            limit,
            max_dead,
            ..Self::default()
        }
    }

    /// Sets each pipeline's end. One that another feeds must take all that
    /// the other sends it, so only the heads of a chain are cut short.
    pub(super) fn apply(&self, config: &mut Config, has_input: bool) -> Result<(), Failure> {
        let pipelines = config.pipelines.iter();
        let heads: Vec<_> = pipelines.map(|it| chain::is_head(config, it)).collect();
        for (pipeline, is_head) in config.pipelines.iter_mut().zip(heads) {
            let end = &mut pipeline.settings.end;
            end.run.clone_from(&self.run);
            end.when = match self.until {
                Some(When::CaughtUp) if is_head => Until::CaughtUp,
                Some(When::Empty | When::CaughtUp) => Until::Empty,
                Some(When::Sealed) => Until::Sealed,
                None if has_input => Until::Sealed,
                // It would go on for ever after the pipeline that feeds it has reached the limit.
                None if self.limit.is_some() && !is_head && end.when == Until::Never => {
                    Until::Empty
                }
                None => end.when,
            };
            end.max_dead = self.max_dead.or(end.max_dead);
            if is_head {
                end.limit = self.limit;
                end.sealed_within = self.sealed_within.or(end.sealed_within);
            }
        }
        self.check_logs(config)?;
        self.check_markers(config, has_input)
    }

    fn check_logs(&self, config: &Config) -> Result<(), Failure> {
        if self.until != Some(When::CaughtUp) {
            return Ok(());
        }
        let mut feeds = Feeds::new(config);
        for pipeline in &config.pipelines {
            let (name, feed) = (&pipeline.name, &pipeline.feed);
            if pipeline.settings.end.when == Until::CaughtUp && !feeds.get(feed)?.terms().log {
                return Err(Failure::usage(format!(
                    "`--until caught-up` needs a log, and the pipeline `{name}` reads the queue `{feed}`, \
                     which has no last entry; use `--until empty` or `--limit N`"
                )));
            }
        }
        Ok(())
    }

    /// A flag about markers that nothing looks at is a mistake that would let a job end on an old one.
    fn check_markers(&self, config: &Config, has_input: bool) -> Result<(), Failure> {
        let flag = match (&self.run, self.sealed_within) {
            (Some(run), _) if has_input => {
                return (crate::cli::publish::run_id(run).map(drop)).map_err(Failure::usage);
            }
            (Some(_), _) => "`--run` names an end marker",
            (None, Some(_)) if !has_input => "`--sealed-within` is about an end marker",
            (None, _) => return Ok(()),
        };
        let mut pipelines = config.pipelines.iter();
        match pipelines.any(|it| it.settings.end.when == Until::Sealed) {
            true => Ok(()),
            false => Err(Failure::usage(format!(
                "{flag}, and no pipeline waits for one; add `--until sealed`"
            ))),
        }
    }
}
