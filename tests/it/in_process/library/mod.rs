//! The crate as a Rust program uses it. A TOML config with Rust handlers is in `daemon::library`.

mod closures;
mod examples;
mod lifecycle;
mod maps;
mod own_feed;

use std::sync::{Arc, Mutex};

use feedmill::memory::MemoryStream;
use feedmill::pipeline::Until;
use feedmill::{CancellationToken, Handler, Pipeline, Report};

/// What a handler has seen, in order.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<String>>>);

impl Calls {
    /// Returns how often this has now been noted.
    fn note(&self, call: impl ToString) -> usize {
        let (mut calls, call) = (self.0.lock().unwrap(), call.to_string());
        calls.push(call.clone());
        calls.iter().filter(|other| **other == call).count()
    }

    fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

/// A feed and its dead letters.
struct Feeds {
    units: MemoryStream,
    dead: MemoryStream,
}

impl Feeds {
    fn with(bodies: &[&'static str]) -> Self {
        let units = MemoryStream::new();
        for body in bodies {
            units.publish(*body);
        }
        let dead = MemoryStream::named("dead");
        Self { units, dead }
    }

    fn job(&self, handler: impl Handler) -> Pipeline {
        Pipeline::new("work", Arc::new(self.units.clone()), handler)
            .dead_letters(Arc::new(self.dead.clone()))
            .until(Until::Empty)
    }

    /// Each dead letter as `body: reason`, sorted.
    fn letters(&self) -> Vec<String> {
        let letters = self.dead.entries().into_iter().map(|unit| {
            let reason = unit.headers.text("feedmill-reason").unwrap();
            format!("{}: {reason}", str::from_utf8(&unit.body).unwrap())
        });
        let mut letters: Vec<_> = letters.collect();
        letters.sort();
        letters
    }
}

async fn finish(job: Pipeline) -> Report {
    job.run(CancellationToken::new()).await
}
