//! What feedmill 0.1.0 left on disk. `tests/fixtures/v1/README.md` says how each file came about.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use feedmill::feed::FileMarked;
use serde_json::json;

use super::*;
use crate::support::Project;

const CONFIG: &str = "state_dir = 'state'
    [feeds.orders]
    kind = 'local'
    [pipelines.load]
    feed = 'orders'
    handler = { kind = 'file', path = 'out' }";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/v1")
        .join(name)
}

fn orders(project: &Project) -> LocalFeed {
    LocalFeed::new("orders", LocalOptions::new(project.path("state")))
}

#[tokio::test]
async fn a_feed_opens_with_its_marker_its_position_and_a_killed_workers_leases() {
    let project = Project::new(CONFIG);
    for file in fs::read_dir(fixture("orders.feed")).unwrap() {
        let file = file.unwrap();
        let name = format!("state/orders.feed/{}", file.file_name().display());
        project.write(&name, fs::read(file.path()).unwrap());
    }
    let feed = orders(&project);
    let marker = feed.marker().await.unwrap().unwrap();
    assert_eq!(marker.run, "nightly-42");
    assert_eq!(
        format!("{:.0}", marker.started.unwrap()),
        "2026-12-26T08:11:38Z"
    );
    let depth = feed.depth(&durable("load")).await.unwrap();
    assert_eq!(
        (depth.position, depth.visible, depth.in_flight),
        (Some(1), 4, 0)
    );

    let units = peek(&feed, Some(&durable("load"))).await;
    assert_eq!(units[0].id.as_ref().unwrap().to_string(), "orders:1");
    assert_eq!(units[0].key.as_deref(), Some("eu"));
    assert_eq!(
        json!(units[0].headers),
        json!({"tenant": "café", "retries": 2})
    );
    assert_eq!(units[3].body, &b"\0\xff"[..]);
    let mut worker = Worker::of(&feed, durable("load")).await;
    assert_eq!(worker.take(9).await, [1, 3, 4, 5]);

    assert_eq!(marker.sealed, None);
    let mut sealed = marker.clone();
    sealed.sealed = marker.started;
    feed.set_marker(Some(&sealed)).await.unwrap();
    assert_eq!(orders(&project).marker().await, Ok(Some(sealed)));
}

#[tokio::test]
async fn a_marker_file_opens() {
    let inner = Arc::new(feedmill::memory::MemoryStream::new());
    let feed = FileMarked::new(inner, fixture("marker.json"));
    let marker = feed.marker().await.unwrap().unwrap();
    assert_eq!(marker.run, "nightly-42");
    assert_eq!(
        marker.started,
        "2026-12-26T08:11:38.449492345Z".parse().ok()
    );
}

#[tokio::test]
async fn an_input_journal_resumes_its_run_after_the_units_that_were_confirmed() {
    let project = Project::new(CONFIG);
    let journal = fs::read(fixture("input-journal.json")).unwrap();
    project.write("state/inputs/orders.json", journal);
    publish(&orders(&project), 0..2000).await;
    let numbers: String = (0..2000).map(|number| format!("{number}\n")).collect();
    let input = numbers + &"x".repeat(2_000_000) + "\n";
    project.write("input", &input);

    let run = project.run(&["run", "--input", "input"]).await.exited(0);
    assert_eq!(
        run.events("input_resumed")[0]["run"],
        "input-478da30ffb3da83528cc22ad-20261226T081141Z-b7cd96"
    );
    assert!(project.read("out") == input);
}
