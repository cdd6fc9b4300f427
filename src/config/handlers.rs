//! A pipeline's `handler` table.

use std::collections::BTreeSet;
use std::path::PathBuf;

use http::{HeaderName, HeaderValue};

use super::feeds::tls;
use super::pipelines::Scope;
use super::template::Template;
use super::tree::{Table, Value};
use crate::Tls;
use crate::handler::{ExecFormat, FileFormat, HttpFormat, HttpOptions, Program, StatusOverrides};
use crate::unit::object::BodyForm;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HandlerConfig {
    Exec {
        program: ProgramConfig,
        format: ExecFormat,
        body: BodyForm,
    },
    Coprocess {
        program: ProgramConfig,
        body: BodyForm,
    },
    Http(HttpConfig),
    File {
        path: PathBuf,
        format: FileFormat,
        body: BodyForm,
    },
    Forward {
        to: String,
        seal: bool,
    },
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

#[derive(Clone, Debug)]
pub(crate) struct ProgramConfig(pub Program);

impl PartialEq for ProgramConfig {
    fn eq(&self, Self(other): &Self) -> bool {
        let Program {
            command,
            env,
            cwd,
            hidden_env,
        } = &self.0;
        (command, env, cwd, hidden_env)
            == (&other.command, &other.env, &other.cwd, &other.hidden_env)
    }
}

impl HandlerConfig {
    pub(super) fn read(table: &mut Table<'_>, scope: &Scope<'_>) -> Option<Self> {
        type Read = fn(&mut Table<'_>, &Scope<'_>) -> HandlerConfig;
        let read = table.kind(&[
            ("exec", exec as Read),
            ("coprocess", coprocess),
            ("http", http),
            ("file", file),
            ("forward", forward),
            ("rust", rust),
        ])?;
        Some(read(table, scope))
    }

    /// Makes a `forward` handler leave its target's marker alone.
    pub fn never_seal(&mut self) {
        if let Self::Forward { seal, .. } = self {
            *seal = false;
        }
    }

    /// Whether it takes one unit at a time.
    pub(super) fn is_raw(&self) -> bool {
        match self {
            Self::Exec { format, .. } => *format == ExecFormat::Raw,
            Self::Http(http) => http.format == HttpFormat::Raw,
            _ => false,
        }
    }
}

fn exec(table: &mut Table<'_>, _: &Scope<'_>) -> HandlerConfig {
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
    HandlerConfig::Exec {
        program,
        format,
        body,
    }
}

fn coprocess(table: &mut Table<'_>, _: &Scope<'_>) -> HandlerConfig {
    let program = program(table);
    warn_of_placeholder(table, &program);
    HandlerConfig::Coprocess {
        program,
        body: body(table),
    }
}

fn file(table: &mut Table<'_>, _: &Scope<'_>) -> HandlerConfig {
    let (format, body) = format_and_body(
        table,
        &[("lines", FileFormat::Lines), ("jsonl", FileFormat::Jsonl)],
    );
    let path = table.required("path", |path| {
        if path.text()? == "-" {
            Some("-".into())
        } else {
            path.path()
        }
    });
    HandlerConfig::File {
        path: path.unwrap_or_default(),
        format,
        body,
    }
}

fn http(table: &mut Table<'_>, _: &Scope<'_>) -> HandlerConfig {
    let formats = [
        ("raw", HttpFormat::Raw),
        ("lambda", HttpFormat::Lambda),
        ("batch", HttpFormat::Batch),
    ];
    let (format, body) = format_and_body(table, &formats);
    HandlerConfig::Http(HttpConfig {
        url: table
            .required("url", |url| url.url(&["http", "https"]))
            .unwrap_or_default(),
        headers: table.optional("headers", headers).unwrap_or_default(),
        format,
        body,
        status: status(table),
        tls: table.optional("tls", tls),
    })
}

fn forward(table: &mut Table<'_>, scope: &Scope<'_>) -> HandlerConfig {
    HandlerConfig::Forward {
        to: table
            .required("to", |to| scope.feed_name(to))
            .unwrap_or_default(),
        seal: table.optional("seal", Value::boolean).unwrap_or(false),
    }
}

fn rust(table: &mut Table<'_>, _: &Scope<'_>) -> HandlerConfig {
    HandlerConfig::Rust {
        name: table.required("name", Value::text).unwrap_or_default(),
    }
}

/// The first of `formats` is the default, and only the last is made of unit objects.
fn format_and_body<F: Copy + PartialEq>(
    table: &mut Table<'_>,
    formats: &[(&str, F)],
) -> (F, BodyForm) {
    let (objects_name, objects) = formats[formats.len() - 1];
    let format = table
        .get("format")
        .map_or(Some(formats[0].1), |format| format.choice(formats));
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
        .optional("body", |body| body.choice(&forms))
        .unwrap_or_default()
}

fn program(table: &mut Table<'_>) -> ProgramConfig {
    let command = table.required("command", |command| {
        if !command.raw.is_array() {
            return command
                .expected(r#"a list such as ["python3", "load.py"] (no shell reads it)"#);
        }
        command.list(Value::verbatim)
    });
    let env = table.optional("env", |env| {
        let variable = |(name, value): (&str, Value<'_>)| {
            if name.is_empty() || name.contains(['=', '\0']) {
                return value.refuse("a variable's name must not be empty or hold `=`");
            }
            let text = value.any_text()?;
            if text.contains('\0') {
                return value.refuse("it must not hold a NUL");
            }
            Some((name.to_owned(), text))
        };
        Some(env.entries()?.into_iter().filter_map(variable).collect())
    });
    let walk = table.value.walk;
    let hidden_env = walk.found.borrow().hidden_env.iter().cloned().collect();
    ProgramConfig(Program {
        command: command.unwrap_or_default(),
        env: env.unwrap_or_default(),
        cwd: table
            .optional("cwd", Value::path)
            .unwrap_or(walk.folder.to_owned()),
        hidden_env,
    })
}

fn warn_of_placeholder(table: &mut Table<'_>, program: &ProgramConfig) {
    if program.0.command.iter().any(|word| word == "{}")
        && let Some(command) = table.get("command")
    {
        command.warn(r#"`{}` stands for the body only in an `exec` handler with `format = "raw"`"#);
    }
}

fn headers(all: &Value<'_>) -> Option<Vec<(String, Template)>> {
    let header = |(name, value): (&str, Value<'_>)| {
        if HeaderName::try_from(name).is_err() {
            return value.refuse("this is not a valid name for an HTTP header");
        }
        let template = value.secret()?;
        if HeaderValue::try_from(value.render(&template)?).is_err() {
            return value.refuse("an HTTP header must not hold a line break or control character");
        }
        Some((name.to_owned(), template))
    };
    Some(all.entries()?.into_iter().filter_map(header).collect())
}

fn status(table: &mut Table<'_>) -> StatusOverrides {
    let mut status = StatusOverrides::default();
    table.section("status", |table| {
        let mut seen = BTreeSet::new();
        for (key, slot) in [
            ("done", &mut status.done),
            ("reject", &mut status.reject),
            ("retry", &mut status.retry),
            ("unavailable", &mut status.unavailable),
        ] {
            table.set(key, slot, |value| {
                if value.raw.as_array().is_some_and(|codes| codes.is_empty()) {
                    return Some(Vec::new());
                }
                let codes: Vec<u16> = value.list(|code| code.integer(200..=599))?;
                match codes.iter().find(|code| !seen.insert(**code)) {
                    Some(code) => value.refuse(format!("the status {code} is listed twice")),
                    None => Some(codes),
                }
            });
        }
    });
    status
}
