//! Placeholders in a command. A value stays in its argument, and is never code or an option.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::pattern::{Pattern, Piece};
use super::value::Placeholder;
use crate::handler::process::interpreter;

/// Linux takes 128 KiB in one argument or variable, with its closing NUL.
pub(in crate::handler) const ARGUMENT_LIMIT: usize = (128 << 10) - 1;

/// Whether the command has a placeholder, or why it has one where none may be.
pub(crate) fn has_placeholders(command: &[String]) -> Result<bool, String> {
    let words: Vec<_> = command.iter().map(|word| Pattern::parse(word)).collect();
    let at = |index: usize| words.get(index)?.first_placeholder();
    if let Some(placeholder) = at(0) {
        return Err(format!(
            "`{placeholder}` is in the program's name, so a unit could choose what runs; \
             name a program, and give each of its arguments as a word of its own"
        ));
    }
    for code in interpreter::code(command) {
        if let Some(placeholder) = at(code.index) {
            let (program, advice) = (code.program, code.advice);
            return Err(format!(
                "`{placeholder}` is in the code that `{program}` runs, so a unit could run code of its own; \
                 {}; or write `{{{{` for a brace that is no placeholder",
                advice.replace("{}", &placeholder.to_string())
            ));
        }
    }
    Ok((0..words.len()).any(|index| at(index).is_some()))
}

/// The first argument that only `template` would fill in. Braces in code are left out, being common there.
pub(crate) fn stray_placeholder(command: &[String]) -> Option<&str> {
    let code = interpreter::code(command);
    let is_stray = |(index, word): &(usize, &String)| {
        *word != "{}"
            && code.iter().all(|code| code.index != *index)
            && Pattern::parse(word).first_placeholder().is_some()
    };
    let (_, word) = command.iter().enumerate().skip(1).find(is_stray)?;
    Some(word)
}

/// The arguments of a command under `template`.
pub(in crate::handler) struct Arguments {
    patterns: Vec<Pattern>,
    /// How many of them the program may read as options.
    options: usize,
}

impl Arguments {
    pub fn new(command: &[String]) -> Self {
        let dashes = command.iter().position(|word| word == "--");
        let code = interpreter::code(command).into_iter();
        let script = code.filter(|code| code.ends_options).map(|code| code.index);
        let prints = command
            .first()
            .is_some_and(|it| it == "echo" || it == "printf");
        let end = script.chain(dashes).chain(prints.then_some(0)).min();
        Self {
            patterns: command
                .iter()
                .skip(1)
                .map(|it| Pattern::parse(it))
                .collect(),
            options: end.unwrap_or(command.len()),
        }
    }

    /// The arguments for this body, or why it cannot have any.
    pub fn fill(&self, body: &[u8]) -> Result<Vec<OsString>, String> {
        let argument = |(index, pattern)| fill(pattern, body, index < self.options);
        self.patterns.iter().enumerate().map(argument).collect()
    }
}

fn fill(pattern: &Pattern, body: &[u8], may_be_option: bool) -> Result<OsString, String> {
    let mut argument = Vec::new();
    // The placeholder that gave the argument its first byte.
    let mut leader: Option<&Placeholder> = None;
    for piece in pattern.pieces() {
        let placeholder = match piece {
            Piece::Text(text) => {
                argument.extend_from_slice(text.as_bytes());
                continue;
            }
            Piece::Value(placeholder) => placeholder,
        };
        let value = placeholder.value(body)?;
        if value.contains(&0) {
            return Err(format!(
                "the value of `{placeholder}` holds a NUL byte, which no argument can; read it from stdin"
            ));
        }
        if argument.len() + value.len() > ARGUMENT_LIMIT {
            return Err(format!(
                "the value of `{placeholder}` makes an argument of 128 KiB or more; read it from stdin"
            ));
        }
        if argument.is_empty() && !value.is_empty() {
            leader = Some(placeholder);
        }
        argument.extend_from_slice(&value);
    }
    // A lone dash and a negative number are not options.
    let is_option = matches!(argument[..], [b'-', next, ..] if !next.is_ascii_digit() && !b". ".contains(&next));
    match leader.filter(|_| may_be_option && is_option) {
        Some(placeholder) => Err(format!(
            "the value of `{placeholder}` begins with `-`, so the program would take it for an option; \
             put `--` before it, or write `./{placeholder}` or `--name={placeholder}`"
        )),
        None => Ok(OsString::from_vec(argument)),
    }
}
