//! One process that runs a function, with the Runtime API that only it is told of.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::api::{Api, Call, Invocation, Outcome};
use crate::handler::Program;
use crate::handler::process::{Child, Exchange, Exit, Process, log_stdout};
use crate::unit::{Answer, Batch};

/// A runtime that asks for no event within this time, or the timeout if that is longer, is replaced.
const LEAST_TIME_TO_START: Duration = Duration::from_secs(60);

pub(super) struct Runtime {
    // It comes first, so that the process is told to end before its connections close.
    process: Process,
    api: Api,
    timeout: Duration,
    /// Since when a batch has been waiting for it to ask for an event.
    awaited_since: Option<Instant>,
}

impl Runtime {
    pub fn spawn(
        program: &Program,
        pipeline: &Arc<str>,
        timeout: Duration,
    ) -> Result<Self, String> {
        let api = Api::serve()
            .map_err(|error| format!("cannot listen on 127.0.0.1 for the function: {error}"))?;
        let mut command = program.prepare(pipeline);
        // Runtimes fill the function's context from these, and some do not start without them.
        for (name, value) in [
            ("AWS_LAMBDA_FUNCTION_NAME", &**pipeline),
            ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128"),
            ("AWS_LAMBDA_LOG_GROUP_NAME", "feedmill"),
            ("AWS_LAMBDA_LOG_STREAM_NAME", &**pipeline),
        ] {
            if env::var_os(name).is_none() && program.env.iter().all(|(own, _)| own != name) {
                command.env(name, value);
            }
        }
        command
            .args(program.arguments())
            .env("AWS_LAMBDA_RUNTIME_API", api.address().to_string())
            // With it, one runtime asks for several events at once.
            .env_remove("AWS_LAMBDA_MAX_CONCURRENCY");
        let (mut process, stdout) =
            Process::spawn(command, pipeline, None).map_err(|e| program.cannot_start(&e))?;
        process.close_stdin();
        tokio::spawn(log_stdout(stdout, Arc::clone(pipeline)));
        Ok(Self {
            process,
            api,
            timeout,
            awaited_since: None,
        })
    }

    /// The runtime's next request, or nothing once it has exited.
    async fn call(&mut self) -> Option<Call> {
        tokio::select! {
            biased;
            call = self.api.call() => call,
            _ = self.process.exit() => None,
        }
    }

    /// Waits for the runtime to ask for an event, and gives it this one.
    async fn deliver(&mut self, invocation: &Invocation) -> Result<(), Exchange<Outcome>> {
        let since = *self.awaited_since.get_or_insert_with(Instant::now);
        // A slow start must not use up a batch's time, and so count as an attempt of its units.
        let mut patience = std::pin::pin!(sleep(self.timeout / 2));
        loop {
            let call = tokio::select! {
                biased;
                call = self.call() => call,
                () = &mut patience => return Err(self.not_asking(since)),
            };
            match call {
                Some(Call::Next(poll)) => {
                    if !self.process.has_exited() && self.api.answer(poll, invocation) {
                        self.awaited_since = None;
                        return Ok(());
                    }
                }
                Some(Call::InitError(words)) => {
                    let reason = format!("the function could not start: {words}");
                    return Err(Exchange::Broken(Answer::CannotStart(reason)));
                }
                Some(Call::Finished(_)) => {}
                None => return Err(Exchange::Unread),
            }
        }
    }

    fn not_asking(&self, since: Instant) -> Exchange<Outcome> {
        let answer = Answer::CannotStart(
            "the function has not asked for an event yet: it is still starting, \
             or `command` runs no Lambda runtime client, such as `python3 -m awslambdaric`"
                .into(),
        );
        match since.elapsed() < self.timeout.max(LEAST_TIME_TO_START) {
            true => Exchange::NotYet(answer),
            false => Exchange::Broken(answer),
        }
    }
}

impl Child for Runtime {
    type Request = Invocation;
    type Reply = Outcome;

    const RESTARTED: &str = "lambda_restarted";

    fn process(&self) -> &Process {
        &self.process
    }

    /// One that has exited may have left an init error, which the exchange reads.
    fn is_usable(&mut self) -> bool {
        true
    }

    async fn exchange(&mut self, _: &Batch, invocation: &Invocation) -> Exchange<Outcome> {
        if let Err(exchange) = self.deliver(invocation).await {
            return exchange;
        }
        match self.call().await {
            Some(Call::Finished(outcome)) => Exchange::Reply(outcome),
            Some(Call::Next(_)) => Exchange::Broken(Answer::failed(
                "the function's runtime asked for another event before it had answered this one",
            )),
            // A runtime that loads the function at its first event reports it only now.
            Some(Call::InitError(words)) => Exchange::Broken(Answer::CannotStart(format!(
                "the function could not start: {words}"
            ))),
            None => Exchange::Died,
        }
    }

    /// Lambda too ends a runtime with `TERM`.
    async fn shut_down(self) -> Exit {
        self.process.end().await
    }
}
