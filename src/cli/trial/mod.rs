//! `feedmill try`: runs lines through the steps and the handler, and touches no feed, store or output.

mod report;
mod stage;

use std::path::PathBuf;

use jiff::Timestamp;

use super::signals::Signals;
use super::{Exit, Failure, Global};
use crate::config::PipelineConfig;
use crate::feed::Credit;
use crate::input::{Format, Inputs, Place, Reader};
use crate::step::{StepInput, Stepped};
use crate::unit::{Unit, UnitId, letter};
use report::{Outcome, Report, Tried};
use stage::Stage;

/// Units are tried one at a time.
const ROOM: Credit = Credit { units: 1, bytes: 1 };

pub(super) const EXAMPLES: &str = "\
Examples:
  feedmill try load-orders orders.jsonl
  echo '{\"total\":12}' | feedmill try load-orders --json
  feedmill try load-orders event.json --format raw --steps-only
  feedmill peek orders -n 3 | feedmill try load-orders --format jsonl

The handler really runs, once for each unit, with whatever effects it has. A `forward` or `file`
handler only says where the unit would go. Exits 0 if every unit is done or filtered, and 3 if not.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The pipeline whose steps and handler to run
    pipeline: String,
    /// The input [default: stdin]
    file: Option<PathBuf>,
    /// How the input holds its units [default: lines]
    #[arg(long, value_name = "FORMAT")]
    format: Option<Format>,
    /// Show what the handler would get, and do not run it
    #[arg(long)]
    steps_only: bool,
    /// Print one JSON object for each unit
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<Exit, Failure> {
        let config = global.load()?;
        let pipeline = config.pipeline_config(&self.pipeline)?;
        let inputs = Inputs::files(self.file.as_slice(), self.format.into())?;
        let stage = match self.steps_only {
            true => Stage::Nothing,
            false => Stage::new(&config, pipeline)?,
        };
        let signals = Signals::install()?;
        let mut trial = Trial {
            pipeline,
            stage,
            report: Report::new(self.json),
        };
        let tried = signals.unless_stopped(trial.all(inputs.stream())).await;
        trial.stage.stop().await;
        tried??;
        trial.report.finish()
    }
}

struct Trial<'a> {
    pipeline: &'a PipelineConfig,
    stage: Stage,
    report: Report,
}

impl Trial<'_> {
    async fn all(&mut self, mut reader: Reader) -> Result<(), Failure> {
        self.stage.start().await?;
        let mut numbers = 1u64..;
        while let Some(chunk) = reader.next().await? {
            for (mut unit, place) in chunk.units.into_iter().zip(&chunk.places) {
                unit.id = numbers.next().map(|it| UnitId::new(format!("try:{it}")));
                unit.timestamp = Some(Timestamp::now());
                self.one(unit, place).await?;
            }
        }
        Ok(())
    }

    async fn one(&mut self, source: Unit, place: &Place) -> Result<(), Failure> {
        let input = StepInput {
            unit: source.clone(),
            has_passed: false,
        };
        let PipelineConfig { name, steps, .. } = self.pipeline;
        let stepped = steps.run(name, vec![input], ROOM).await.pop();
        let (units, filtered) = match stepped.unwrap_or(Stepped::Unchanged) {
            Stepped::Unchanged => (vec![source.clone()], 0),
            Stepped::Replaced {
                units, filtered, ..
            } => (units, filtered),
            Stepped::Dropped(count) => (Vec::new(), count),
            Stepped::Failed { reason, detail } => {
                let reason = detail.into_iter().fold(reason, letter::with_detail);
                let tried = Tried::not_done(Outcome::Rejected, &reason);
                return self.report.step_failed(place, &source, &tried);
            }
        };
        for unit in units {
            let tried = self.stage.attempt(&unit).await;
            self.report.handled(place, &source, &unit, &tried)?;
        }
        self.report.filtered(place, &source, filtered)
    }
}
