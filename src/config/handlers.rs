//! A pipeline's `handler` table.

use std::collections::BTreeSet;
use std::time::Duration;

use http::{HeaderName, HeaderValue};

use super::feeds::{DeclaredFeeds, tls};
use super::file::read_file;
use super::forward::ForwardConfig;
use super::reader::{
    Shape, Table, boolean, by_kind, duration, integer, path, secret, string, text, url, words,
};
use super::template::Template;
use crate::Tls;
use crate::handler::{
    CoprocessOptions, ExecFormat, ExecOptions, FileFormat, FileOptions, HttpFormat, HttpOptions,
    Program, StatusOverrides,
};
use crate::unit::object::BodyForm;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HandlerConfig {
    Exec(ExecOptions),
    Coprocess(CoprocessOptions),
    Http(HttpConfig),
    File(FileOptions),
    Forward(ForwardConfig),
    /// One that a program using the library has registered.
    Rust {
        name: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HttpConfig {
    url: Template,
    headers: Vec<(String, Template)>,
    format: HttpFormat,
    body: BodyForm,
    status: StatusOverrides,
    tls: Option<Tls>,
}

impl HttpConfig {
    pub(super) fn options(&self) -> HttpOptions {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (name.clone(), value.secret()));
        HttpOptions {
            url: self.url.secret(),
            headers: headers.collect(),
            format: self.format,
            body: self.body,
            status: self.status.clone(),
            tls: self.tls.clone(),
        }
    }
}

/// Declares and reads the keys of one kind.
type Read = fn(&mut Table<'_>, &DeclaredFeeds) -> HandlerConfig;

const KINDS: &[(&str, Read)] = &[
    ("exec", exec),
    ("coprocess", coprocess),
    ("http", http),
    ("file", file),
    ("forward", forward),
    ("rust", rust),
];

impl HandlerConfig {
    /// A handler, with its `timeout`.
    pub(super) fn shape(feeds: &DeclaredFeeds) -> Shape<'_, (Self, Option<Duration>)> {
        by_kind(KINDS, move |table, read| {
            let handler = read(table, feeds);
            let timeout = table.key("timeout", "How long one call may take. Default: 5m.");
            (handler, timeout.optional(duration()))
        })
    }

    /// Whether it can have results, and if so whether each belongs to one unit and not to a whole batch.
    pub(super) fn has_results_by_unit(&self) -> Option<bool> {
        match self {
            Self::Exec(exec) => Some(exec.format == ExecFormat::Raw),
            Self::Http(http) if http.format == HttpFormat::Lambda => None,
            Self::File(_) | Self::Forward(_) => None,
            _ => Some(true),
        }
    }

    /// Whether it takes one unit at a time.
    pub(super) fn is_raw(&self) -> bool {
        match self {
            Self::Exec(exec) => exec.format == ExecFormat::Raw,
            Self::Http(http) => http.format == HttpFormat::Raw,
            _ => false,
        }
    }
}

fn exec(table: &mut Table<'_>, _: &DeclaredFeeds) -> HandlerConfig {
    let formats = [
        ("raw", ExecFormat::Raw),
        ("lines", ExecFormat::Lines),
        ("jsonl", ExecFormat::Jsonl),
    ];
    let (format, body) = format_and_body(table, &formats);
    let program = program(table);
    if format != ExecFormat::Raw {
        warn_of_placeholder(table, &program);
    }
    HandlerConfig::Exec(ExecOptions {
        program,
        format,
        body,
    })
}

fn coprocess(table: &mut Table<'_>, _: &DeclaredFeeds) -> HandlerConfig {
    let program = program(table);
    warn_of_placeholder(table, &program);
    let body = body(table);
    HandlerConfig::Coprocess(CoprocessOptions { program, body })
}

fn file(table: &mut Table<'_>, _: &DeclaredFeeds) -> HandlerConfig {
    let formats = [("lines", FileFormat::Lines), ("jsonl", FileFormat::Jsonl)];
    let (format, body) = format_and_body(table, &formats);
    HandlerConfig::File(read_file(table, format, body))
}

fn http(table: &mut Table<'_>, _: &DeclaredFeeds) -> HandlerConfig {
    let formats = [
        ("raw", HttpFormat::Raw),
        ("lambda", HttpFormat::Lambda),
        ("batch", HttpFormat::Batch),
    ];
    let (format, body) = format_and_body(table, &formats);
    HandlerConfig::Http(HttpConfig {
        url: table
            .key("url", "Where to POST.")
            .required(url(&["http", "https"]))
            .unwrap_or_default(),
        headers: table
            .key("headers", "Headers for every request.")
            .optional(header().by_name())
            .unwrap_or_default(),
        format,
        body,
        status: status(table),
        tls: tls(table),
    })
}

fn forward(table: &mut Table<'_>, feeds: &DeclaredFeeds) -> HandlerConfig {
    HandlerConfig::Forward(ForwardConfig::read(table, feeds))
}

fn rust(table: &mut Table<'_>, _: &DeclaredFeeds) -> HandlerConfig {
    HandlerConfig::Rust {
        name: table
            .key("name", "The name under which a program registered it.")
            .required(text())
            .unwrap_or_default(),
    }
}

/// The first of `formats` is the default, and only the last is made of unit objects.
fn format_and_body<F: Copy + PartialEq>(
    table: &mut Table<'_>,
    formats: &[(&'static str, F)],
) -> (F, BodyForm) {
    let (objects_name, objects) = formats[formats.len() - 1];
    let written = table
        .key("format", "What it gets. The first is the default.")
        .optional(words(formats));
    let format = table.get("format").map_or(Some(formats[0].1), |_| written);
    if format.is_some_and(|format| format != objects)
        && let Some(body) = table.get("body")
    {
        body.warn(format!(
            r#"it has no effect without `format = "{objects_name}"`"#
        ));
    }
    // After a mistyped format, assume the one that leads to no further error.
    (format.unwrap_or(objects), body(table))
}

fn body(table: &mut Table<'_>) -> BodyForm {
    let forms = [
        ("text", BodyForm::Text),
        ("json", BodyForm::Json),
        ("base64", BodyForm::Base64),
    ];
    table
        .key("body", "A body's form in a unit object.")
        .optional(words(&forms))
        .unwrap_or_default()
}

fn program(table: &mut Table<'_>) -> Program {
    const COMMAND: &str = r#"a list such as ["python3", "load.py"] (no shell reads it)"#;
    let command = string(|word| word.verbatim()).list();
    let variable = string(|value| {
        if value.name().is_empty() || value.name().contains(['=', '\0']) {
            return value.refuse("a variable's name must not be empty or hold `=`");
        }
        match value.string()? {
            text if text.contains('\0') => value.refuse("it must not hold a NUL"),
            text => Some(text),
        }
    });
    Program {
        command: table
            .key(
                "command",
                "The program and its arguments. No shell reads them.",
            )
            .required(command.expecting(COMMAND, |raw| raw.is_array()))
            .unwrap_or_default(),
        env: table
            .key("env", "Variables to add to its environment.")
            .optional(variable.by_name())
            .unwrap_or_default(),
        cwd: table
            .key(
                "cwd",
                "Its working directory. Default: the config's folder.",
            )
            .optional(path())
            .unwrap_or(table.value().folder().to_owned()),
        hidden_env: table.value().hidden_env(),
    }
}

fn warn_of_placeholder(table: &mut Table<'_>, program: &Program) {
    if program.command.iter().any(|word| word == "{}")
        && let Some(command) = table.get("command")
    {
        command.warn(r#"`{}` stands for the body only in an `exec` handler with `format = "raw"`"#);
    }
}

fn header<'s>() -> Shape<'s, Template> {
    secret().read_with(|value, secret| {
        if HeaderName::try_from(value.name()).is_err() {
            return value.refuse("this is not a valid name for an HTTP header");
        }
        let template = secret.read(value)?;
        if HeaderValue::try_from(value.render(&template)?).is_err() {
            return value.refuse("an HTTP header must not hold a line break or control character");
        }
        Some(template)
    })
}

fn status(table: &mut Table<'_>) -> StatusOverrides {
    let mut status = StatusOverrides::default();
    let key = table.key("status", "Gives HTTP statuses another meaning.");
    key.section(|table| {
        let mut seen = BTreeSet::new();
        let mut codes = |name, meaning| {
            let key = table.key(name, meaning);
            let codes: Vec<u16> = key
                .optional(integer(200..=599).any_list())
                .unwrap_or_default();
            if let Some(code) = codes.iter().find(|code| !seen.insert(**code))
                && let Some(list) = table.get(name)
            {
                list.error(format!("the status {code} is listed twice"));
            }
            codes
        };
        status.done = codes("done", "These acknowledge.");
        status.reject = codes("reject", "These dead-letter at once.");
        status.retry = codes("retry", "These count as a failed attempt.");
        status.unavailable = codes("unavailable", "These pause the pipeline.");
    });
    status
}
