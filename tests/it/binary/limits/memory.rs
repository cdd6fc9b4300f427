//! Memory keeps to `hold.bytes` with large units, from the first read on.

use feedmill::Unit;

use crate::support::strict::Strict;
use crate::support::{Kind, Project, Signal, Site};

const HOLD: usize = 16 << 20;
const OVERHEAD: usize = 50_000_000;

#[tokio::test]
async fn on_a_local_feed() {
    let (site, size) = (Site::new(Kind::Local).await, 6 << 20);
    drains_within_hold(&site, &site.url, &"x".repeat(size), size, 30).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn on_sqs() {
    // moto takes most of a second over a large message, so the proxy enlarges small ones.
    static LARGE: [u8; 1_000_000] = [b'x'; 1_000_000];
    let (site, proxy) = (Site::new(Kind::Sqs).await, Strict::start());
    proxy.rewrite("LARGE", &LARGE);
    drains_within_hold(&site, &proxy.url(), "LARGE", LARGE.len(), 80).await;
}

async fn drains_within_hold(site: &Site, url: &str, body: &str, size: usize, count: usize) {
    let publisher = site.feed().publisher().await.unwrap();
    let unit = [Unit::new(body.to_owned())];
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
        site.toml(url),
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
