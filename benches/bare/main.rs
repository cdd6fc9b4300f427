//! The clients that feedmill is measured against, which only receive and
//! acknowledge, and the chores that the benchmark needs done on a broker.

mod amqp;
mod jetstream;
mod probe;
mod sqs;

use std::io::{self, Write};
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use clap::{Parser, Subcommand, ValueEnum};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The most that `fill` sends before it waits for the broker.
const FLIGHT_UNITS: usize = 2000;
const FLIGHT_BYTES: usize = 8 << 20;

#[derive(Parser)]
struct Cli {
    kind: Kind,
    url: String,
    /// Replaces the tuned prefetch, pull size or number of pollers
    #[arg(long, global = true, env = "BARE_WINDOW")]
    window: Option<u16>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    AmqpStream,
    AmqpQueue,
    Jetstream,
    Sqs,
}

#[derive(Subcommand)]
enum Command {
    /// Make feeds
    Create { names: Vec<String> },
    /// Delete feeds
    Delete { names: Vec<String> },
    /// Publish each line of a file
    Fill {
        name: String,
        file: PathBuf,
        /// Wait for each unit's confirm before sending the next
        #[arg(long)]
        singly: bool,
    },
    /// Print how many units the broker has as unacknowledged, if it keeps track
    Left { name: String },
    /// Remove the positions that readers have left in a log
    Rewind { name: String },
    /// Receive and acknowledge this many units, and print how many bytes they had
    Drain { name: String, units: u64 },
    /// Write each unit to stdout as it arrives, for ever
    Relay { name: String },
    /// Publish 1,000 units a second, read them back on stdin, and print the delays
    Probe { name: String, units: usize },
}

#[async_trait(?Send)]
trait Broker {
    async fn create(&self, name: &str) -> Result;

    async fn delete(&self, name: &str) -> Result;

    /// Returns once the broker has stored them all. Calls may overlap.
    async fn publish(&self, name: &str, bodies: &[Bytes]) -> Result;

    async fn left(&self, name: &str) -> Result<Option<u64>>;

    async fn rewind(&self, _name: &str) -> Result {
        Ok(())
    }

    /// Returns once the broker has taken the acknowledgement of the last of `units`.
    async fn consume(&self, name: &str, units: u64, window: Option<u16>, each: Each<'_>) -> Result;
}

type Each<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

fn main() -> Result {
    if std::env::args().skip(1).all(|word| word == "--bench") {
        eprintln!("The benchmark needs brokers: use benches/run.");
        return Ok(());
    }
    // One thread hands nothing over between cores, which is the cheapest way to run one loop.
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(run(Cli::parse()))
}

async fn run(cli: Cli) -> Result {
    let (url, window) = (cli.url, cli.window);
    let broker: Box<dyn Broker> = match cli.kind {
        Kind::AmqpStream => Box::new(amqp::Amqp::connect(&url, true).await?),
        Kind::AmqpQueue => Box::new(amqp::Amqp::connect(&url, false).await?),
        Kind::Jetstream => Box::new(jetstream::JetStream::connect(&url).await?),
        Kind::Sqs => Box::new(sqs::Sqs::new(&url)),
    };
    match cli.command {
        Command::Create { names } => {
            for name in names {
                broker.create(&name).await?;
            }
        }
        Command::Delete { names } => {
            for name in names {
                broker.delete(&name).await?;
            }
        }
        Command::Fill { name, file, singly } => {
            fill(&*broker, &name, std::fs::read(file)?.into(), singly).await?
        }
        Command::Left { name } => println!("{}", serde_json::json!(broker.left(&name).await?)),
        Command::Rewind { name } => broker.rewind(&name).await?,
        Command::Drain { name, units } => {
            let mut bytes = 0;
            let mut count = |body: &[u8]| {
                bytes += body.len();
                Ok(())
            };
            broker.consume(&name, units, window, &mut count).await?;
            println!("{bytes}");
        }
        Command::Relay { name } => {
            let mut print = |body: &[u8]| io::stdout().write_all(&[body, b"\n"].concat());
            broker.consume(&name, u64::MAX, window, &mut print).await?;
        }
        Command::Probe { name, units } => probe::run(&*broker, &name, units).await?,
    }
    Ok(())
}

async fn fill(broker: &dyn Broker, name: &str, text: Bytes, singly: bool) -> Result {
    let lines = text.split(|&byte| byte == b'\n');
    let bodies: Vec<_> = lines
        .filter(|line| !line.is_empty())
        .map(|line| text.slice_ref(line))
        .collect();
    let size = bodies.first().ok_or("the file is empty")?.len();
    let most = if singly { 1 } else { FLIGHT_UNITS };
    for flight in bodies.chunks((FLIGHT_BYTES / size).clamp(1, most)) {
        broker.publish(name, flight).await?;
    }
    Ok(())
}
