//! Pipelines on the memory stream, under paused time.

mod brokers;
mod evidence;
mod failures;
mod order;
mod pace;
mod parking;
mod stopping;
mod verdicts;

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use feedmill::memory::MemoryStream;
use feedmill::pipeline::Until;
use feedmill::{
    Answer, Batch, BatchLimits, CancellationToken, Handler, Pipeline, Report, Unit, Verdict,
    async_trait,
};
use tokio::time::{Instant, sleep, timeout};

const DURABLE: &str = "test";

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn batches_of(size: usize) -> BatchLimits {
    BatchLimits {
        size,
        ..BatchLimits::default()
    }
}

/// Each unit's body is its number.
fn number(unit: &Unit) -> u64 {
    std::str::from_utf8(&unit.body).unwrap().parse().unwrap()
}

fn numbers(units: &[Unit]) -> Vec<u64> {
    units.iter().map(number).collect()
}

/// One call of the handler that ran to its end.
#[derive(Clone, Debug)]
struct Call {
    began: Instant,
    units: Vec<Unit>,
    answer: Answer,
}

#[derive(Default)]
struct Record {
    calls: Vec<Call>,
    succeeded: usize,
    busy: usize,
    most_busy: usize,
}

/// A feed, its dead letters, and a record of what handlers did.
#[derive(Clone)]
struct Bench {
    feed: MemoryStream,
    dead: MemoryStream,
    record: Arc<Mutex<Record>>,
}

impl Bench {
    fn open() -> Self {
        Self {
            feed: MemoryStream::named("orders"),
            dead: MemoryStream::named("dead"),
            record: Arc::default(),
        }
    }

    fn sealed(count: u64) -> Self {
        let bench = Self::open();
        bench.publish(0..count);
        bench.feed.seal("run");
        bench
    }

    fn publish(&self, numbers: Range<u64>) {
        for number in numbers {
            self.feed.publish(number.to_string());
        }
    }

    /// Each unit's key is its number modulo `keys`.
    fn keyed(count: u64, keys: u64) -> Self {
        let bench = Self::open();
        bench.publish_keyed(0..count, keys);
        bench.feed.seal("run");
        bench
    }

    fn publish_keyed(&self, numbers: Range<u64>, keys: u64) {
        for number in numbers {
            let unit = Unit::new(number.to_string());
            self.feed
                .publish_unit(unit.with_key((number % keys).to_string()));
        }
    }

    /// A job whose handler decides when it is called, and answers after `takes`.
    fn job(
        &self,
        takes: Duration,
        decide: impl Fn(&Batch) -> Answer + Send + Sync + 'static,
    ) -> Pipeline {
        let record = Arc::clone(&self.record);
        let handler = Scripted {
            takes,
            decide,
            record,
        };
        Pipeline::new(DURABLE, Arc::new(self.feed.clone()), handler)
            .dead_letters(Arc::new(self.dead.clone()))
            .until(Until::Sealed)
    }

    fn calls(&self) -> Vec<Call> {
        self.record.lock().unwrap().calls.clone()
    }

    /// Each try of this unit: when it began, and which attempt it was.
    fn tries(&self, of: u64) -> Vec<(Instant, u32)> {
        let try_in = |call: Call| {
            let unit = call.units.iter().find(|unit| number(unit) == of)?;
            Some((call.began, unit.attempt))
        };
        self.calls().into_iter().filter_map(try_in).collect()
    }

    /// How many units `done` would give.
    fn succeeded(&self) -> usize {
        self.record.lock().unwrap().succeeded
    }

    fn busy(&self) -> usize {
        self.record.lock().unwrap().busy
    }

    /// The units of the batches that wholly succeeded, in order of number.
    fn done(&self) -> Vec<u64> {
        let calls = self
            .calls()
            .into_iter()
            .filter(|call| call.answer == Answer::Done);
        sorted(calls.flat_map(|call| numbers(&call.units)).collect())
    }

    fn dead(&self) -> Vec<u64> {
        sorted(numbers(&self.dead.entries()))
    }
}

fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    numbers
}

struct Scripted<F> {
    takes: Duration,
    decide: F,
    record: Arc<Mutex<Record>>,
}

#[async_trait]
impl<F: Fn(&Batch) -> Answer + Send + Sync + 'static> Handler for Scripted<F> {
    async fn handle(&self, batch: &Batch) -> Answer {
        let call = Call {
            began: Instant::now(),
            units: batch.units.clone(),
            answer: (self.decide)(batch),
        };
        {
            let mut record = self.record.lock().unwrap();
            record.busy += 1;
            record.most_busy = record.most_busy.max(record.busy);
        }
        sleep(self.takes).await;
        let mut record = self.record.lock().unwrap();
        record.busy -= 1;
        record.succeeded += call.units.len() * usize::from(call.answer == Answer::Done);
        record.calls.push(call.clone());
        call.answer
    }
}

fn each(decide: impl Fn(&Unit) -> Verdict) -> impl Fn(&Batch) -> Answer {
    move |batch| batch.units.iter().map(&decide).collect()
}

/// Fails every batch that holds a unit which `is_poison`.
fn crashes_on(is_poison: impl Fn(u64) -> bool) -> impl Fn(&Batch) -> Answer {
    move |batch| match batch.units.iter().map(number).any(&is_poison) {
        true => Answer::failed("crashed"),
        false => Answer::Done,
    }
}

async fn run(job: Pipeline) -> Report {
    let run = job.run(CancellationToken::new());
    timeout(seconds(24 * 3600), run)
        .await
        .expect("the job ends within a day")
}

/// Runs the job for this long, and then stops it.
async fn run_for(job: Pipeline, time: Duration) -> Report {
    let stop = CancellationToken::new();
    let timer = async {
        sleep(time).await;
        stop.cancel();
    };
    tokio::join!(job.run(stop.clone()), timer).0
}

/// Lets paused time pass until `condition` holds.
async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            sleep(millis(1)).await;
        }
    };
    timeout(seconds(600), wait)
        .await
        .expect("the condition comes true");
}
