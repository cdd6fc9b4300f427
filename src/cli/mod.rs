//! The `feedmill` command: one file a subcommand, and what they share.
//! Only this module installs signal handlers or a logger, or picks an exit code.

mod exit;
mod log;
mod reaper;
mod signals;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use exit::{Exit, Failure};

const EXAMPLES: &str = "\
Examples:
  feedmill init                                Write a starter config and handler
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

/// The options that every command takes.
#[derive(clap::Args)]
struct Global {
    /// The config file [default: $FEEDMILL_CONFIG, ./feedmill.toml or /etc/feedmill/feedmill.toml]
    #[arg(short, long, global = true, value_name = "FILE", display_order = 100)]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {}

impl Command {
    async fn run(self, _global: &Global) -> Result<Exit, Failure> {
        match self {}
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    log::install();
    let result = if rustix::process::getpid().is_init() {
        block_on(reaper::run(false))
    } else {
        block_on(command.run(&global)).map(|exit| exit as u8)
    };
    let code = result.unwrap_or_else(|failure| failure.report() as u8);
    log::flush();
    ExitCode::from(code)
}

fn block_on<T>(command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Failure::failed(format!("cannot start the runtime: {error}")))?;
    let result = runtime.block_on(command);
    // A blocking read of stdin may never return, and must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(250));
    result
}
