//! A pipeline's `handler` table.

mod format;
mod http;

use std::time::Duration;

use self::format::{body, format_and_body};
use self::http::HttpConfig;
use super::feeds::DeclaredFeeds;
use super::file::read_file;
use super::forward::ForwardConfig;
use super::reader::{Shape, Table, boolean, by_kind, duration, path, string, text, words};
use crate::handler::{
    CoprocessOptions, ExecFormat, ExecOptions, ExitCodes, FileFormat, FileOptions, Program,
    ReplyTo, has_placeholders, stray_placeholder,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HandlerConfig {
    Exec(ExecOptions),
    Coprocess(CoprocessOptions),
    Lambda(Program),
    Http(HttpConfig),
    File(FileOptions),
    Forward(ForwardConfig),
    /// One that a program using the library has registered.
    Rust {
        name: String,
    },
}

/// Declares and reads the keys of one kind.
type Read = fn(&mut Table<'_>, &DeclaredFeeds) -> HandlerConfig;

const KINDS: &[(&str, Read)] = &[
    ("exec", exec),
    ("coprocess", coprocess),
    ("lambda", lambda),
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
            Self::Http(http) if !http.options().has_results() => None,
            Self::Lambda(_) | Self::File(_) | Self::Forward(_) => None,
            _ => Some(true),
        }
    }

    /// Whether it takes one unit at a time.
    pub(super) fn is_raw(&self) -> bool {
        match self {
            Self::Exec(exec) => exec.format == ExecFormat::Raw,
            Self::Http(http) => http.is_raw(),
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
    let template = table
        .key(
            "template",
            "Fill in placeholders such as {.} and {name} in the arguments.",
        )
        .optional(boolean());
    let exit_codes = [
        ("sysexits", ExitCodes::Sysexits),
        ("plain", ExitCodes::Plain),
    ];
    let exit_codes = table
        .key(
            "exit_codes",
            r#"With "plain", 65 and 75 are failures like any other."#,
        )
        .optional(words(&exit_codes))
        .unwrap_or_default();
    check_placeholders(table, &program, format, template);
    HandlerConfig::Exec(ExecOptions {
        program,
        format,
        body,
        template: template.unwrap_or(false),
        exit_codes,
    })
}

fn check_placeholders(
    table: &mut Table<'_>,
    program: &Program,
    format: ExecFormat,
    template: Option<bool>,
) {
    let Some(command) = table.get("command") else {
        return;
    };
    match (format, template) {
        (ExecFormat::Raw, Some(true)) => {
            if let Err(why) = has_placeholders(&program.command) {
                command.error(why);
            }
        }
        (ExecFormat::Raw, Some(false)) => {}
        (ExecFormat::Raw, None) => {
            if let Some(word) = stray_placeholder(&program.command) {
                command.warn(format!(
                    "{word:?} is passed as it is written; set `template = true` to fill it in, \
                     or `template = false` if that is meant"
                ));
            }
        }
        (_, Some(true)) => {
            command.error(r#"`template` needs `format = "raw"`, where a process is for one unit"#);
        }
        _ => warn_of_placeholder(table, program),
    }
}

fn coprocess(table: &mut Table<'_>, _: &DeclaredFeeds) -> HandlerConfig {
    let program = program(table);
    warn_of_placeholder(table, &program);
    let body = body(table);
    let reply = table
        .key(
            "reply",
            r#"With "fd", it replies to FEEDMILL_REPLY_FD, and its stdout is log."#,
        )
        .optional(words(&[("stdout", ReplyTo::Stdout), ("fd", ReplyTo::Fd)]))
        .unwrap_or_default();
    HandlerConfig::Coprocess(CoprocessOptions {
        program,
        body,
        reply,
    })
}

fn lambda(table: &mut Table<'_>, _: &DeclaredFeeds) -> HandlerConfig {
    let program = program(table);
    warn_of_placeholder(table, &program);
    HandlerConfig::Lambda(program)
}

fn file(table: &mut Table<'_>, _: &DeclaredFeeds) -> HandlerConfig {
    let formats = [("lines", FileFormat::Lines), ("jsonl", FileFormat::Jsonl)];
    let (format, body) = format_and_body(table, &formats);
    HandlerConfig::File(read_file(table, format, body))
}

fn http(table: &mut Table<'_>, _: &DeclaredFeeds) -> HandlerConfig {
    HandlerConfig::Http(HttpConfig::read(table))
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
