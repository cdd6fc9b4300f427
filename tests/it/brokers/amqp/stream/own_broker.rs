//! Alarms, policies and limits, which need a broker of their own. Starting one is slow, so they share it.

use feedmill::Feed;
use feedmill::feed::{Start, Subscribe};

use crate::brokers::amqp::fixture::*;
use crate::support::{Broker, PrivateBroker, Process, Project, Signal, eventually};

on_both_versions!(an_alarm_a_policy_and_a_consumer_limit_stop_no_reader);

async fn an_alarm_a_policy_and_a_consumer_limit_stop_no_reader(broker: Broker) {
    // Every step runs under this limit, which RabbitMQ 3.10 does not have.
    let limit = match broker {
        Broker::RabbitMq4 => "consumer_max_per_channel = 4",
        _ => "",
    };
    let server = PrivateBroker::start(broker, limit).await;
    an_expiry_policy_does_not_free_the_lock(&server).await;
    an_alarm_is_named_and_repeats_nothing(&server).await;
}

async fn stream(server: &PrivateBroker, units: u64) -> Scratch {
    let scratch = Scratch::at(server.url()).await;
    scratch.declare("stream", table([])).await;
    super::fill_in_bulk(&scratch, units).await;
    scratch
}

async fn an_expiry_policy_does_not_free_the_lock(server: &PrivateBroker) {
    server
        .ctl(&["set_policy", "tidy", ".*", r#"{"expires":1000}"#])
        .await;
    let scratch = stream(server, 1).await;
    let mut request = Subscribe::new(durable());
    request.durable.start = Start::Next;
    let mut active = subscribe_with(&scratch.stream(), &request).await;

    // Once two queues in a row have expired, the lock would have. Looking at one would renew it.
    for _ in 0..2 {
        let unused = Scratch::at(server.url()).await;
        unused.declare("classic", table([])).await;
        eventually("an unused queue to expire", async || {
            let mandatory = lapin::options::BasicPublishOptions {
                mandatory: true,
                immediate: false,
            };
            let name = unused.name.as_str().into();
            let sent =
                unused
                    .channel
                    .basic_publish("".into(), name, mandatory, b"", Default::default());
            sent.await.unwrap().await.unwrap().take_message()
        })
        .await;
    }
    assert!(
        scratch
            .stream()
            .subscribe(&request)
            .await
            .unwrap()
            .is_none()
    );
    scratch.fill(1..2).await;
    assert_eq!(numbers(&take(&mut active, 1).await), [1]);
}

const UNITS: u64 = 3000;
const JOB: [&str; 3] = ["run", "--until", "empty"];

/// Starts a worker whose handler waits for the file `go`.
async fn gated(server: &PrivateBroker, arguments: &[&str]) -> (Scratch, Project, Process) {
    let scratch = stream(server, UNITS).await;
    let script = "touch started; until [ -e go ]; do sleep 0.05; done; cat >>handled";
    let keys = format!(
        "hold = {{ units = 200 }}
        handler = {{ kind = 'exec', format = 'lines', command = ['sh', '-c', '{script}'] }}"
    );
    let project = super::project(&scratch, &keys);
    let mut worker = project.spawn(arguments);
    worker
        .until("the handler", || project.path("started").exists())
        .await;
    (scratch, project, worker)
}

async fn names_the_alarm(worker: &mut Process, event: &str) {
    let names_it =
        |line: &serde_json::Value| line["event"] == event && line.to_string().contains("alarm");
    worker
        .log_line(&format!("`{event}` with the alarm"), names_it)
        .await;
}

async fn an_alarm_is_named_and_repeats_nothing(server: &PrivateBroker) {
    let (_stream, job, mut job_worker) = gated(server, &JOB).await;
    let (_stream, daemon, mut daemon_worker) = gated(server, &["run"]).await;
    let all_handled = |project: &Project| project.lines("handled").len() as u64 >= UNITS;
    server
        .ctl(&["set_vm_memory_high_watermark", "absolute", "1"])
        .await;

    // Neither can store a checkpoint, and both read to the end.
    for (project, worker) in [(&job, &mut job_worker), (&daemon, &mut daemon_worker)] {
        project.write("go", "");
        worker.event("broker_alarm").await;
        worker.until("every unit", || all_handled(project)).await;
    }
    names_the_alarm(&mut job_worker, "job_waiting").await;

    // A stop frees the lock, so the next worker waits for the alarm and not for another worker.
    let stopped = daemon_worker.stop(Signal::TERM).await.exited(0);
    assert!(
        stopped.events("stop_incomplete")[0]
            .to_string()
            .contains("alarm"),
        "{}",
        stopped.stderr
    );
    let seek = daemon.run(&["seek", "worker", "first"]).await.exited(1);
    assert!(seek.stderr.contains("alarm"), "{}", seek.stderr);
    let mut next_worker = daemon.spawn(&JOB);
    names_the_alarm(&mut next_worker, "feed_unreachable").await;

    server.ctl(&["set_vm_memory_high_watermark", "0.6"]).await;
    for worker in [job_worker, next_worker] {
        let run = worker.wait().await.exited(0);
        assert!(!run.stderr.contains("another worker"), "{}", run.stderr);
    }
    job.run(&JOB).await.exited(0);
    assert_eq!(job.lines("handled").len() as u64, UNITS);
}
