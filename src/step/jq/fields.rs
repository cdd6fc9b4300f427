//! Finds, from a program's syntax, the only members of its input that it can read.
//! Parsing the others would be most of the cost of a filter.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::Part;

/// `None` if the program may depend on more, or give its input as an output.
pub(super) fn read_by(program: &Term<&str>) -> Option<Vec<String>> {
    let mut fields = Fields(Vec::new());
    fields.operand(program)?;
    Some(fields.0)
}

struct Fields(Vec<String>);

impl Fields {
    /// Goes through a term whose input is the unit's object, and says whether that object may be
    /// among its outputs. Whatever is not known to be safe gives `None`, and that includes any
    /// `def`, so the names below are always jq's own.
    fn follow(&mut self, term: &Term<&str>) -> Option<bool> {
        match term {
            Term::Id => return Some(true),
            Term::Num(_) | Term::Var(_) | Term::Arr(None) => {}
            Term::Arr(Some(inner)) | Term::Neg(inner) => self.operand(inner)?,
            Term::Str(_, parts) => parts.iter().try_for_each(|part| match part {
                StrPart::Term(inner) => self.operand(inner),
                _ => Some(()),
            })?,
            Term::Obj(members) => members.iter().try_for_each(|member| match member {
                (Term::Var(_), None) => Some(()),
                (name, None) => self.field(name),
                (name, Some(value)) => self.operand(name).and(self.operand(value)),
            })?,
            Term::Path(start, path) => {
                for (part, _) in &path.0 {
                    match part {
                        Part::Index(index) => self.operand(index)?,
                        Part::Range(from, to) => {
                            (from.iter().chain(to)).try_for_each(|it| self.operand(it))?
                        }
                    }
                }
                match (self.follow(start)?, path.0.first()) {
                    (false, _) => {}
                    (true, Some((Part::Index(name), _))) => self.field(name)?,
                    (true, _) => return None,
                }
            }
            Term::BinOp(left, operator, right) => return self.binary(left, operator, right),
            Term::IfThenElse(branches, otherwise) => {
                let mut passes = otherwise
                    .as_ref()
                    .map_or(Some(true), |it| self.follow(it))?;
                for (condition, then) in branches {
                    self.operand(condition)?;
                    passes |= self.follow(then)?;
                }
                return Some(passes);
            }
            // Nothing that is allowed here puts the object into an error, so `catch` never sees it.
            Term::TryCatch(tried, _) => return self.follow(tried),
            Term::Call(name, arguments) => match (*name, &arguments[..]) {
                ("true" | "false" | "null" | "empty" | "not" | "now", []) => {}
                ("has", [name]) => self.field(name)?,
                ("select", [condition]) => return self.operand(condition).map(|()| true),
                _ => return None,
            },
            _ => return None,
        }
        Some(false)
    }

    fn binary(
        &mut self,
        left: &Term<&str>,
        operator: &BinaryOp<&str>,
        right: &Term<&str>,
    ) -> Option<bool> {
        match operator {
            BinaryOp::Pipe(None) => Some(self.follow(left)? && self.follow(right)?),
            BinaryOp::Pipe(Some(_)) => self.operand(left).and(self.follow(right)),
            BinaryOp::Comma | BinaryOp::Alt => Some(self.follow(left)? | self.follow(right)?),
            BinaryOp::And | BinaryOp::Or | BinaryOp::Math(_) | BinaryOp::Cmp(_) => {
                self.operand(left).and(self.operand(right)).map(|()| false)
            }
            _ => None,
        }
    }

    /// A term whose outputs may be used in any way.
    fn operand(&mut self, term: &Term<&str>) -> Option<()> {
        (!self.follow(term)?).then_some(())
    }

    /// A member's name, which must be a plain string.
    fn field(&mut self, name: &Term<&str>) -> Option<()> {
        let Term::Str(None, parts) = name else {
            return None;
        };
        let text = |part: &StrPart<&str, _>| match part {
            StrPart::Str(text) => Some(text.to_string()),
            StrPart::Char(char) => Some(char.to_string()),
            StrPart::Term(_) => None,
        };
        self.0.push(parts.iter().map(text).collect::<Option<_>>()?);
        Some(())
    }
}
