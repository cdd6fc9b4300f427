//! A compiled program, and what it makes of a unit.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use jaq_core::load::parse::Def;
use jaq_core::load::{Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Exn, Filter, ValT, Vars};

use super::fields;
use super::functions::{Metered, Terms, definitions, natives};
use super::read::read;
use super::syntax::{ProgramError, forbid_closure_chains, parse};
use super::value::Value;
use super::write::to_json;
use crate::step::failure::StepFailure;
use crate::step::thread;
use crate::unit::Unit;

/// jaq's parser recurses, and this many bytes cannot overflow its thread's stack.
const MAX_SOURCE: usize = 16 << 10;
/// A dead letter holds this many bytes of a program's error.
const MAX_DETAIL: usize = 500;
const MAIN: &str = "feedmill_program";

type Variable = (&'static str, fn(&Unit) -> Option<Value>);

const VARIABLES: [Variable; 3] = [
    ("$id", |unit| Some(unit.id.as_ref()?.to_string().into())),
    ("$key", |unit| unit.key.as_deref().map(Value::string)),
    ("$headers", |unit| {
        read(&serde_json::to_vec(&unit.headers).ok()?, None)
    }),
];

/// A jq program. It must run within the meter.
#[derive(Clone)]
pub(crate) struct Program {
    source: Arc<str>,
    filter: Arc<Filter<Metered>>,
    /// Only those that it names, since each is built for every unit.
    variables: Vec<Variable>,
    /// The only members of its input that it can read, if that is known.
    fields: Option<Vec<String>>,
}

impl Program {
    pub fn compile(source: &str) -> Result<Self, ProgramError> {
        if source.len() > MAX_SOURCE {
            let most = MAX_SOURCE >> 10;
            return Err(ProgramError::new(format!("the program is over {most} KiB")));
        }
        std::thread::scope(|scope| {
            let compiler = thread::builder().spawn_scoped(scope, || Self::build(source));
            let compiler = compiler.map_err(|error| {
                ProgramError::new(format!(
                    "cannot start a thread to compile the program: {error}"
                ))
            })?;
            (compiler.join()).unwrap_or_else(|_| Err(ProgramError::new("the jq compiler broke")))
        })
    }

    fn build(source: &str) -> Result<Self, ProgramError> {
        let mut body = parse(source)?;
        let fields = fields::read_by(&body);
        forbid_closure_chains(&mut body);
        let variables = Vec::from_iter(VARIABLES.into_iter().filter(|it| source.contains(it.0)));
        // jaq takes a term that has been parsed already only as a definition.
        let main = Def {
            name: MAIN,
            args: Vec::new(),
            body,
        };
        let (arena, file) = (
            Arena::default(),
            File {
                code: MAIN,
                path: (),
            },
        );
        let modules = Loader::new(definitions().into_iter().chain([main])).load(&arena, file);
        let filter = Compiler::<&str, Metered>::default()
            .with_funs(Vec::from_iter(natives()))
            .with_global_vars(variables.iter().map(|it| it.0))
            .compile(modules.expect("a lone name is a valid program"))
            .map_err(|files| {
                let (name, what) = &files[0].1[0];
                ProgramError::undefined(source, name, what)
            })?;
        Ok(Self {
            source: source.into(),
            filter: Arc::new(filter),
            variables,
            fields,
        })
    }

    /// Whether any output is neither false nor null, as `select` has it.
    pub(in crate::step) fn holds(&self, unit: &Unit) -> Result<bool, StepFailure> {
        let mut answers = self.run(unit).map(|output| output.map(|it| it.as_bool()));
        answers.find(|it| *it != Ok(false)).unwrap_or(Ok(false))
    }

    /// Each output: a string as its text, and anything else as compact JSON.
    pub(in crate::step) fn bodies(
        &self,
        unit: &Unit,
    ) -> impl Iterator<Item = Result<Bytes, StepFailure>> {
        let body = |value: Value| match value.as_text() {
            Some(text) => Bytes::copy_from_slice(text),
            None => to_json(&value).into_boxed_slice().into(),
        };
        self.run(unit).map(move |output| output.map(body))
    }

    fn run(&self, unit: &Unit) -> impl Iterator<Item = Result<Value, StepFailure>> {
        let input = read(&unit.body, self.fields.as_deref());
        let input = input.unwrap_or_else(|| Value::string(&*unit.body));
        let values = (self.variables.iter()).map(|(_, get)| get(unit).unwrap_or_else(Value::null));
        let context = Ctx::<Metered>::new(Terms::new(&self.filter.lut), Vars::new(values));
        let outputs = self.filter.id.run((context, input));
        outputs.map_while(|output| {
            output
                .map_err(failure)
                .map_or_else(|it| it.map(Err), |it| Some(Ok(it)))
        })
    }

    #[cfg(test)]
    pub(super) fn reading_all(&self) -> Option<Self> {
        self.fields.as_ref().map(|_| Self {
            fields: None,
            ..self.clone()
        })
    }
}

/// `None` for `halt`, which only ends the outputs.
fn failure(exception: Exn<'_, Value>) -> Option<StepFailure> {
    let detail = match exception.get_err().map_err(Exn::get_halt) {
        Err(Ok(0)) => return None,
        Err(_) => "it halted".to_owned(),
        Ok(error) => {
            let message = error.into_val().into_string();
            let text = message.as_text().unwrap_or_default();
            String::from_utf8_lossy(&text[..text.len().min(MAX_DETAIL)]).into_owned()
        }
    };
    Some(StepFailure::with_detail("the program failed", detail))
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

/// Leaves the source out, since a secret may have been substituted into it.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").finish_non_exhaustive()
    }
}
