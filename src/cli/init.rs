//! `feedmill init`: writes a starter config, a handler and some input.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::print::print;
use super::{Exit, Failure, Global};

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill init                           Needs no broker
  feedmill init --lang python             A handler in Python
  feedmill init jetstream --lang node
  feedmill init sqs -c worker/queue.toml  Writes into that folder

It writes the config, a handler and orders.jsonl, or nothing if any of them exists.
For Python and Node it adds a test, and a copy of the SDK, which is one file.";

const PYTHON_SDK: &str = include_str!("../../sdk/python/feedmill/__init__.py");
const NODE_SDK: &str = include_str!("../../sdk/node/feedmill.mjs");

#[derive(clap::Args)]
pub(super) struct Args {
    /// The kind of feed to start with
    #[arg(default_value = "local")]
    kind: Kind,
    /// The language of the handler
    #[arg(long, default_value = "shell")]
    lang: Language,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    #[value(alias = "sh")]
    Shell,
    #[value(alias = "py")]
    Python,
    #[value(alias = "js", alias = "javascript")]
    Node,
}

impl Language {
    fn handler(self) -> &'static str {
        match self {
            Self::Shell => include_str!("init/shell.toml"),
            Self::Python => include_str!("init/python.toml"),
            Self::Node => include_str!("init/node.toml"),
        }
    }

    /// The name and the text of each. The SDK is copied, so that nothing has to be installed.
    fn files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Shell => &[("handler.sh", include_str!("init/handler.sh"))],
            Self::Python => &[
                ("handler.py", include_str!("init/handler.py")),
                ("test_handler.py", include_str!("init/test_handler.py")),
                ("feedmill.py", PYTHON_SDK),
            ],
            Self::Node => &[
                ("handler.mjs", include_str!("init/handler.mjs")),
                ("orders.mjs", include_str!("init/orders.mjs")),
                ("orders.test.mjs", include_str!("init/orders.test.mjs")),
                ("feedmill.mjs", NODE_SDK),
            ],
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Local,
    #[cfg(feature = "amqp")]
    AmqpStream,
    #[cfg(feature = "amqp")]
    AmqpQueue,
    #[cfg(feature = "jetstream")]
    Jetstream,
    #[cfg(feature = "sqs")]
    Sqs,
}

impl Kind {
    fn feeds(self) -> &'static str {
        match self {
            Self::Local => include_str!("init/local.toml"),
            #[cfg(feature = "amqp")]
            Self::AmqpStream => include_str!("init/amqp-stream.toml"),
            #[cfg(feature = "amqp")]
            Self::AmqpQueue => include_str!("init/amqp-queue.toml"),
            #[cfg(feature = "jetstream")]
            Self::Jetstream => include_str!("init/jetstream.toml"),
            #[cfg(feature = "sqs")]
            Self::Sqs => include_str!("init/sqs.toml"),
        }
    }
}

impl Args {
    pub fn run(self, global: &Global) -> Result<Exit, Failure> {
        let config = global.config.clone().unwrap_or("feedmill.toml".into());
        let input = config.with_file_name("orders.jsonl");
        let toml = [
            include_str!("init/state.toml"),
            self.kind.feeds(),
            include_str!("init/pipeline.toml"),
            self.lang.handler(),
        ]
        .join("\n");
        let code = self.lang.files().iter();
        let mut files = vec![(config.clone(), toml.as_str())];
        files.extend(code.map(|&(name, text)| (config.with_file_name(name), text)));
        files.push((input.clone(), include_str!("init/orders.jsonl")));
        let paths = || files.iter().map(|(path, _)| path);
        let taken: Vec<_> = paths()
            .filter(|path| path.symlink_metadata().is_ok())
            .map(word)
            .collect();
        if !taken.is_empty() {
            let taken = taken.join(", ");
            return Err(Failure::usage(format!(
                "nothing was written, so as not to overwrite {taken}"
            )));
        }
        let mut created = Vec::new();
        for (path, text) in &files {
            if let Err(error) = create(path, text, &mut created) {
                // Half a starter would only make the next try refuse.
                created.iter().for_each(|path| drop(fs::remove_file(path)));
                return Err(Failure::failed(format!(
                    "cannot write {}: {error}",
                    path.display()
                )));
            }
        }

        let must_name = global.config.is_some() || std::env::var_os("FEEDMILL_CONFIG").is_some();
        let option = if must_name {
            format!(" -c {}", word(&config))
        } else {
            String::new()
        };
        let mut lines: Vec<_> = paths()
            .map(|path| format!("wrote {}", path.display()))
            .collect();
        if matches!(self.kind, Kind::Local) {
            lines.push("\nRun the job:".to_owned());
        } else {
            lines.push(
                "\nPoint the config at your broker, then check it and run the job:".to_owned(),
            );
            lines.push(format!("  feedmill check{option} --connect"));
        }
        lines.push(format!("  feedmill run{option} --input {}", word(&input)));
        print(lines.join("\n"))?;
        Ok(Exit::Success)
    }
}

fn create(path: &Path, text: &str, created: &mut Vec<PathBuf>) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::create_new(path)?;
    created.push(path.to_owned());
    file.write_all(text.as_bytes())
}

/// A path as one word for a shell.
fn word(path: impl AsRef<Path>) -> String {
    let text = path.as_ref().to_string_lossy();
    if text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c))
    {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
