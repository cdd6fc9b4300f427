//! The logger's form and level, which a reload may change.

use std::io::{self, IsTerminal};
use std::sync::{LazyLock, OnceLock, PoisonError, RwLock, RwLockReadGuard};

use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;

use super::line::Style;
use crate::config::{Log, LogFormat};

static SETTINGS: LazyLock<RwLock<Settings>> =
    LazyLock::new(|| RwLock::new(Settings::new(LogFormat::Auto, LevelFilter::INFO)));

static VOICE: OnceLock<Voice> = OnceLock::new();

/// How a command differs from the whole log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Voice {
    /// Only warnings, errors and the verdict.
    Quiet,
    /// No log at all, but what a shell tool would print: its children's stderr, and warnings.
    Bare,
}

#[derive(clap::Args)]
pub struct Quiet {
    /// Log only warnings, errors and the verdict
    #[arg(short, long)]
    quiet: bool,
}

impl Quiet {
    pub fn apply(&self) {
        if self.quiet {
            set_voice(Voice::Quiet);
        }
    }
}

struct Settings {
    style: Style,
    filter: Targets,
}

impl Settings {
    fn new(format: LogFormat, level: LevelFilter) -> Self {
        let terminal = io::stderr().is_terminal();
        let style = if format == LogFormat::Json || (format == LogFormat::Auto && !terminal) {
            Style::Json
        } else if terminal {
            let plain =
                variable("NO_COLOR").is_some() || variable("TERM").as_deref() == Some("dumb");
            Style::Terminal { colour: !plain }
        } else {
            Style::Text
        };
        let filter: Targets = variable("RUST_LOG")
            .and_then(|text| text.parse().ok())
            .unwrap_or_default();
        // A `RUST_LOG` meant for a handler written in Rust must not silence us.
        let level = filter.default_level().unwrap_or(level);
        Self {
            style,
            filter: filter.with_default(level),
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn settings() -> RwLockReadGuard<'static, Settings> {
    SETTINGS.read().unwrap_or_else(PoisonError::into_inner)
}

/// Applies the config's `[log]`.
pub fn configure(log: Log) {
    *SETTINGS.write().unwrap_or_else(PoisonError::into_inner) =
        Settings::new(log.format, log.level);
    tracing::callsite::rebuild_interest_cache();
}

/// It lasts for the process, whatever a config says.
pub fn set_voice(voice: Voice) {
    let _ = VOICE.set(voice);
    tracing::callsite::rebuild_interest_cache();
}

pub fn voice() -> Option<Voice> {
    VOICE.get().copied()
}

pub fn shows_bars() -> bool {
    is_interactive() && voice() != Some(Voice::Quiet)
}

/// Whether a person is reading.
pub fn is_interactive() -> bool {
    matches!(settings().style, Style::Terminal { .. })
}

pub fn style() -> Style {
    settings().style
}

pub fn is_kept(metadata: &Metadata<'_>) -> bool {
    let target = metadata.target();
    let ours = target.split("::").next() == Some(env!("CARGO_CRATE_NAME"));
    // Only the verdict has this field.
    let is_hushed = voice() == Some(Voice::Quiet)
        && *metadata.level() > Level::WARN
        && metadata.fields().field("outcome").is_none();
    let is_wanted = !is_hushed && settings().filter.would_enable(target, metadata.level());
    ours && (metadata.is_span() || is_wanted)
}
