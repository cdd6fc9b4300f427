//! Results that go to a broker.

use serde_json::{Value, json};

use crate::support::{Kind, Project, Proxy, Site};

/// The pipeline `make` runs `script` on the local feed `source`, and `load` writes its results as unit objects.
fn stages(site: &Site, url: &str, script: &str) -> Project {
    let name = &site.name;
    let end = match site.feed().terms().lag {
        Some(_) => "end = { window = '1s', interval = '1s' }",
        None => "",
    };
    let project = Project::new(&format!(
        "state_dir = 'state'\nfeeds.source.kind = 'local'\n{}
        [pipelines.make]\nfeed = 'source'\norder_by = 'key'\nconcurrency = 2\noutput = '{name}'
        handler = {{ kind = 'exec', command = ['sh', 'make.sh'] }}
        [pipelines.load]\nfeed = '{name}'\ndead_letters = 'discard'\n{end}
        handler = {{ kind = 'file', path = 'loaded', format = 'jsonl' }}",
        site.toml(url)
    ));
    project.write("make.sh", format!("unit=$(cat)\n{script}"));
    project
}

fn loaded(project: &Project) -> Vec<Value> {
    let parse = |line: &String| serde_json::from_str(line).unwrap();
    project.lines("loaded").iter().map(parse).collect()
}

pub async fn results_wait_for_a_feed_that_is_down_and_keep_their_keys_order_and_ids(kind: Kind) {
    let site = Site::new(kind).await.strict();
    let proxy = Proxy::to(&site.url);
    let script = r#"echo "$unit" >> ran; echo "$unit.0"; echo "$unit.1""#;
    let project = stages(&site, &proxy.url(), script);
    let mut maker = project.spawn(&["run", "--pipeline", "make", "--until", "sealed"]);
    maker.event("subscribed").await;
    proxy.refuse();
    let key = |n: usize| ["even", "odd"][n % 2];
    let unit = |n: usize| format!("{}\n", json!({ "body": n, "key": key(n) }));
    let units: String = (0..6).map(unit).collect();
    let publish = ["publish", "source", "--format", "jsonl", "--seal"];
    project.run_with_input(&publish, units).await.exited(0);
    let names_it = |line: &Value| line["level"] == "warn" && line.to_string().contains(&site.name);
    maker.log_line("a failed write", names_it).await;
    proxy.restore();
    maker.wait().await.exited(0);
    assert_eq!(project.lines("ran").len(), 6);

    let load = ["run", "--pipeline", "load", "--until", "empty"];
    project.run(&load).await.exited(0);
    let mut results = loaded(&project);
    // A standard queue has no order to keep.
    let place = |it: &Value| (kind == Kind::Sqs).then(|| it["body"].to_string());
    results.sort_by_key(|it| (it["key"].to_string(), place(it)));
    assert_eq!(results.len(), 12);
    let expected = [0, 2, 4, 1, 3, 5]
        .into_iter()
        .flat_map(|n| [(n, 0), (n, 1)]);
    for (result, (n, part)) in results.iter().zip(expected) {
        assert_eq!(result["body"], format!("{n}.{part}"));
        assert_eq!(result["key"], key(n));
        let id = result["id"].as_str().unwrap();
        assert!(id.ends_with(&format!(":{n}#make.{part}")), "{id}");
    }
}

pub async fn a_result_that_the_feed_can_never_take_dead_letters_its_unit_alone(kind: Kind) {
    let site = Site::new(kind).await.strict();
    let project = stages(&site, &site.url, r#"printf "%${unit}s" x"#);
    project.write("input", "1\n2000000\n2\n");
    project.run(&["run", "--input", "input"]).await.exited(3);
    assert_eq!(loaded(&project).len(), 2);
    let letters = project.run(&["peek", "source-dead"]).await.exited(0);
    let letter: Value = serde_json::from_str(&letters.stdout).unwrap();
    assert_eq!(letter["body"], "2000000");
}
