//! Memory keeps to `hold.bytes` with large units, from the first read on.

use feedmill::Unit;

use crate::support::{Kind, Project, Signal, Site};

const HOLD: usize = 16 << 20;
const OVERHEAD: usize = 50_000_000;

#[tokio::test]
async fn on_a_local_feed() {
    drains_within_hold(Kind::Local, 6 << 20, 30).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn on_sqs() {
    drains_within_hold(Kind::Sqs, 1_000_000, 80).await;
}

async fn drains_within_hold(kind: Kind, size: usize, count: usize) {
    let site = Site::new(kind).await;
    let publisher = site.feed().publisher().await.unwrap();
    let unit = [Unit::new("x".repeat(size))];
    for _ in 0..count {
        assert_eq!(publisher.publish(&unit).await, Ok(vec![]));
    }
    let project = Project::new(&format!(
        "state_dir = '{}'\n{}
        [pipelines.work]
        feed = '{}'
        dead_letters = 'discard'
        hold = {{ bytes = {HOLD} }}
        handler = {{ kind = 'exec', command = ['sh', '-c', 'wc -c >> sizes'] }}",
        site.state.path().display(),
        site.toml(&site.url),
        site.name
    ));
    let mut worker = project.spawn(&["run"]);
    worker
        .until("every unit", || project.lines("sizes").len() == count)
        .await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", worker.id())).unwrap();
    let bytes = |field: &str| {
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix(field))
            .unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    };
    // The pages of the program itself are left out, since a debug build has many.
    let peak = bytes("VmHWM:") - bytes("RssFile:");
    println!("peak: {} MiB", peak >> 20);
    assert!(peak < HOLD + size + OVERHEAD, "{} MiB", peak >> 20);
    worker.stop(Signal::TERM).await.exited(0);
}
