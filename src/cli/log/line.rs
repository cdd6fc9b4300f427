//! One log line: a flat JSON object, or text in which content cannot act on a terminal.

use std::fmt::{self, Write};

use jiff::Timestamp;
use serde_json::Value;
use tracing::Level;
use tracing::field::{Field, Visit};

/// Events' fields that are for programs. A person has them in the message already.
const SAID: [(&str, &str); 4] = [
    ("pipeline_ended", "outcome"),
    ("pipeline_restarting", "seconds"),
    ("pipeline_started", "job"),
    ("published", "units"),
];

/// Events that a command with no log puts in its own words.
const TOLD_AT_THE_END: [&str; 9] = [
    "breaker_stuck",
    "batch_failed",
    "batch_rejected",
    "units_failed",
    "try_failed",
    "dead_lettered",
    "hold_full",
    "nothing_to_do",
    "pipeline_ended",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    Json,
    /// Text for a file: whole timestamps, and the event's name to search for.
    Text,
    Terminal {
        colour: bool,
    },
}

impl Style {
    /// Wraps text in an ANSI graphics code, where those are wanted.
    fn paint(self, code: &str, text: impl fmt::Display) -> String {
        match self {
            Self::Terminal { colour: true } => format!("\x1b[{code}m{text}\x1b[0m"),
            _ => text.to_string(),
        }
    }
}

/// An event's or a span's fields, in the order written. The first of a name wins.
#[derive(Default)]
pub(super) struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    pub fn new(event: &str, message: &str) -> Self {
        Self(vec![("event", event.into()), ("message", message.into())])
    }

    pub fn inherit(&mut self, outer: &Self) {
        for (name, value) in &outer.0 {
            self.add(name, value.clone());
        }
    }

    fn add(&mut self, name: &'static str, value: impl Into<Value>) {
        if self.0.iter().all(|(known, _)| *known != name) {
            self.0.push((name, value.into()));
        }
    }

    fn take(&mut self, name: &str) -> Option<Value> {
        let index = self.0.iter().position(|(known, _)| *known == name)?;
        Some(self.0.remove(index).1)
    }

    /// The line, with its line break.
    pub fn render(mut self, level: Level, style: Style) -> String {
        let event = self.take("event").unwrap_or_else(|| "log".into());
        let message = self.take("message").unwrap_or_else(|| event.clone());
        match style {
            Style::Json => self.json(level, &event, &message),
            _ => self.text(level, event, &message, style),
        }
    }

    /// The line for a command that keeps no log, if it has one.
    pub fn render_bare(mut self, level: Level, style: Style) -> Option<String> {
        let (event, mut message) = (self.take("event")?, bare(&self.take("message")?));
        if let Some(reason) = self.take("reason") {
            message = format!("{message}: {}", bare(&reason));
        }
        let label = match (event.as_str()?, level) {
            ("handler_stderr" | "reading_terminal", _) => return Some(message + "\n"),
            ("signal_received", _) if message.contains("second") => {
                return Some(
                    "\rStopping. Running commands may finish; Ctrl-C again ends them.\n".into(),
                );
            }
            (event, _) if TOLD_AT_THE_END.contains(&event) => return None,
            (_, Level::ERROR) => style.paint("1;31", "error"),
            (_, Level::WARN) => style.paint("1;33", "warning"),
            _ => return None,
        };
        Some(format!("{label}: {message}\n"))
    }

    fn json(self, level: Level, event: &Value, message: &Value) -> String {
        let (now, level) = (Timestamp::now(), level.as_str().to_ascii_lowercase());
        let mut line = format!(
            r#"{{"timestamp":"{now:.3}","level":"{level}","event":{event},"message":{message}"#
        );
        for (name, value) in self.0 {
            let _ = write!(line, r#","{name}":{value}"#);
        }
        line + "}\n"
    }

    fn text(mut self, level: Level, event: Value, message: &Value, style: Style) -> String {
        let now = Timestamp::now();
        let mut subject = self.take("pipeline").map(|name| bare(&name));
        let time = if style == Style::Text {
            self.0.insert(0, ("event", event));
            format!("{now:.3}")
        } else {
            let feed = self.take("feed").map(|name| bare(&name));
            subject = subject.or(feed);
            if event == "handler_stderr" || event == "handler_stdout" {
                subject = subject.map(|name| name + " handler");
            }
            self.0
                .retain(|(name, _)| !SAID.iter().any(|said| event == said.0 && *name == said.1));
            now.strftime("%H:%M:%SZ").to_string()
        };
        let colour = match level {
            Level::ERROR => "1;31",
            Level::WARN => "33",
            Level::INFO => "32",
            _ => "2",
        };
        let mut line = format!(
            "{} {} ",
            style.paint("2", time),
            style.paint(colour, format!("{level:>5}"))
        );
        if let Some(subject) = subject {
            let _ = write!(line, "{}: ", style.paint("1", subject));
        }
        line += &bare(message);
        for (name, value) in self.0 {
            let quoted = value
                .as_str()
                .is_some_and(|text| text.contains([' ', '"', '=']));
            let value = if quoted {
                escape(&value.to_string())
            } else {
                bare(&value)
            };
            let _ = write!(line, " {}", style.paint("2", format!("{name}={value}")));
        }
        line + "\n"
    }
}

/// A failure as a compiler would print it. Each of its lines is an error of its own.
pub(super) fn failure(label: &str, message: &str, style: Style) -> String {
    let label = style.paint("1;31", label);
    let labelled = |line| format!("{label}: {}\n", escape(line));
    message.lines().map(labelled).collect()
}

fn bare(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), escape)
}

/// Spells out control characters, and those that change the direction of text.
pub(in crate::cli) fn escape(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() && c != '\t')
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field.name(), (value * 1e3).round() / 1e3);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field.name(), value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\n{\"event\":\"x\"}\r\x1b[2J\u{9b}\u{202e}";

    fn hostile() -> Fields {
        let mut fields = Fields::new("test", HOSTILE);
        fields.add("pipeline", HOSTILE);
        fields.add("reason", HOSTILE);
        fields.add("batch", 7);
        fields
    }

    #[test]
    fn a_json_line_is_one_flat_object() {
        let line = hostile().render(Level::WARN, Style::Json);
        assert_eq!(line.lines().count(), 1);
        let object: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(object["message"], HOSTILE);
        assert_eq!(
            (&object["level"], &object["event"]),
            (&"warn".into(), &"test".into())
        );
        assert_eq!(object["batch"], 7);
        object["timestamp"]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap();
    }

    #[test]
    fn a_terminal_line_leads_with_its_subject_and_says_nothing_twice() {
        let mut fields = Fields::new("published", "published 3 units");
        fields.add("feed", "orders");
        fields.add("units", 3);
        let line = fields.render(Level::INFO, Style::Terminal { colour: false });
        assert!(
            line.ends_with(" INFO orders: published 3 units\n"),
            "{line}"
        );
    }

    #[test]
    fn content_cannot_break_a_text_line_or_drive_the_terminal() {
        let line = hostile().render(Level::WARN, Style::Terminal { colour: false });
        assert!(
            !line
                .trim_end()
                .contains(|c: char| c.is_control() || c == '\u{202e}'),
            "{line:?}"
        );
    }
}
