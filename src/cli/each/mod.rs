//! `feedmill each`: runs a command for each input, with no config.
//! It writes the config of one `exec` pipeline, and runs that as `run --input` would.

mod closing;
mod config;
mod failures;
mod retype;
mod state;
mod watch;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::print::print;
use super::run::{self, Bounds, Flags, Launch, Request, Rerun};
use super::{Exit, Failure, Global, log, runtime};
use crate::config::Config;
use crate::daemon::registry::StatusRegistry;
use crate::handler::{Program, has_placeholders};
use crate::input::{Choice, Format, Inputs};
use crate::pipeline::{MaxDead, Outcome};
use closing::Closing;
use config::{FEED, Task};
use state::State;

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill each photos/ -j 8 -- convert {} -resize 50% small/{/}
  feedmill each cities.csv --output out.jsonl --resume -- ./lookup {city}
  find . -name '*.log' -print0 | feedmill each --format nul -- gzip
  feedmill each hosts.txt -k -- sh -c 'dig +short \"$1\" | head -1' sh {}

Placeholders (with none, the input becomes the last argument):
  {}    the input              {.}   without its extension
  {/}   its file name          {/.}  its file name without the extension
  {//}  its folder             {a.b} a field of a CSV row or of JSON

Exit codes: 0 all succeeded, 1 gave up, 2 wrong usage, 3 some failed, 4 stopped early.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Lists, CSV or JSON files, or folders [default: stdin]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Run this many at once [default: the number of cores]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    jobs: Option<u16>,
    /// Print the commands' output in the order of the input
    #[arg(short, long)]
    keep_order: bool,
    /// Write the output to this file, in the order of the input and exactly once
    #[arg(long, value_name = "FILE")]
    output: Option<String>,
    /// Try a failed input again this many times
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u16,
    /// End a command that runs longer than this, and count it as failed
    #[arg(long, value_name = "D", value_parser = timeout)]
    timeout: Option<Duration>,
    /// Start at most this many commands a second
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<f64>,
    /// Run only this many inputs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Give up after more failures than this, such as 10 or 5%
    #[arg(long, value_name = "N|P%", value_parser = run::max_dead)]
    max_dead: Option<MaxDead>,
    /// Run only the inputs that have not succeeded with this command
    #[arg(long)]
    resume: bool,
    /// How the input holds its items [default: by its extension]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Print this as a config for `feedmill run`, and run nothing
    #[arg(long)]
    print_config: bool,
    /// The program and its arguments. No shell reads them
    #[arg(last = true)]
    command: Vec<String>,
}

/// A bare number is seconds, as it is for `timeout` and `parallel`.
fn timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = (text.parse().ok()).and_then(|it| Duration::try_from_secs_f64(it).ok());
    (seconds.or_else(|| humantime::parse_duration(text).ok()))
        .filter(|it| (Duration::from_millis(1)..=config::NO_TIMEOUT).contains(it))
        .ok_or("write a duration from 1ms to 365d, such as 30s or 5m")
}

fn rate(text: &str) -> Result<f64, &'static str> {
    (text.parse().ok())
        .filter(|rate| (0.000_01..=1e9).contains(rate))
        .ok_or("write a number above zero, such as 50 or 0.5")
}

/// The first word after a shell's script becomes `$0`, so a script that reads `$1` needs another before it.
fn wants_first_argument(command: &[String]) -> bool {
    let [shell, .., flag, script] = command else {
        return false;
    };
    let is_shell = ["sh", "bash", "dash", "ksh", "zsh"]
        .map(Some)
        .contains(&shell.rsplit('/').next());
    let is_script = flag.starts_with('-') && flag.ends_with('c');
    is_shell
        && is_script
        && ["$1", "${1", "$@", "$*"]
            .iter()
            .any(|it| script.contains(it))
}

impl Args {
    pub fn run(self, _global: &Global) -> Result<Exit, Failure> {
        log::set_voice(log::Voice::Bare);
        let task = self.task()?;
        if self.print_config {
            print(task.printed(&self.run_command()).trim_end())?;
            return Ok(Exit::Success);
        }
        let program = Program {
            command: task.command.clone(),
            ..Program::default()
        };
        program.check().map_err(Failure::usage)?;
        runtime::block_on(self.work(task))
    }

