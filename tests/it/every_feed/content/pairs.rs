//! From one kind of feed to each kind by forwarding, through a handler, and back as dead letters.

use base64::prelude::{BASE64_STANDARD, Engine};
use feedmill::Unit;
use serde_json::{Value, json};

use super::{publish, read, units};
use crate::support::{Broker::RabbitMq3, Kind, Project, Signal, Site, until};

const KINDS: [Kind; 5] = [
    Kind::Local,
    Kind::Stream(RabbitMq3),
    Kind::Quorum(RabbitMq3),
    Kind::JetStream,
    Kind::Sqs,
];
const GENERATED: usize = 20;
const LETTER_HEADERS: [&str; 6] = [
    "feedmill-reason",
    "feedmill-attempts",
    "feedmill-pipeline",
    "feedmill-feed",
    "feedmill-failed-at",
    "feedmill-published-at",
];

pub async fn any_unit_survives_forwarding_a_handler_and_dead_lettering(kind: Kind) {
    for (seed, other) in (0..).zip(KINDS) {
        let mut sent = units::hostile();
        sent.extend(units::generated(seed, GENERATED));
        there_and_back(kind, other, &sent).await;
    }
}

async fn there_and_back(kind: Kind, other: Kind, sent: &[Unit]) {
    let (mut source, middle, mut dead) =
        tokio::join!(Site::new(kind), Site::new(other), Site::new(kind));
    let project = Project::new(&format!(
        "state_dir = '{state}'\n{}{}{}
        [pipelines.forward]
        feed = '{source}'
        dead_letters = 'discard'
        handler = {{ kind = 'forward', to = '{middle}' }}
        [pipelines.work]
        feed = '{middle}'
        dead_letters = '{dead}'
        handler = {{ kind = 'coprocess', command = ['python3', 'rejecter.py', 'seen'] }}",
        source.toml(&source.url),
        middle.toml(&middle.url),
        dead.toml(&dead.url),
        state = source.state.path().display(),
        source = source.name,
        middle = middle.name,
        dead = dead.name,
    ));
    project.write("rejecter.py", include_str!("rejecter.py"));
    publish(&source, sent).await;

    let mut worker = project.spawn(&["run"]);
    until("every dead letter", || {
        let gone = worker.events("dead_lettered").len() + worker.events("discarded").len();
        gone >= sent.len() || !worker.is_running()
    })
    .await;
    let run = worker.stop(Signal::TERM).await.exited(0);
    for event in ["discarded", "feed_unreachable", "breaker_opened"] {
        assert!(run.events(event).is_empty(), "{other:?}: {}", run.stderr);
    }

    let batches = project.lines("seen");
    let objects = batches.iter().flat_map(|line| {
        let mut batch: Value = serde_json::from_str(line).unwrap();
        serde_json::from_value::<Vec<Value>>(batch["units"].take()).unwrap()
    });
    let seen = objects.map(|object| as_seen(&object));
    assert_same(seen, sent.iter().map(as_shown), "a handler on", other);

    // Local dead letters lie in the worker's `state_dir`.
    std::mem::swap(&mut dead.state, &mut source.state);
    let letters = read(&dead).await.into_iter().map(|mut letter| {
        for name in LETTER_HEADERS {
            assert!(letter.headers.remove(name).is_some(), "no {name}");
        }
        letter.headers.remove("feedmill-id");
        exactly(&letter)
    });
    assert_same(letters, sent.iter().map(exactly), "letters from", other);
}

/// The content in a unit object, with its body decoded.
fn as_seen(object: &Value) -> String {
    let body = match object["body_base64"].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap(),
        None => object["body"].as_str().unwrap().into(),
    };
    json!([body, object["headers"], object["key"]]).to_string()
}

fn as_shown(unit: &Unit) -> String {
    let headers = (!unit.headers.is_empty()).then_some(&unit.headers);
    // Through text, so that floats are rounded as in a line that was read.
    let headers: Value = serde_json::from_str(&serde_json::to_string(&headers).unwrap()).unwrap();
    json!([&unit.body[..], headers, unit.key.as_deref()]).to_string()
}

/// The content with its types. Headers keep their order only within a name.
fn exactly(unit: &Unit) -> String {
    let mut headers: Vec<_> = unit.headers.iter().collect();
    headers.sort_by_key(|(name, _)| *name);
    format!("{:?}", (&unit.body, headers, &unit.key))
}

fn assert_same(
    got: impl Iterator<Item = String>,
    sent: impl Iterator<Item = String>,
    place: &str,
    kind: Kind,
) {
    let mut missing: Vec<_> = sent.collect();
    let mut is_strange = |got: &String| {
        let found = missing.iter().position(|sent| sent == got);
        found.map(|index| missing.remove(index)).is_none()
    };
    let strange: Vec<_> = got.filter(|got| is_strange(got)).collect();
    assert!(
        missing.is_empty() && strange.is_empty(),
        "{place} {kind:?}: sent {missing:#?}, but got {strange:#?}"
    );
}
