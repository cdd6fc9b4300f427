//! The `feedmill` command: one file a subcommand, and what they share.
//! Only this module installs signal handlers or a logger, or picks an exit code.

mod check;
mod completions;
mod each;
mod exit;
mod global;
mod health;
mod init;
mod log;
mod parked;
mod partitions;
mod peek;
mod print;
mod progress;
mod publish;
mod purge;
mod reaper;
mod redrive;
mod replay;
mod run;
mod runtime;
mod schema;
mod seal;
mod seek;
mod signals;
mod status;
mod stored;
mod trial;
mod wait;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use exit::{Exit, Failure};
use global::Global;
use runtime::block_on;

const EXAMPLES: &str = "\
Examples:
  feedmill init                                Write a starter project
  feedmill run                                 Work until stopped
  feedmill run --input orders.jsonl            Work through one file, then exit
  feedmill publish orders orders.jsonl --seal  Publish a run and mark its end
  feedmill run --until sealed                  Work through that run, then exit
  feedmill status                              See what is waiting
  feedmill redrive load-orders                 Try the dead letters again";

/// Moves units from RabbitMQ, JetStream, SQS or a local log through your code
#[derive(Parser)]
#[command(name = "feedmill", version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the pipelines, as a daemon or as jobs
    #[command(after_help = run::EXAMPLES)]
    Run(run::Args),
    /// Run a command for each line, row or file, with no config
    #[command(after_help = each::EXAMPLES)]
    Each(each::Args),
    /// Run lines through a pipeline's steps and handler, and touch no feed
    #[command(after_help = trial::EXAMPLES)]
    Try(trial::Args),
    /// Publish a file, stdin or a command's output to a feed
    #[command(after_help = publish::EXAMPLES)]
    Publish(publish::Args),
    /// Write a feed's end marker: its producer has finished
    #[command(after_help = "Example:\n  feedmill seal orders --run 2026-01-05")]
    Seal(seal::Args),
    /// Remove a feed's end marker, before a producer starts
    #[command(after_help = "Example:\n  feedmill unseal orders")]
    Unseal(publish::Target),
    /// Ask a running daemon whether it is well: exit 0 if so, else 1
    #[command(after_help = "Example:\n  feedmill health --ready --address 127.0.0.1:9464")]
    Health(health::Args),
    /// Wait for the verdict of a job's workers, and handle nothing
    #[command(after_help = wait::EXAMPLES)]
    Wait(wait::Args),
    /// Show what is waiting, in flight, parked and dead for each pipeline
    #[command(after_help = status::EXAMPLES)]
    Status(status::Args),
    /// Print a feed's units without settling them
    #[command(after_help = peek::EXAMPLES)]
    Peek(peek::Args),
    /// List a pipeline's parked units, try them now, or give them up
    #[command(after_help = parked::EXAMPLES)]
    Parked(parked::Args),
    /// Give a pipeline's dead letters to its handler again
    #[command(after_help = redrive::EXAMPLES)]
    Redrive(redrive::Args),
    /// Run a range of a log through a pipeline, beside its workers
    #[command(after_help = replay::EXAMPLES)]
    Replay(replay::Args),
    /// Discard what is waiting in a feed
    #[command(after_help = purge::EXAMPLES)]
    Purge(purge::Args),
    /// Move a pipeline's position in a log
    #[command(after_help = seek::EXAMPLES)]
    Seek(seek::Args),
    /// Remove a durable, so that its log stops keeping entries for it
    #[command(after_help = seek::FORGET_EXAMPLES)]
    Forget(seek::ForgetArgs),
    /// Check the config, its handlers and, if asked, its brokers and its store
    #[command(after_help = check::EXAMPLES)]
    Check(check::Args),
    /// Write a starter config, a handler and some input
    #[command(after_help = init::EXAMPLES)]
    Init(init::Args),
    /// Print the config's JSON Schema, for editors
    #[command(after_help = schema::EXAMPLES)]
    Schema(schema::Args),
    /// Print a shell's completion script
    #[command(after_help = completions::EXAMPLES)]
    Completions(completions::Args),
}

impl Command {
    /// Its stderr is likely to go to a log collector. A person reads the others', even through a pipe.
    fn is_unattended(&self) -> bool {
        use Command::{Publish, Redrive, Replay, Run, Seal, Unseal, Wait};
        matches!(
            self,
            Run(_) | Publish(_) | Seal(_) | Unseal(_) | Wait(_) | Redrive(_) | Replay(_)
        )
    }

    fn run(self, global: &Global) -> Result<Exit, Failure> {
        match self {
            Self::Run(args) => args.run(global),
            Self::Each(args) => args.run(global),
            Self::Try(args) => block_on(args.run(global)),
            Self::Replay(args) => block_on(args.run(global)),
            Self::Publish(args) => block_on(args.run(global)),
            Self::Seal(args) => block_on(args.run(global)),
            Self::Unseal(target) => block_on(seal::unseal(target, global)),
            Self::Health(args) => block_on(args.run(global)),
            Self::Wait(args) => block_on(args.run(global)),
            Self::Status(args) => block_on(args.run(global)),
            Self::Peek(args) => block_on(args.run(global)),
            Self::Parked(args) => block_on(args.run(global)),
            Self::Redrive(args) => block_on(args.run(global)),
            Self::Purge(args) => block_on(args.run(global)),
            Self::Seek(args) => block_on(args.run(global)),
            Self::Forget(args) => block_on(args.run(global)),
            Self::Check(args) => block_on(args.run(global)),
            Self::Init(args) => args.run(global),
            Self::Schema(args) => args.run(),
            Self::Completions(args) => args.run(Cli::command()),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    log::install();
    let is_log = command.is_unattended();
    let result = if rustix::process::getpid().is_init() {
        block_on(reaper::run(matches!(command, Command::Publish(_))))
    } else {
        command.run(&global).map(|exit| exit as u8)
    };
    let code = result.unwrap_or_else(|failure| failure.report(is_log) as u8);
    log::flush();
    ExitCode::from(code)
}
