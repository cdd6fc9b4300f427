//! How a pipeline ends, whatever the cause:
//!
//! 1. Take no more, and stop the reader.
//! 2. Give back what has not started, while running batches finish.
//! 3. At the end of the grace, interrupt them and give theirs back too.
//! 4. Close the subscription, which makes every settlement last.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Outcome;
use super::calls::{self, CLEAN_UP, now, trim};
use super::intake::Request;
use super::report::Conclusion;
use super::run::Worker;
use super::session::Link;
use super::trouble::Source;
use crate::engine::after;
use crate::feed::FeedError;
use crate::handler::HandlerError;

/// After the grace, how long a broker has to take the last settlements, and then to close.
pub(super) const LAST_CALL: Duration = Duration::from_secs(3);

/// The part of the last call that a reader has to stop in, since until then it may take
/// again what is given back. It covers a short poll of SQS.
const LAST_READ: Duration = Duration::from_millis(1500);

pub(super) struct Stop {
    pub conclusion: Conclusion,
    /// The end of the grace, and later of the last call.
    pub deadline: Instant,
    /// Once the grace is over, when units go back even though the reader has not stopped.
    pub reader_due: Option<Instant>,
}

impl Worker {
    /// Begins the stop. During one, only a failure changes the outcome.
    pub fn conclude(&mut self, now: Instant, conclusion: Conclusion) {
        if let Some(ending) = &mut self.ending {
            if conclusion.outcome == Outcome::Failed && ending.conclusion.outcome != Outcome::Failed
            {
                ending.conclusion = conclusion;
            }
            return;
        }
        if conclusion.outcome == Outcome::Stopped {
            self.journal.stopping(self.engine.running());
        }
        let deadline = after(now, self.pipeline.settings.grace);
        self.ending = Some(Stop {
            conclusion,
            deadline,
            reader_due: None,
        });
        self.chores = JoinSet::new();
        self.engine.stop();
        match &self.link {
            Link::Up(session) => drop(session.requests.send(Request::Stop)),
            Link::Down | Link::Standby => self.engine.reader_stopped(),
        }
    }

    /// Ends the grace.
    pub fn abort(&mut self, now: Instant) {
        self.interrupt.cancel();
        let clean_up = if self.engine.running() > 0 {
            CLEAN_UP
        } else {
            Duration::ZERO
        };
        if let Some(ending) = &mut self.ending {
            ending.deadline = now + clean_up + LAST_CALL;
            ending.reader_due = Some(now + LAST_READ);
        }
    }

    /// Closes the subscription and the handler, and gives the final verdict.
    pub async fn close(
        &mut self,
        mut conclusion: Conclusion,
        stop: &CancellationToken,
    ) -> Conclusion {
        // Nothing below turns the loop, and each step has a deadline of its own.
        self.pipeline
            .monitor
            .status
            .send_modify(|status| status.turned = None);
        self.batches.shutdown().await;
        let unsettled = self.engine.held().units;
        if unsettled > 0 {
            let message = format!(
                "the broker did not confirm {unsettled} settlements, so those units will come again"
            );
            self.journal.warn("stop_incomplete", message);
        }
        if let Link::Up(mut session) = std::mem::replace(&mut self.link, Link::Down) {
            let patience = if self.interrupt.is_cancelled() {
                LAST_CALL
            } else {
                CLEAN_UP
            };
            let silent = |_| {
                Err(FeedError::retry(
                    self.pipeline.feed.name(),
                    "no answer to closing",
                ))
            };
            if let Err(error) = timeout(patience, session.settler.close())
                .await
                .unwrap_or_else(silent)
            {
                self.journal
                    .warn("stop_incomplete", format!("{error}; units may come again"));
            }
            session.calls.shutdown().await;
        }
        if matches!(conclusion.outcome, Outcome::Completed | Outcome::Stalled) {
            if let Some(Err(error)) = stop.run_until_cancelled(trim(self.logs())).await {
                self.journal.warn("trim_failed", error);
            }
            conclusion = self.dropped.take().map_or(conclusion, Conclusion::failed);
        }
        if conclusion.outcome == Outcome::Completed {
            conclusion = tokio::select! {
                biased;
                completed = self.complete() => completed,
                () = async { stop.cancelled().await; sleep(LAST_CALL).await } => Conclusion::STOPPED,
            };
        }
        timeout(CLEAN_UP, self.pipeline.handler.stop()).await.ok();
        conclusion
    }

    /// Lets the handler act on Completed, as `forward` does by sealing its target.
    async fn complete(&mut self) -> Conclusion {
        let patience = self.pipeline.settings.end.unreachable_after;
        self.backoff.reset();
        loop {
            match calls::on_handler(self.pipeline.handler.completed()).await {
                Ok(()) => return Conclusion::COMPLETED,
                Err(HandlerError::Fatal(error)) => return Conclusion::failed(error),
                Err(HandlerError::Unavailable(error)) => {
                    self.troubles.failed(now(), Source::Handler, error)
                }
            };
            if let Some(conclusion) = self.troubles.overdue(now(), patience) {
                return conclusion;
            }
            sleep(self.backoff.failed()).await;
        }
    }
}
