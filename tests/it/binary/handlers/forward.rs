//! `forward`: content, routes, kept ids, the targets' markers, and chains of jobs.

use feedmill::feed::Marker;
use feedmill::{Feed, Unit};
use serde_json::Value;

use super::job::{Job, json_lines};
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

const ROUTES: &str = r#"kind = 'forward', seal = true, routes = [
    { when = '.n + 1 > 100', to = 'large' },
    { when = '.n > 10 or $key == "vip"', to = 'next' },
    { when = '.n < 0', to = 'large' },
]"#;

async fn routed(rest: &str) -> Job {
    let feeds = "[feeds.large]\nkind = 'local'\n[feeds.rest]\nkind = 'local'";
    let job = Job::new(&format!("{ROUTES}{rest}"), &format!("{TARGET}\n{feeds}"));
    let unit = |n: i32| Unit::new(format!(r#"{{"n":{n}}}"#));
    let units = [
        unit(500),
        unit(50),
        unit(1),
        unit(2).with_key("vip"),
        unit(-1),
    ];
    job.publish_units(&units).await;
    job
}

async fn numbers(job: &Job, feed: &str) -> Vec<i64> {
    let json = |unit: &Unit| serde_json::from_slice::<Value>(&unit.body).unwrap();
    let units = job.units_of(feed).await;
    (units.iter().map(|it| json(it)["n"].as_i64().unwrap())).collect()
}

#[tokio::test]
async fn the_first_route_that_matches_wins_and_every_target_is_sealed() {
    let job = routed(", to = 'rest'").await;
    job.ends(0).await;
    for (feed, expected) in [
        ("large", &[500, -1][..]),
        ("next", &[50, 2]),
        ("rest", &[1]),
    ] {
        assert_eq!(numbers(&job, feed).await, expected);
        let marker = job.feed(feed).marker().await.unwrap().unwrap();
        assert!(marker.started.is_some() && marker.sealed >= marker.started);
    }
}

#[tokio::test]
async fn a_unit_with_no_route_or_a_failing_condition_is_rejected_alone_and_is_not_logged() {
    let job = routed("").await;
    let odd = r#"{"n":"secret"}"#;
    job.publish([odd]).await;
    let log = job.ends(3).await.stderr;
    let dead = [(r#"{"n":1}"#, "no route matches"), (odd, "secret")];
    job.assert_dead(&dead).await;
    assert!(!log.contains("secret"), "{log}");
    assert_eq!(numbers(&job, "large").await, [500, -1]);
    assert_eq!(numbers(&job, "next").await, [50, 2]);
    assert_eq!(marker(&job).await, None);
}

const KEEPING: &str = "kind = 'forward', to = 'next', keep_id = true";
const SHOW: &str = "handler = { kind = 'file', path = '-', format = 'jsonl', body = 'json' }";

/// A job with one unit, and that unit as its first handler sees it.
async fn with_one_unit(rest: &str, body: &'static str) -> (Job, Value) {
    let job = Job::new(KEEPING, &format!("{TARGET}\n{rest}"));
    let unit = Unit::new(body).with_header("own", "x");
    job.publish_units(&[unit]).await;
    let peeked = job.run(&["peek", "units"]).await.exited(0);
    (job, json_lines(&peeked.stdout).remove(0))
}

#[tokio::test]
async fn a_kept_id_lasts_as_long_as_each_hop_keeps_it() {
    for keeps in [true, false] {
        let rest = format!(
            "[feeds.last]\nkind = 'local'\n[pipelines.show]\nfeed = 'last'\n{SHOW}
            [pipelines.hop]\nfeed = 'next'
            handler = {{ kind = 'forward', to = 'last', keep_id = {keeps} }}"
        );
        let (job, first) = with_one_unit(&rest, "1").await;
        let seen = json_lines(&job.ends(0).await.stdout).remove(0);
        assert_eq!(seen["headers"], first["headers"]);
        assert_eq!(seen["id"] == first["id"], keeps, "{seen}");
        assert_eq!(seen["timestamp"] == first["timestamp"], keeps, "{seen}");
    }
}

#[tokio::test]
async fn a_kept_id_survives_a_dead_letter_and_its_redrive() {
    let rest = format!("[pipelines.show]\nfeed = 'next'\n{SHOW}");
    let (job, first) = with_one_unit(&rest, "not JSON").await;
    job.ends(3).await;
    let letter = job.units_of("next-dead").await.remove(0);
    assert_eq!(letter.headers.text("feedmill-id"), first["id"].as_str());
    assert_eq!(letter.headers.get("feedmill-kept"), None);

    let mended = job.read("feedmill.toml").replace(", body = 'json'", "");
    job.write("feedmill.toml", mended);
    let redriven = job.run(&["redrive", "show"]).await.exited(0);
    let seen = json_lines(&redriven.stdout).remove(0);
    for field in ["id", "timestamp", "headers"] {
        assert_eq!(seen[field], first[field]);
    }
}

#[cfg(feature = "amqp")]
#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_kept_id_is_the_message_id_on_amqp() {
    use crate::support::{Broker, Kind, Site};

    for kind in [Kind::Classic, Kind::Stream] {
        let site = Site::new(kind(Broker::RabbitMq3)).await;
        let handler = format!("kind = 'forward', to = '{}', keep_id = true", site.name);
        let job = Job::new(&handler, &site.toml(&site.url));
        job.publish(["a"]).await;
        let first = job.units_of("units").await.remove(0);
        job.ends(0).await;
        // A feed by itself knows nothing of kept ids, and shows the `message_id`.
        let mut id = None;
        let mut note = |unit: Unit| std::mem::replace(&mut id, unit.id).is_some();
        site.feed().peek(None, &mut note).await.unwrap();
        assert_eq!(id, first.id);
    }
}

#[cfg(feature = "sqs")]
#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_that_uses_all_ten_attributes_keeps_its_id_on_sqs() {
    use crate::support::{Kind, Site};

    let site = Site::new(Kind::Sqs).await.strict();
    let (name, feed) = (&site.name, site.toml(&site.url));
    let job = Job::new(
        &format!("kind = 'forward', to = '{name}', keep_id = true"),
        &format!(
            "{feed}[pipelines.show]\nfeed = '{name}'\ndead_letters = 'discard'\n{SHOW}
            end = {{ window = '1s', interval = '1s' }}"
        ),
    );
    let mut unit = Unit::new("1");
    unit.headers = (0..10).map(|n| (format!("h{n}"), "x")).collect();
    job.publish_units(&[unit]).await;
    let first = json_lines(&job.run(&["peek", "units"]).await.stdout).remove(0);
    let seen = json_lines(&job.ends(0).await.stdout).remove(0);
    for field in ["id", "timestamp", "headers"] {
        assert_eq!(seen[field], first[field]);
    }
}

#[cfg(feature = "amqp")]
#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_target_that_is_down_repeats_nothing_in_the_others() {
    use crate::support::{Broker, Kind, Proxy, Site};

    let site = Site::new(Kind::Classic(Broker::RabbitMq3)).await;
    let (name, proxy) = (&site.name, Proxy::to(&site.url));
    let job = Job::new(
        &format!("kind = 'forward', to = 'next', routes = [{{ when = '. < 0', to = '{name}' }}]"),
        &format!("{TARGET}\n{}", site.toml(&proxy.url())),
    );
    let mut run = job.spawn(&["run", "--until", "sealed"]);
    run.event("subscribed").await;
    proxy.refuse();
    job.publish(["1", "-1", "2", "-2"]).await;
    let are_there = async || (job.units_of("next").await.len() >= 2).then_some(());
    eventually("the other target's units", are_there).await;
    proxy.restore();
    job.run(&["seal", "units"]).await.exited(0);
    run.wait().await.exited(0);
    assert_eq!(job.units_of("next").await.len(), 2);
    let durable = feedmill::feed::Durable::new("any");
    assert_eq!(site.feed().depth(&durable).await.unwrap().total(), 2);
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
