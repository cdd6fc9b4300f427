//! `SIGKILL` for a worker that writes an output file.

use std::collections::BTreeSet;

use feedmill::Unit;
use feedmill::feed::Durable;

use crate::every_feed::e2e::job::{Job, has_leases, scaled};
use crate::support::{Broker, Kind, Proxy, Signal, eventually};

const COPROCESS: &str = "handler = { kind = 'coprocess', command = ['python3', 'handler.py'] }";
const KILLS: usize = 5;

fn is_log(kind: Kind) -> bool {
    !matches!(
        kind,
        Kind::Sqs | Kind::Fifo | Kind::Quorum(_) | Kind::Classic(_)
    )
}

/// A job whose file is in input order where its feed allows that. `output` has further keys for it.
async fn job(kind: Kind, keys: &str, output: &str) -> Job {
    let lease = if has_leases(kind) { "lease = '2s'" } else { "" };
    let order = if is_log(kind) {
        ", order = 'input'"
    } else {
        ""
    };
    let output = format!("output = {{ file = 'out'{order}{output} }}");
    let job = Job::new(kind, &format!("{COPROCESS}\n{lease}\n{output}\n{keys}")).await;
    job.project.write("handler.py", include_str!("handler.py"));
    job
}

/// The file's lines, sorted if its feed has no order.
fn comparable(job: &Job, kind: Kind) -> Vec<String> {
    let text = job.project.read("out");
    let mut lines: Vec<_> = text.split_inclusive('\n').map(String::from).collect();
    if !is_log(kind) {
        lines.sort();
    }
    lines
}

pub async fn a_file_has_the_same_bytes_however_often_its_worker_is_killed(kind: Kind) {
    let count = scaled(kind, 200, 60);
    // Each fans out to none, one or two numbers.
    let fan = |n: usize| format!("{:?}", &[2 * n, 2 * n + 1][..(n % 5).min(2)]);
    let bodies: Vec<_> = (0..count).map(fan).collect();
    let filled = async |kind| {
        let job = job(
            kind,
            "transform = '.[]'\nconcurrency = 3",
            ", with_input = true",
        )
        .await;
        job.site.produce(&bodies).await;
        job
    };
    let undisturbed = filled(Kind::Local).await;
    undisturbed.seal().await;
    undisturbed.run().await.exited(3);
    let (expected, dead) = (
        comparable(&undisturbed, kind),
        undisturbed.dead_bodies().await,
    );
    let numbers = bodies
        .iter()
        .flat_map(|it| serde_json::from_str::<Vec<usize>>(it).unwrap());
    let results = numbers.filter(|n| n % 50 != 7).map(|n| n % 3);
    assert_eq!(expected.len(), results.sum::<usize>());

    let job = filled(kind).await;
    let mut moments = [(); KILLS].map(|()| fastrand::usize(1..expected.len()));
    moments.sort_unstable();
    eprintln!("kills at {moments:?} lines");
    for lines in moments {
        let mut worker = job.start();
        worker.event("subscribed").await;
        let has_enough = || job.project.lines("out").len() >= lines;
        worker.until("more results", has_enough).await;
        worker.stop(Signal::KILL).await;
    }
    job.seal().await;
    job.run().await.exited(3);
    assert_eq!(comparable(&job, kind), expected);
    // A kill may repeat a dead letter.
    assert_eq!(
        BTreeSet::from_iter(job.dead_bodies().await),
        BTreeSet::from_iter(dead)
    );
}

/// Kills a worker whose first batch `is_written`, while its broker has heard nothing of that.
async fn kill_before_the_settlement(job: &Job, is_written: impl AsyncFnMut() -> Option<String>) {
    job.project.write("gate", "");
    let mut worker = job.start();
    let is_at_gate = || job.project.path("at-gate").exists();
    worker.until("the gate", is_at_gate).await;
    job.proxy().silence();
    job.release();
    eventually("the write", is_written).await;
    worker.stop(Signal::KILL).await;
    job.proxy().cut();
    job.proxy().restore();
}

/// Numbers that have one result each, and those results.
fn with_one_result(count: usize) -> (Vec<String>, Vec<String>) {
    let pair = |n: usize| (n.to_string(), format!("{{\"of\":{n},\"part\":0}}\n"));
    (0..count).map(|n| 10 + 3 * n).map(pair).unzip()
}

