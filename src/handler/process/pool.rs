//! Long-lived children that take one batch at a time, for `coprocess` and `lambda`.

use std::collections::VecDeque;
use std::sync::Mutex;

use futures_util::future::join_all;

use super::{BatchProcesses, Exit, Process};
use crate::handler::HandlerError;
use crate::mutex::lock;
use crate::unit::{Answer, Batch};

/// A process, with the way in which it is given a batch.
pub(in crate::handler) trait Child: Send + Sized {
    type Request: Sync;
    type Reply: Send;

    /// The log event for one that is replaced between batches.
    const RESTARTED: &str;

    fn process(&self) -> &Process;

    /// Whether one that has been idle can take a batch.
    fn is_usable(&mut self) -> bool;

    /// What it did wrong while it was idle, other than exit.
    fn idle_fault(&self) -> Option<&'static str> {
        None
    }

    /// A child whose exchange is dropped is dropped with it.
    fn exchange(
        &mut self,
        batch: &Batch,
        request: &Self::Request,
    ) -> impl Future<Output = Exchange<Self::Reply>> + Send;

    /// Lets it exit by itself, if it has a way to, and then ends it.
    fn shut_down(self) -> impl Future<Output = Exit> + Send;
}

/// How the exchange of one batch went.
pub(in crate::handler) enum Exchange<R> {
    Reply(R),
    /// It must not be used again, and this is the answer.
    Broken(Answer),
    /// It has not taken the batch, but may take a later one. This is the answer.
    NotYet(Answer),
    /// It exited or hung up, having read some of the batch.
    Died,
    /// The same, having read none of it.
    Unread,
}

pub(in crate::handler) struct Pool<C> {
    /// It grows to the most batches that ever ran at once. The next to be used is at the back.
    idle: Mutex<VecDeque<C>>,
    processes: BatchProcesses,
}

impl<C: Child> Pool<C> {
    pub fn new() -> Self {
        Self {
            idle: Mutex::default(),
            processes: BatchProcesses::default(),
        }
    }

    /// Makes sure that there is one child.
    pub fn start(&self, spawn: impl Fn() -> Result<C, String>) -> Result<(), HandlerError> {
        let mut idle = lock(&self.idle);
        if idle.is_empty() {
            idle.push_back(spawn().map_err(HandlerError::Unavailable)?);
        }
        Ok(())
    }

    /// Gives a batch to an idle child, or to a new one. `read` turns its reply into the answer,
    /// or says why that is no valid reply, which fails the batch and ends the child.
    pub async fn handle(
        &self,
        batch: &Batch,
        request: &C::Request,
        spawn: impl Fn() -> Result<C, String>,
        read: impl FnOnce(C::Reply) -> Result<Answer, String>,
    ) -> Answer {
        let answer = match self.exchange(batch, request, spawn).await {
            Err(answer) => answer,
            Ok((child, reply)) => match read(reply) {
                Ok(answer) => {
                    lock(&self.idle).push_back(child);
                    answer
                }
                Err(fault) => {
                    // Its next reply could be taken for that to another batch.
                    end(child).await;
                    Answer::Failed(fault)
                }
            },
        };
        self.processes.remove(batch);
        answer
    }

    async fn exchange(
        &self,
        batch: &Batch,
        request: &C::Request,
        spawn: impl Fn() -> Result<C, String>,
    ) -> Result<(C, C::Reply), Answer> {
        loop {
            let waiting = lock(&self.idle).pop_back();
            let is_new = waiting.is_none();
            let mut child = (waiting.map_or_else(&spawn, Ok)).map_err(Answer::CannotStart)?;
            self.processes.insert(batch, child.process());
            let exchange = match is_new || child.is_usable() {
                true => child.exchange(batch, request).await,
                false => Exchange::Unread,
            };
            return match exchange {
                Exchange::Reply(reply) => Ok((child, reply)),
                Exchange::Broken(answer) => {
                    end(child).await;
                    Err(answer)
                }
                Exchange::NotYet(answer) => {
                    lock(&self.idle).push_front(child);
                    Err(answer)
                }
                Exchange::Died => Err(child.shut_down().await.failure(" before it replied")),
                Exchange::Unread if is_new => Err(never_read(&child.shut_down().await)),
                Exchange::Unread => {
                    let why = match child.idle_fault() {
                        Some(fault) => {
                            end(child).await;
                            fault.into()
                        }
                        None => child.shut_down().await.describe(" while it was idle"),
                    };
                    let pipeline = &*batch.pipeline;
                    tracing::warn!(event = C::RESTARTED, pipeline, "{why}; starting another");
                    continue;
                }
            };
        }
    }

    /// Waits for the end of the child whose batch was dropped.
    pub async fn interrupted(&self, batch: &Batch) -> Option<Exit> {
        Some(self.processes.remove(batch)?.await)
    }

    pub async fn stop(&self) {
        let idle = std::mem::take(&mut *lock(&self.idle));
        tokio::join!(
            join_all(idle.into_iter().map(C::shut_down)),
            self.processes.finish()
        );
    }
}

async fn end(child: impl Child) {
    let exit = child.process().exit();
    drop(child);
    exit.await;
}

/// No unit is at fault, whatever the exit code.
fn never_read(exit: &Exit) -> Answer {
    const WHEN: &str = " before it read a batch";
    match exit.failure(WHEN) {
        Answer::Unavailable { reason, .. } => Answer::Unreachable(reason),
        _ => Answer::CannotStart(exit.describe(WHEN)),
    }
}
