//! Poison or outage? Only the units at fault become dead letters.

use std::time::Duration;

use super::job::{Job, scaled};
use crate::support::{Kind, Site, bodies};

const PICKY: &str = "batch.size = 100
    handler = { kind = 'exec', format = 'lines', command = ['awk', '-f', 'picky.awk'] }";
const TWO_TRIES: &str = "retry = { attempts = 2, backoff = '100ms' }";

/// A job's units, some of which have a word added that the handler dislikes.
struct Mix {
    all: Vec<String>,
    good: Vec<String>,
    bad: Vec<String>,
}

impl Mix {
    fn new(count: usize, word: &str, is_bad: impl Fn(usize) -> bool) -> Self {
        let mut all = bodies(count);
        for (_, body) in all.iter_mut().enumerate().filter(|(n, _)| is_bad(*n)) {
            *body += &format!("-{word}");
        }
        let (bad, good) = all.iter().cloned().partition(|body| body.ends_with(word));
        Self { all, good, bad }
    }

    /// Runs the job, which must handle each good unit once and dead-letter each bad one once.
    async fn assert_is_sorted_out_by(&self, job: &Job) {
        job.fill(&self.all).await;
        job.run().await.exited(3);
        assert_eq!(job.dead_bodies().await, self.bad);
        assert_eq!(job.handled(), self.good);
        let report = job.report();
        assert_eq!(report["handled"], self.good.len());
        assert_eq!(report["dead_lettered"], self.bad.len());
    }
}

pub async fn three_crashing_units_are_isolated_and_a_redrive_completes_the_job(kind: Kind) {
    let keys = format!("{PICKY}\nretry.backoff = '20ms'");
    let job = Job::on(Site::new(kind).await, Site::new(kind).await, &keys);
    let count = scaled(kind, 10_000, 200);
    let mix = Mix::new(count, "poison", |n| [0, count / 3, count - 1].contains(&n));
    mix.assert_is_sorted_out_by(&job).await;

    job.project.write("mode", "mended");
    job.project.run(&["redrive", "work"]).await.exited(0);
    job.run().await.exited(0);
    assert_eq!(job.handled(), mix.all);
}

pub async fn a_long_run_of_crashing_units_is_dead_lettered_and_no_other(kind: Kind) {
    let keys = format!("{PICKY}\nretry = {{ attempts = 2, backoff = '20ms' }}");
    let job = Job::new(kind, &keys).await;
    let run = scaled(kind, 2_430..2_630, 70..110);
    let mix = Mix::new(scaled(kind, 5_000, 200), "poison", |n| run.contains(&n));
    mix.assert_is_sorted_out_by(&job).await;
}

pub async fn a_handler_that_dies_on_everything_for_twenty_seconds_costs_no_unit(kind: Kind) {
    let job = Job::new(kind, &format!("{PICKY}\n{TWO_TRIES}")).await;
    let bodies = bodies(scaled(kind, 1_000, 100));
    job.fill(&bodies).await;
    job.project.write("mode", "down");
    let mut worker = job.start();
    worker.event("batch_failed").await;
    tokio::time::sleep(Duration::from_secs(20)).await;
    job.project.write("mode", "mended");

    worker.wait().await.exited(0);
    assert_eq!(job.report()["dead_lettered"], 0);
    assert_eq!(job.handled(), bodies);
    let crashes = job.project.lines("crashes").len();
    assert!(crashes < 100, "{crashes} crashes are no pause");
}

pub async fn a_handler_that_never_works_fails_the_job_and_leaves_its_units(kind: Kind) {
    let keys = format!("{PICKY}\n{TWO_TRIES}\nbreaker.fail_after = '2s'");
    let job = Job::new(kind, &keys).await;
    let bodies = bodies(scaled(kind, 300, 50));
    job.fill(&bodies).await;
    job.project.write("mode", "down");
    job.run().await.exited(1);
    assert_eq!(job.report()["outcome"], "failed");
    assert_eq!(job.dead_bodies().await, [""; 0]);

    job.project.write("mode", "mended");
    job.run().await.exited(0);
    assert_eq!(job.handled(), bodies);
}

pub async fn more_rejected_units_than_a_worker_may_hold_block_no_good_ones(kind: Kind) {
    let keys = format!("{}\nhold.units = 20", PICKY.replace("100", "10"));
    let job = Job::new(kind, &keys).await;
    let mix = Mix::new(70, "refused", |n| n < 50);
    mix.assert_is_sorted_out_by(&job).await;
}

pub async fn a_handler_that_rejects_everything_stalls_the_job_and_loses_nothing(kind: Kind) {
    let job = Job::new(kind, PICKY).await;
    let mix = Mix::new(30, "refused", |_| true);
    mix.assert_is_sorted_out_by(&job).await;
}

pub async fn a_discarded_unit_is_logged_stalls_its_job_and_never_comes_again(kind: Kind) {
    let job = Job::new(kind, &format!("{PICKY}\ndead_letters = 'discard'")).await;
    let mix = Mix::new(12, "refused", |n| n == 5);
    job.fill(&mix.all).await;
    let run = job.run().await.exited(3);
    assert_eq!(run.events("discarded").len(), 1, "{}", run.stderr);

    job.project.write("mode", "mended");
    job.run().await.exited(0);
    assert_eq!(job.handled(), mix.good);
}
