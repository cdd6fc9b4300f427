//! `keep_id`, and `dedupe` in the next stage.

use std::time::Duration;

use feedmill::Feed;
use feedmill::feed::{Durable, LocalFeed, LocalOptions};
use serde_json::Value;

use crate::support::{Kind, Project, Proxy, Signal, Site, eventually};

const ROUND: u64 = 10;

/// The body, id and timestamp of each unit object, sorted.
fn identities(objects: &str) -> Vec<[String; 3]> {
    let identity = |line| {
        let unit: Value = serde_json::from_str(line).unwrap();
        assert_eq!(unit["headers"], Value::Null);
        ["body", "id", "timestamp"].map(|field| unit[field].to_string())
    };
    let mut all: Vec<_> = objects.lines().map(identity).collect();
    all.sort();
    all
}

pub async fn repeats_after_kills_keep_their_first_id_and_dedupe_removes_them(kind: Kind) {
    let site = Site::new(kind).await.strict();
    let (name, proxy, target) = (&site.name, Proxy::to(&site.url), site.feed());
    let end = match target.terms().lag {
        Some(_) => "end = { window = '1s', interval = '1s' }",
        None => "",
    };
    let project = Project::new(&format!(
        "state_dir = 'state'\nstore.kind = 'local'
        feeds.source = {{ kind = 'local', keep = 'forever' }}\n{}
        [pipelines.relay]\nfeed = 'source'\nbatch.wait = '10ms'
        handler = {{ kind = 'forward', to = '{name}', keep_id = true }}
        [pipelines.load]\nfeed = '{name}'\ndead_letters = 'discard'\ndedupe = {{ by = 'id', window = '1h' }}\n{end}
        handler = {{ kind = 'file', path = 'loaded', format = 'jsonl' }}",
        site.toml(&proxy.url())
    ));
    let source = LocalFeed::new("source", LocalOptions::new(project.path("state")));
    let waiting =
        async |feed: &dyn Feed, durable| feed.depth(&Durable::new(durable)).await.unwrap().total();

    // The broker has a batch a while before the worker hears of it, so most kills repeat it.
    proxy.delay(Duration::from_millis(100));
    let (mut sent, mut stored) = (0, 0);
    while sent < 3 * ROUND || stored + waiting(&source, "relay").await <= sent {
        let lines: String = (sent..sent + ROUND).map(|n| format!("{n}\n")).collect();
        let published = project.run_with_input(&["publish", "source"], lines).await;
        published.exited(0);
        sent += ROUND;
        let worker = project.spawn(&["run", "--pipeline", "relay"]);
        let more = async || Some(waiting(&*target, "load").await).filter(|now| *now > stored);
        stored = eventually("a batch", more).await;
        worker.stop(Signal::KILL).await;
    }
    proxy.cut();
    proxy.delay(Duration::ZERO);

    let first = project.run(&["peek", "source", "--all"]).await.exited(0);
    let run = ["run", "--until", "empty", "--report", "report.json"];
    project.run(&run).await.exited(0);
    let loaded = identities(&project.read("loaded"));
    assert_eq!(loaded.len() as u64, sent);
    assert_eq!(loaded, identities(&first.stdout));
    let report: Value = serde_json::from_str(&project.read("report.json")).unwrap();
    let mut pipelines = report["pipelines"].as_array().unwrap().iter();
    assert!(
        pipelines.any(|it| it["duplicate"].as_u64() > Some(0)),
        "{report}"
    );
}
