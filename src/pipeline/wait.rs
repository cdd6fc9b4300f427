//! A job's verdict, for someone who is not one of its workers.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::calls::now;
use super::ending::{Checker, Finding, Moment};
use super::journal::Journal;
use super::report::Conclusion;
use super::trouble::{Source, Troubles};
use super::{Pipeline, Report};
use crate::engine::{Activity, Totals};

/// Gives a fleet's verdict without subscribing.
pub(super) async fn wait(pipeline: Pipeline, stop: CancellationToken) -> Report {
    let (began, totals) = (now(), Totals::default());
    let journal = Journal::new(&pipeline, began, totals);
    let (name, patience) = (
        Arc::clone(&pipeline.name),
        pipeline.settings.end.unreachable_after,
    );
    let mut troubles = Troubles::new(&name, pipeline.feed.name());
    let (sender, mut findings) = mpsc::unbounded_channel();
    let idle = watch::Sender::new(Moment {
        activity: Activity::Idle(0),
        ..Moment::BUSY
    });
    let mut checker = std::pin::pin!(Checker::new(pipeline, sender).run(idle.subscribe()));
    let conclusion = loop {
        let finding = tokio::select! {
            Some(finding) = findings.recv() => finding,
            () = &mut checker => break Conclusion::STOPPED,
            () = stop.cancelled() => break Conclusion::STOPPED,
        };
        match finding {
            Finding::Probe(answer) => drop(answer.send(true)),
            Finding::Read(Ok(())) => troubles.recovered(now(), Source::EndCheck),
            Finding::Read(Err(error)) => {
                troubles.failed(now(), Source::EndCheck, error.to_string());
            }
            Finding::Drained(_) => {}
            Finding::Ended(_, conclusion) => break conclusion,
        }
        if let Some(conclusion) = troubles.overdue(now(), patience) {
            break conclusion;
        }
    };
    let report = conclusion.report(&name, totals, totals, now() - began);
    journal.ended(&report);
    report
}
