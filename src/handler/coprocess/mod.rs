//! The `coprocess` handler: long-lived processes that answer each line with a line.

mod child;

use std::sync::Arc;

use async_trait::async_trait;

use super::process::Pool;
use super::reply::{self, Number};
use super::{CoprocessOptions, Handler, HandlerError, ReplyTo, encode};
use crate::unit::{Answer, Batch, Results};
use child::{LineChild, PRINT_CURE};

pub(crate) struct Coprocess {
    options: CoprocessOptions,
    pipeline: Arc<str>,
    reply_limit: usize,
    pool: Pool<LineChild>,
}

impl Coprocess {
    pub fn new(pipeline: &str, options: CoprocessOptions, has_output: bool) -> Self {
        Self {
            pipeline: pipeline.into(),
            options,
            reply_limit: reply::limit(has_output),
            pool: Pool::new(),
        }
    }

    fn spawn(&self) -> Result<LineChild, String> {
        LineChild::spawn(&self.options, &self.pipeline, self.reply_limit)
            .map_err(|error| self.options.program.cannot_start(&error))
    }

    async fn run(&self, batch: &Batch, results: Option<&mut Results>) -> Answer {
        let line = match encode::batch_object(batch, self.options.body, results.is_some()) {
            Ok(line) => line,
            Err(answer) => return answer,
        };
        let read = |reply: Vec<u8>| {
            reply::check_length(&reply, self.reply_limit)?;
            reply::parse(&reply, batch, Number::Required, results).map_err(|fault| {
                let may_be_print = self.options.reply == ReplyTo::Stdout;
                match may_be_print && !reply::is_for(&reply, batch) {
                    true => format!("{fault}; {PRINT_CURE}"),
                    false => fault,
                }
            })
        };
        self.pool.handle(batch, &line, || self.spawn(), read).await
    }
}

#[async_trait]
impl Handler for Coprocess {
    async fn handle(&self, batch: &Batch) -> Answer {
        self.run(batch, None).await
    }

    async fn handle_with_results(&self, batch: &Batch, results: &mut Results) -> Answer {
        self.run(batch, Some(results)).await
    }

    async fn start(&self, _job: bool) -> Result<(), HandlerError> {
        self.pool.start(|| self.spawn())
    }

    async fn interrupted(&self, batch: &Batch) -> Option<String> {
        let last_stderr = self.pool.interrupted(batch).await?.last_stderr();
        let hint = match self.options.reply {
            ReplyTo::Stdout => format!(
                r#"a coprocess must print a line such as {{"batch":N}} and flush its stdout; {PRINT_CURE}"#
            ),
            ReplyTo::Fd => {
                r#"a coprocess must write a line such as {"batch":N} to FEEDMILL_REPLY_FD"#.into()
            }
        };
        Some(match last_stderr {
            Some(words) => format!("{hint}; {words}"),
            None => hint,
        })
    }

    async fn stop(&self) {
        self.pool.stop().await;
    }
}
