//! Units that take the worker, or its connection, down with them. None of this needs a store.

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};

use crate::every_feed::e2e::job::{Job, has_leases, scaled};
use crate::support::{Kind, Signal, Site, bodies};

const STARTS: usize = 15;

/// Fills the feed with good units and one that is not, and gives the good ones.
async fn fill(job: &Job, good: usize, poison: &str) -> Vec<String> {
    job.project.write("handler.sh", include_str!("poison.sh"));
    let mut all = bodies(good);
    all.insert(good / 3, poison.to_owned());
    job.fill(&all).await;
    bodies(good)
}

async fn assert_isolated(job: &Job, good: &[String], poison: &str) {
    assert_eq!(job.dead_bodies().await, [poison]);
    let mut handled = job.handled();
    handled.dedup();
    assert_eq!(handled, good);
}

pub async fn a_unit_that_kills_the_worker_alone_is_dead_lettered(kind: Kind) {
    // Each start waits for the dead worker's lease.
    let lease = match has_leases(kind) {
        true => scaled(kind, "lease = '500ms'", "lease = '1s'"),
        false => "",
    };
    let job = Job::new(kind, &format!("batch.size = 100\n{lease}")).await;
    let good = fill(&job, scaled(kind, 99, 19), "killer").await;
    for start in 1.. {
        let ended = job.run().await;
        if ended.code.is_some() {
            ended.exited(3);
            break;
        }
        assert!(
            start < STARTS,
            "it still kills the worker:\n{}",
            ended.stderr
        );
    }
    assert_isolated(&job, &good, "killer").await;
}

pub async fn clean_stops_dead_letter_nothing(kind: Kind) {
    let job = Job::new(kind, "").await;
    let config = job.project.read("feedmill.toml");
    job.project
        .write("feedmill.toml", format!("shutdown.grace = '0s'\n{config}"));
    job.fill(&bodies(1)).await;
    // One real death puts the unit under suspicion.
    job.project.write("handler.sh", "kill -9 $PPID");
    assert_eq!(job.run().await.code, None);
    job.project
        .write("handler.sh", "echo >>started; exec sleep 60");
    for start in 0..STARTS {
        let mut worker = job.start();
        worker
            .until("the unit", || job.started().len() > start)
            .await;
        worker.stop(Signal::TERM).await.exited(4);
    }
    job.project.write("handler.sh", include_str!("poison.sh"));
    job.run().await.exited(0);
    assert_eq!(job.handled(), bodies(1));
}

pub async fn a_unit_that_hangs_past_the_consumer_timeout_alone_is_dead_lettered(kind: Kind) {
    // Halving the batch down to the unit takes more of the handler's timeouts than the broker allows.
    const KEYS: &str = "
        handler = { kind = 'exec', format = 'lines', command = ['sh', 'handler.sh'], timeout = '700ms' }
        batch.size = 64
        retry = { attempts = 2, backoff = '10ms' }";
    let site = Site::missing(kind);
    declare_with_consumer_timeout(&site, 2000).await;
    let job = Job::on(site, Site::new(Kind::Local).await, KEYS);
    let good = fill(&job, 99, "hanger").await;
    let log = job.run().await.exited(3).stderr;
    assert!(log.contains("consumer_timeout"), "{log}");
    assert_isolated(&job, &good, "hanger").await;
}

async fn declare_with_consumer_timeout(site: &Site, milliseconds: i32) {
    let connection = lapin::Connection::connect(&site.url, Default::default())
        .await
        .unwrap();
    let channel = connection.create_channel().await.unwrap();
    let options = QueueDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let mut arguments = FieldTable::default();
    arguments.insert(
        "x-queue-type".into(),
        AMQPValue::LongString("quorum".into()),
    );
    arguments.insert("x-consumer-timeout".into(), milliseconds.into());
    let declared = channel.queue_declare(site.name.as_str().into(), options, arguments);
    declared.await.unwrap();
    connection.close(200, "".into()).await.unwrap();
}