pub async fn a_kill_between_the_commit_and_the_settlement_repeats_no_result(kind: Kind) {
    let job = job(kind, "", "").await;
    let (bodies, results) = with_one_result(12);
    job.fill(&bodies).await;
    kill_before_the_settlement(&job, async || job.project.lines("out").pop()).await;
    job.run().await.exited(0);
    assert_eq!(job.report()["handled"], bodies.len());
    let mut found = comparable(&job, kind);
    if let Kind::Quorum(_) = kind {
        // An AMQP queue gives its copy no name by which it could be known.
        found.dedup();
    }
    assert_eq!(found, results);
}

pub async fn a_batchs_results_are_not_repeated_when_its_units_come_in_other_batches(kind: Kind) {
    let keys = "handler = { kind = 'exec', format = 'lines', command = ['sh', 'copy.sh'] }
        batch = { size = 4, wait = '200ms' }\noutput.file = 'out'";
    let job = Job::new(kind, keys).await;
    let script = "while [ -e gate ]; do touch at-gate; sleep 0.02; done; cat";
    job.project.write("copy.sh", script);
    let (bodies, _) = with_one_result(9);
    job.site.produce(&bodies[..4]).await;
    kill_before_the_settlement(&job, async || job.project.lines("out").pop()).await;
    job.fill(&bodies[4..]).await;
    let larger = job
        .project
        .read("feedmill.toml")
        .replace("size = 4", "size = 6");
    job.project.write("feedmill.toml", larger);
    job.run().await.exited(0);
    let mut found = job.project.lines("out");
    found.sort();
    assert_eq!(found, bodies);
}

pub async fn units_that_claim_one_id_each_have_their_results(kind: Kind) {
    let job = job(kind, "", "").await;
    let twin = Unit::new("10").with_header("feedmill-kept", "1 2026-01-05T10:00:00Z same");
    let feed = job.site.feed();
    let publisher = feed.publisher().await.unwrap();
    assert_eq!(publisher.publish(&vec![twin; 3]).await.unwrap(), []);
    job.seal().await;
    job.run().await.exited(0);
    assert_eq!(job.project.lines("out"), [r#"{"of":10,"part":0}"#; 3]);
    assert!(feed.depth(&Durable::new("work")).await.unwrap().is_empty());
}

pub async fn a_kill_before_a_parked_units_removal_repeats_no_result(kind: Kind) {
    let keys = "handler = { kind = 'exec', command = ['sh', 'second.sh'] }\nbatch.size = 1
        lease = '2s'\nretry.schedule = ['1h']\noutput.file = 'out'";
    let (job, store) = (
        Job::new(kind, keys).await,
        Proxy::to(&Broker::Postgres.url()),
    );
    let rest = job.project.read("feedmill.toml");
    let top = format!("store = {{ kind = 'postgres', url = '{}' }}", store.url());
    job.project.write("feedmill.toml", format!("{top}\n{rest}"));
    let script = "[ -e tried ] || { touch tried; exit 1; }
        while [ -e gate ]; do touch at-gate; sleep 0.02; done; cat";
    job.project.write("second.sh", script);
    job.project.write("gate", "");
    job.fill(&["a".into()]).await;

    let (mut worker, feed) = (job.start(), job.site.feed());
    let is_settled = async || {
        let depth = feed.depth(&Durable::new("work")).await.unwrap();
        (job.project.path("tried").exists() && depth.is_empty()).then_some(())
    };
    eventually("the unit to be parked", is_settled).await;
    let retry = job.project.run(&["parked", "work", "--retry"]).await;
    retry.exited(0);
    let is_at_gate = || job.project.path("at-gate").exists();
    worker.until("the gate", is_at_gate).await;
    store.silence();
    job.release();
    let has_result = || job.project.read("out") == "a\n";
    worker.until("the commit", has_result).await;
    worker.stop(Signal::KILL).await;
    store.cut();
    store.restore();

    job.run().await.exited(0);
    assert_eq!(job.report()["handled"], 1);
    assert_eq!(job.project.read("out"), "a\n");
}

pub async fn two_letters_of_one_unit_are_redriven_into_one_result(kind: Kind) {
    let job = job(kind, "", "").await;
    job.fill(&["7".into()]).await;
    let has_letter = async || job.dead_bodies().await.pop();
    kill_before_the_settlement(&job, has_letter).await;
    job.run().await.exited(3);
    assert_eq!(job.dead_bodies().await, ["7", "7"]);

    job.project.write("mended", "");
    for _ in 0..2 {
        let one = ["redrive", "work", "--limit", "1"];
        job.project.run(&one).await;
        assert_eq!(job.project.lines("out"), [r#"{"of":7,"part":0}"#]);
    }
    assert!(job.dead_bodies().await.is_empty());
}
