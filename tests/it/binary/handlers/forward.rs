//! `forward`: content, the target's marker, and chains of jobs.

use feedmill::feed::Marker;
use feedmill::{Feed, Unit};

use super::job::Job;
use crate::support::{Signal, bodies, eventually};

const TARGET: &str = "[feeds.next]\nkind = 'local'\nkeep = 'forever'";
const SEALING: &str = "kind = 'forward', to = 'next', seal = true";

async fn marker(job: &Job) -> Option<String> {
    let marker = job.feed("next").marker().await.unwrap();
    marker.map(|marker| marker.run)
}

async fn with_old_marker(handler: &str) -> Job {
    let (job, old) = (Job::new(handler, TARGET), Marker::new("old"));
    job.feed("next").set_marker(Some(&old)).await.unwrap();
    job
}

#[tokio::test]
async fn body_headers_key_and_order_are_kept_and_the_marker_is_left_alone() {
    let job = with_old_marker("kind = 'forward', to = 'next'").await;
    let odd = Unit::new(&b"\xff\0\n"[..]).with_key("eu");
    let mut units = vec![odd.with_header("n", 7).with_header("text", "a\r\nb")];
    units.extend(bodies(250).into_iter().map(Unit::new));
    job.publish_units(&units).await;
    job.ends(0).await;
    let content = |it: &Unit| (it.body.clone(), it.key.clone(), it.headers.clone());
    let forwarded = job.units_of("next").await;
    assert!(forwarded.iter().map(content).eq(units.iter().map(content)));
    assert_eq!(marker(&job).await.as_deref(), Some("old"));
}

#[tokio::test]
async fn a_job_unseals_the_target_as_it_starts_and_seals_it_with_its_run_on_completing() {
    let job = with_old_marker(SEALING).await;
    job.publish(["a"]).await;
    let run = job.spawn(&["run", "--until", "sealed", "--run", "new"]);
    eventually("the unit", async || job.units_of("next").await.pop()).await;
    assert_eq!(marker(&job).await, None);
    job.run(&["seal", "units", "--run", "new"]).await.exited(0);
    run.wait().await.exited(0);
    assert_eq!(marker(&job).await.as_deref(), Some("new"));
}

#[tokio::test]
async fn a_job_that_stalls_or_is_stopped_leaves_the_target_unsealed() {
    let job = with_old_marker(SEALING).await;
    let mut run = job.spawn(&["run", "--until", "sealed"]);
    run.event("subscribed").await;
    run.stop(Signal::TERM).await.exited(4);
    assert_eq!(marker(&job).await, None);

    let letter = job.run_with_input(&["publish", "units-dead"], "dead").await;
    letter.exited(0);
    job.ends(3).await;
    assert_eq!(marker(&job).await, None);
}

#[tokio::test]
async fn a_daemon_leaves_the_targets_marker_alone() {
    let job = with_old_marker(SEALING).await;
    let mut run = job.spawn(&["run"]);
    run.event("subscribed").await;
    run.stop(Signal::TERM).await.exited(0);
    assert_eq!(marker(&job).await.as_deref(), Some("old"));
}

#[tokio::test]
async fn a_chain_of_three_jobs_ends_with_every_unit_at_its_end_each_time() {
    let rest = "[feeds.next]\nkind = 'local'\n[feeds.last]\nkind = 'local'\n\
        [pipelines.print]\nfeed = 'last'\nhandler = { kind = 'file', path = '-' }\n\
        [pipelines.middle]\nfeed = 'next'\nhandler = { kind = 'forward', to = 'last', seal = true }";
    let job = Job::new(SEALING, rest);
    let input = bodies(500).join("\n") + "\n";
    job.write("input", &input);
    for _ in 0..2 {
        let run = job.run(&["run", "--input", "input"]).await.exited(0);
        assert_eq!(run.stdout, input);
    }
}

#[cfg(feature = "amqp")]
#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_for_a_queue_that_was_deleted_stays_in_its_source() {
    use crate::support::{Broker, Kind, Site};

    let site = Site::new(Kind::Classic(Broker::RabbitMq3)).await;
    let handler = format!("kind = 'forward', to = '{}'", site.name);
    let job = Job::new(&handler, &site.toml(&site.url));
    job.publish(["before"]).await;
    let mut run = job.spawn(&["run"]);
    eventually("the first", async || (job.left().await == 0).then_some(())).await;
    let name = site.name.clone();
    drop(site);

    job.publish(["after"]).await;
    super::job::pauses(&mut run, &name).await;
    run.stop(Signal::TERM).await.exited(0);
    assert_eq!(job.left().await, 1);
    job.assert_dead(&[]).await;
}

#[cfg(feature = "sqs")]
#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_that_the_target_can_never_take_is_rejected_alone() {
    use crate::support::{Kind, Site};

    let site = Site::new(Kind::Sqs).await;
    let handler = format!("kind = 'forward', to = '{}'", site.name);
    let job = Job::new(&handler, &site.toml(&site.url));
    let large = "x".repeat(2 << 20);
    job.publish(["a", &large, "b"]).await;
    job.ends(3).await;
    job.assert_dead(&[(&large, &site.name)]).await;
    let durable = feedmill::feed::Durable::new("any");
    assert_eq!(site.feed().depth(&durable).await.unwrap().total(), 2);
}