    fn task(&self) -> Result<Task, Failure> {
        if self.command.is_empty() {
            return Err(Failure::usage(
                "the command goes after `--`, as in: feedmill each list.txt -- gzip {}",
            ));
        }
        let mut command = self.command.clone();
        if !has_placeholders(&command).map_err(Failure::usage)? {
            command.extend(wants_first_argument(&command).then(|| command[0].clone()));
            command.push("{}".into());
            has_placeholders(&command).map_err(Failure::usage)?;
        }
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Ok(Task {
            command,
            jobs: self.jobs.map_or_else(cores, usize::from),
            retries: self.retries,
            timeout: self.timeout,
            rate: self.rate,
            keeps_order: self.keep_order || self.output.is_some(),
            output: self.output.clone().filter(|path| path != "-"),
        })
    }

    fn open(&self) -> Result<Inputs, Failure> {
        let choice = self.format.map_or(Choice::ByExtension, Choice::Named);
        Ok(Inputs::files(&self.inputs, choice)?)
    }

    /// The `run` that does the same with the printed config.
    fn run_command(&self) -> String {
        let mut words = ["feedmill", "run", "--input"].map(String::from).to_vec();
        words.extend(self.inputs.iter().map(|it| it.display().to_string()));
        words.extend(self.inputs.is_empty().then(|| "-".into()));
        let found = self.open().ok().and_then(|it| it.formats().next());
        if let Some(format) = self.format.or(found).filter(|it| *it != Format::Lines) {
            words.push(format!("--input-format={format}"));
        }
        words.extend(self.limit.map(|limit| format!("--limit={limit}")));
        words.extend(self.max_dead.map(|most| match most {
            MaxDead::Units(units) => format!("--max-dead={units}"),
            MaxDead::PerMillion(share) => format!("--max-dead={}%", f64::from(share) / 1e4),
        }));
        words.push(if self.resume { "--resume" } else { "--restart" }.into());
        retype::line(&words)
    }

    async fn work(&self, task: Task) -> Result<Exit, Failure> {
        let (began, inputs) = (Instant::now(), self.open()?);
        let state = State::claim(&task, &self.inputs, self.resume)?;
        let flags = Flags {
            bounds: Bounds::new(self.limit, self.max_dead),
            has_input: true,
            ..Flags::default()
        };
        let config = Config::from_text("each".as_ref(), &task.config(state.folder()))?;
        let config = flags.apply(config)?;
        if self.resume && !run::has_journal(&config, FEED) {
            task.refuse_other_output()?;
        }
        let lists_files = inputs.formats().any(|format| format == Format::Paths);
        let request = Request {
            feed: None,
            rerun: match self.resume {
                true => Rerun::Resume,
                false => Rerun::Restart {
                    drops_letters: true,
                },
            },
            id_from: None,
            run: None,
            ignore: lists_files.then(|| state.own_files(&task)),
        };
        let mut launch = Launch::new(flags, None)?;
        let (stop, mut mistake) = (launch.stopper(), None);
        let show = async |registry: StatusRegistry, tally| {
            let guard = async {
                mistake = Some(watch::cannot_start(registry.clone()).await);
                stop.cancel();
            };
            tokio::join!(guard, watch::show(&config, registry.clone(), tally)).1
        };
        let verdict = launch.run(&config, Some((inputs, request)), show).await;
        // Here a restart has no flag.
        let verdict = verdict.map_err(|Failure { exit, message }| {
            Failure::new(
                exit,
                message.replace("`--restart`", "leaving out `--resume`"),
            )
        })?;
        if let Some(why) = mistake {
            return Err(Failure::failed(why));
        }
        let outcome = verdict.unwrap_or(Outcome::Stopped);
        let closing = Closing {
            outcome,
            report: launch.reports().first(),
            tally: launch.tally(),
            took: began.elapsed(),
            reads_stdin: state::reads_stdin(&self.inputs),
        };
        closing.say(&config).await?;
        state.remove_old();
        Ok(outcome.into())
    }
}
