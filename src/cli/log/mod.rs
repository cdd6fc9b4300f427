//! The process's logger: which lines are kept, and in which form.
//!
//! Only feedmill's own lines are kept. The broker clients log frames, URLs and
//! bodies, at levels up to `error`, and their failures reach us as errors anyway.

mod line;
mod settings;
mod sink;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::panic::PanicHookInfo;

use futures_util::FutureExt;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

pub(super) use line::escape;
use line::{Fields, Style};
use settings::is_kept;
pub(super) use settings::{Quiet, Voice, configure, is_interactive, set_voice, shows_bars};
pub(super) use sink::{bars, flush};

/// Starts logging, with the defaults until [`configure`] is called.
pub(super) fn install() {
    // A program that embeds the command and has a logger already keeps its own.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Lines));
    std::panic::set_hook(Box::new(log_panic));
}

/// Writes a command's final error, whatever the level. It may have several lines,
/// which stay as they are unless the command's stderr `is_log` in JSON.
pub(super) fn failure(message: &str, is_log: bool) {
    let style = settings::style();
    sink::write(&match style {
        Style::Json if is_log => Fields::new("command_failed", message).render(Level::ERROR, style),
        _ => line::failure("error", message, style),
    });
}

/// Writes a line for a person, after a word in red.
pub(super) fn labelled(label: &str, message: &str) {
    sink::write(&line::failure(label, message, settings::style()));
}

/// A formatted panic message may quote the data that caused it, so only a literal one is shown.
fn log_panic(panic: &PanicHookInfo<'_>) {
    let message = panic
        .payload()
        .downcast_ref::<&str>()
        .unwrap_or(&"a thread panicked");
    let backtrace = Backtrace::capture();
    tracing::error!(
        event = "panic",
        location = panic.location().map(ToString::to_string),
        backtrace =
            (backtrace.status() == BacktraceStatus::Captured).then(|| backtrace.to_string()),
        "{message}"
    );
    if std::thread::current().name() == Some("main") {
        flush();
    }
}

/// Writes each event as one line, with the fields of the spans around it.
struct Lines;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn register_callsite(
        &self,
        metadata: &'static Metadata<'static>,
    ) -> tracing::subscriber::Interest {
        use tracing::subscriber::Interest;
        if is_kept(metadata) {
            Interest::always()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        is_kept(metadata)
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        for span in context.event_scope(event).into_iter().flatten() {
            if let Some(outer) = span.extensions().get::<Fields>() {
                fields.inherit(outer);
            }
        }
        let (level, style) = (*event.metadata().level(), settings::style());
        let line = match settings::voice() {
            // A reader that has left, as `head` does, ends a shell tool quietly.
            Some(Voice::Bare) if crate::handler::stdout_closed().now_or_never().is_some() => None,
            Some(Voice::Bare) => fields.render_bare(level, style),
            _ => Some(fields.render(level, style)),
        };
        if let Some(line) = line {
            sink::write(&line);
        }
    }
}
