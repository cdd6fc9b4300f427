//! Builds one worker's pipeline as the plan says.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use feedmill::Pipeline;
use feedmill::feed::{Credit, Durable};
use feedmill::output::Output;
use feedmill::pipeline::{Breaker, End, OrderBy, Until};

use super::feed::ModelFeed;
use super::handler::ModelHandler;
use super::network::Link;
use super::plan::Role;
use super::stages::STEPS;
use super::store::DistantStore;

/// The slowest plan needs a fraction of this.
pub const LONGEST_JOB: Duration = Duration::from_secs(3600);

pub fn pipeline(link: Link, end: End, state_dir: &Path) -> Pipeline {
    let plan = Arc::clone(&link.world.plan);
    let feed = Arc::new(ModelFeed::Source(link.clone()));
    let mut pipeline = Pipeline::new("job", feed, ModelHandler(link.clone()))
        .batch(plan.batch)
        .concurrency(plan.concurrency)
        .hold(Credit {
            units: plan.hold,
            bytes: 1 << 20,
        })
        .retry(plan.retry)
        .breaker(Breaker::FailAfter(Duration::from_secs(45)))
        .timeout(Duration::from_secs(12))
        .grace(plan.grace)
        .until(end);
    if let Some(layout) = plan.partitions {
        let mut durable = Durable::new("job");
        durable.lease = layout.lease;
        pipeline = pipeline.durable(durable);
    }
    if plan.ordered {
        pipeline = pipeline.order_by(OrderBy::Key);
    }
    if let Some(rate) = plan.rate {
        pipeline = pipeline.rate(rate as f64);
    }
    if plan.keeps_notes {
        pipeline = pipeline.state_dir(state_dir);
    }
    let waiting = &plan.waiting;
    pipeline = pipeline.retry_schedule(waiting.schedule.clone());
    if let Some(park) = waiting.park {
        pipeline = pipeline
            .store(Arc::new(DistantStore(link.clone())))
            .park(park);
    }
    if let Some(by) = waiting.breaker_by {
        pipeline = pipeline.breaker_by(by.selector());
    }
    if let Some(age) = waiting.max_age {
        pipeline = pipeline.retry_max_age(age);
    }
    if let Some(patience) = waiting.give_up_after {
        pipeline = pipeline.breaker_give_up_after(patience);
    }
    if plan.stages.has_steps {
        pipeline = pipeline.steps(STEPS.clone());
    }
    if plan.stages.dedupes {
        pipeline = pipeline.dedupe(OrderBy::Json("/1".into()), LONGEST_JOB);
    }
    if plan.stages.has_output {
        pipeline = pipeline.output(Output::feed(Arc::new(ModelFeed::Output(link.clone()))));
    }
    if plan.stages.in_input_order {
        pipeline = pipeline.simulate_input_order();
    }
    let dead = Arc::new(ModelFeed::DeadLetters(link));
    match plan.role {
        Role::Job => pipeline.dead_letters(dead),
        Role::Daemon => pipeline.dead_letters(dead).until(Until::Never),
        Role::Discarding => pipeline.discard_dead_letters(),
        Role::Staying => pipeline,
        Role::Redrive(limit) => pipeline.simulate_redrive(limit),
    }
}
