//! Parses a program, and says where it is wrong.

use std::fmt::Display;

use jaq_core::compile::Undefined;
use jaq_core::load::lex::{Lexer, StrPart, Token};
use jaq_core::load::parse::{BinaryOp, Parser, Pattern, Term};
use jaq_core::path::Part;

/// An error shows this many characters of the program.
const QUOTED: usize = 24;

/// What is wrong with a jq program, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}{message}")]
pub struct ProgramError {
    place: String,
    message: String,
}

impl ProgramError {
    pub(super) fn new(message: impl Display) -> Self {
        Self {
            place: String::new(),
            message: message.to_string(),
        }
    }

    /// `part` is a slice of `source`.
    fn at(source: &str, part: &str, message: impl Display) -> Self {
        let offset = part.as_ptr().addr().wrapping_sub(source.as_ptr().addr());
        let before = source.get(..offset).unwrap_or(source);
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|it| *it != '\n').count() + 1;
        Self {
            place: format!("line {line}, column {column} of the program: "),
            message: message.to_string(),
        }
    }

    fn expected(source: &str, what: &str, found: &str) -> Self {
        let shown: String = found
            .chars()
            .take_while(|it| *it != '\n')
            .take(QUOTED)
            .collect();
        let message = match (what, &*shown) {
            (_, "") => format!("expected {what}, but the program ends"),
            ("nothing" | "token", _) => format!("unexpected `{shown}`"),
            _ => format!("expected {what}, found `{shown}`"),
        };
        Self::at(source, found, message)
    }

    pub(super) fn undefined(source: &str, name: &str, what: &Undefined) -> Self {
        let message = match (name, what) {
            ("env" | "$ENV", _) => {
                "a program cannot read the environment; a config can put `${NAME}` into it".into()
            }
            ("input" | "inputs" | "input_filename" | "input_line_number", _) => {
                format!("there is no `{name}`, since a program sees one unit at a time")
            }
            (_, Undefined::Var) => {
                format!("there is no variable `{name}`; a unit has `$id`, `$key` and `$headers`")
            }
            (_, Undefined::Filter(0)) => format!("there is no function `{name}` without arguments"),
            (_, Undefined::Filter(1)) => format!("there is no function `{name}` with 1 argument"),
            (_, Undefined::Filter(count)) => {
                format!("there is no function `{name}` with {count} arguments")
            }
            _ => format!("there is no {} `{name}`", what.as_str()),
        };
        Self::at(source, name, message)
    }

    /// Quotes nothing, for a program into which a secret may have been substituted.
    pub(crate) fn without_quotes(self) -> Self {
        Self {
            message: "it is not valid jq once its variables are substituted".into(),
            ..self
        }
    }
}

/// It takes no `import` or `include`, so a program names no file.
pub(super) fn parse(source: &str) -> Result<Term<&str>, ProgramError> {
    let tokens = Lexer::new(source).lex().map_err(|errors| {
        let (what, found) = &errors[0];
        ProgramError::expected(source, what.as_str(), found)
    })?;
    (Parser::new(&tokens).parse(|parser| parser.term())).map_err(|errors| {
        let (what, found) = &errors[0];
        ProgramError::expected(source, what.as_str(), Token::opt_as_str(*found, source))
    })
}

/// Makes each function that takes a filter recurse on the stack, where the meter sees it. As a
/// tail call, `def f(g): f(g + 1)` builds a chain of closures that overflows the stack when it is dropped.
pub(super) fn forbid_closure_chains(term: &mut Term<&str>) {
    let visit = forbid_closure_chains;
    match term {
        Term::Id
        | Term::Recurse
        | Term::Num(_)
        | Term::Var(_)
        | Term::Break(_)
        | Term::Arr(None) => {}
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => visit(inner),
        Term::Call(_, arguments) => arguments.iter_mut().for_each(visit),
        Term::Str(_, parts) => {
            for part in parts {
                if let StrPart::Term(inner) = part {
                    visit(inner);
                }
            }
        }
        Term::Obj(members) => {
            for (name, value) in members {
                value.iter_mut().chain([name]).for_each(visit);
            }
        }
        Term::BinOp(left, operator, right) => {
            if let BinaryOp::Pipe(Some(pattern)) = operator {
                visit_pattern(pattern);
            }
            visit(left);
            visit(right);
        }
        Term::Fold(_, source, pattern, arguments) => {
            visit_pattern(pattern);
            arguments.iter_mut().chain([&mut **source]).for_each(visit);
        }
        Term::TryCatch(tried, catch) => catch.iter_mut().chain([tried]).for_each(|it| visit(it)),
        Term::IfThenElse(branches, otherwise) => {
            let terms = branches
                .iter_mut()
                .flat_map(|(condition, then)| [condition, then]);
            terms.chain(otherwise.as_deref_mut()).for_each(visit);
        }
        Term::Path(start, path) => {
            visit(start);
            for (part, _) in &mut path.0 {
                match part {
                    Part::Index(index) => visit(index),
                    Part::Range(from, to) => from.iter_mut().chain(to).for_each(visit),
                }
            }
        }
        Term::Def(functions, rest) => {
            visit(rest);
            for function in functions {
                visit(&mut function.body);
                if function.args.iter().any(|name| !name.starts_with('$')) {
                    let body = std::mem::take(&mut function.body).into();
                    function.body = Term::BinOp(body, BinaryOp::Pipe(None), Term::Id.into());
                }
            }
        }
    }
}

fn visit_pattern(pattern: &mut Pattern<&str>) {
    match pattern {
        Pattern::Var(_) => {}
        Pattern::Arr(items) => items.iter_mut().for_each(visit_pattern),
        Pattern::Obj(members) => {
            for (name, inner) in members {
                forbid_closure_chains(name);
                visit_pattern(inner);
            }
        }
    }
}
