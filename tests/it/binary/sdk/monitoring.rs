//! Holds the files in `monitoring/` to the metrics that a running feedmill has.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::in_repository;
use crate::binary::daemon::ask;
use crate::support::{Project, eventually, free_port};

/// With a store and an output, so that no metric is absent.
const CONFIG: &str = "
store.kind = 'local'
feeds.orders.kind = 'local'

[pipelines.load-orders]
feed = 'orders'
output = { file = 'out' }
handler = { kind = 'exec', command = ['cat'] }
";

/// By metric and then by label, the values.
type Metrics = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

async fn scrape() -> Metrics {
    let port = free_port();
    let project = Project::new(&format!("admin.listen = '127.0.0.1:{port}'\n{CONFIG}"));
    let mut daemon = project.spawn(&["run"]);
    daemon.event("admin_listening").await;
    let page = eventually("the counts of the feeds and the store", async || {
        let page = ask(port, "GET /metrics").await.1;
        let late = ["backlog_units{", "dead_letters{", "parked_units{"];
        late.iter().all(|it| page.contains(it)).then_some(page)
    })
    .await;
    let mut metrics = Metrics::new();
    for (name, matchers) in page.lines().flat_map(selectors) {
        let labels = metrics.entry(name.into()).or_default();
        for (label, value) in matchers {
            labels.entry(label.into()).or_default().insert(value.into());
        }
    }
    // Such a name is from a comment, not from a sample.
    metrics.retain(|_, labels| !labels.is_empty());
    metrics
}

fn word(text: &str) -> &str {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.next().unwrap()
}

/// Each `feedmill_name{label="value",…}` in the text.
fn selectors(text: &str) -> Vec<(&str, Vec<(&str, &str)>)> {
    let selector = |(at, _): (usize, _)| {
        let name = word(&text[at..]);
        let inside = text[at + name.len()..].strip_prefix('{');
        let inside = inside.map_or("", |rest| rest.split_once('}').unwrap().0);
        let matchers = inside.split_terminator(',');
        let pairs = matchers.map(|it| (word(it.trim()), it.split('"').nth(1).unwrap()));
        (name, pairs.collect())
    };
    text.match_indices("feedmill_").map(selector).collect()
}

/// The labels that the text groups by, joins on, lists or shows.
fn other_labels(text: &str) -> Vec<&str> {
    let after = |lead| text.split(lead).skip(1);
    let lists = ["by (", "on (", "label_values("]
        .into_iter()
        .flat_map(after);
    let listed = lists.flat_map(|rest| rest.split_once(')').unwrap().0.split(','));
    let shown = ["$labels.", "{{"].into_iter().flat_map(after).map(word);
    // Prometheus adds `instance`.
    let is_ours = |it: &&str| !matches!(*it, "" | "instance") && !it.starts_with("feedmill_");
    listed.map(str::trim).chain(shown).filter(is_ours).collect()
}

/// What one query, with the texts that show its labels, names and feedmill does not have.
fn unknown(query: &str, metrics: &Metrics) -> Vec<String> {
    let (mut unknown, mut known) = (Vec::new(), BTreeSet::new());
    for (name, matchers) in selectors(query) {
        let Some(labels) = metrics.get(name) else {
            unknown.push(name.to_owned());
            continue;
        };
        known.extend(labels.keys().map(String::as_str));
        for (label, values) in matchers {
            let exists = |value: &str| {
                let all = labels.get(label);
                all.is_some_and(|all| value.starts_with('$') || all.contains(value))
            };
            let missing = values.split('|').filter(|value| !exists(value));
            unknown.extend(missing.map(|value| format!("{name}{{{label}={value}}}")));
        }
    }
    let others = other_labels(query).into_iter();
    unknown.extend(others.filter(|it| !known.contains(it)).map(String::from));
    unknown
}

#[tokio::test]
async fn every_metric_label_and_value_that_the_files_name_exists() {
    let metrics = scrape().await;
    let wrong =
        r#"sum by (tenant) (feedmill_nope + feedmill_state{state=~"active|asleep"}) {{key}}"#;
    assert_eq!(
        unknown(wrong, &metrics),
        [
            "feedmill_nope",
            "feedmill_state{state=asleep}",
            "tenant",
            "key"
        ]
    );

    for (file, lead, least) in [
        ("alerts.yml", "- alert:", 8),
        ("dashboard.json", "\"refId\"", 20),
        ("keda.yml", "query:", 1),
    ] {
        let text = fs::read_to_string(in_repository("monitoring").join(file)).unwrap();
        if file.ends_with(".json") {
            serde_json::from_str::<serde_json::Value>(&text).unwrap();
        }
        let text = text.replace("\\\"", "\"");
        assert!(text.matches(lead).count() >= least, "{file} has too few");
        for query in text.split(lead) {
            assert_eq!(unknown(query, &metrics), [""; 0], "{file}: {query}");
        }
    }
}
