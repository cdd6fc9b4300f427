//! The keys of broker feeds, and the example configs. Nothing here connects.

use std::fs;

use super::assert_refused;
use crate::support::{Process, Project};

const AMQP: &str = "kind = 'amqp-queue', queue = 'q'";
const NATS: &str = "kind = 'jetstream', url = 'nats://127.0.0.1'";

fn with_feed(feed: &str, pipeline: &str) -> String {
    format!(
        "feeds.in = {{ {feed} }}\n[pipelines.p]\nfeed = 'in'\nhandler = {{ kind = 'file', path = '-' }}\n{pipeline}"
    )
}

#[test]
fn a_feed_that_makes_no_sense_is_refused_on_its_line() {
    for (feed, text) in [
        (
            "kind = 'sqs', queue = 'q', keep = 'forever'",
            "only `local` and `jetstream`",
        ),
        ("kind = 'sqs', queue = 'a.b'", "a queue's URL, or a name"),
        (
            "kind = 'sqs', queue = 'q', marker = {}",
            "`file` is missing",
        ),
        (AMQP, "`url` is missing"),
        (&format!("{AMQP}, url = []"), "must not be empty"),
        (
            &format!("{AMQP}, url = ['amqp://h', 'nats://h']"),
            "url[1]: the URL must begin with",
        ),
        (
            &format!("{AMQP}, url = 'amqp://h', password = '${{file:absent}}'"),
            "cannot read",
        ),
        (&format!("{NATS}, stream = 'a.b'"), "a stream's name"),
        (
            &format!("{NATS}, stream = 's', subject = 'a.*'"),
            "wildcard",
        ),
    ] {
        assert_refused(&with_feed(feed, "dead_letters = 'discard'"), 1, text);
    }
}

#[test]
fn a_pipeline_must_suit_its_feed() {
    let sqs = "kind = 'sqs', queue = 'q'";
    assert_refused(&with_feed(sqs, ""), 2, "`dead_letters` is missing");
    for (key, text) in [
        ("start = 'next'", "a queue has no position"),
        ("lease = '13h'", "at most 12h"),
    ] {
        assert_refused(
            &with_feed(sqs, &format!("{key}\ndead_letters = 'discard'")),
            5,
            text,
        );
    }
    let alias = format!(
        "dead_letters = 'same'\n[feeds.same]\n{}",
        sqs.replace(", ", "\n")
    );
    assert_refused(
        &with_feed(sqs, &alias),
        5,
        "the feed that this pipeline reads",
    );
}

#[test]
fn another_subject_of_the_same_stream_can_take_output_but_not_dead_letters() {
    let feed = format!("{NATS}, stream = 's'");
    let config = |keys: &str| {
        format!(
            "feeds.out = {{ {feed}, subject = 'b' }}\n{}",
            with_feed(&feed, keys)
        )
    };
    assert_refused(
        &config("dead_letters = 'out'\nsubjects = 'a'"),
        6,
        "the feed that this pipeline reads",
    );
    let forward =
        config("dead_letters = 'discard'\n").replace("'file', path = '-'", "'forward', to = 'out'");
    assert_refused(&forward, 5, "the feed that this pipeline reads");
    let filtered = Project::new(&format!("{forward}subjects = 'a'"));
    feedmill::Config::load(filtered.path("feedmill.toml")).unwrap();
}

#[tokio::test]
async fn a_window_under_a_minute_on_sqs_is_a_warning() {
    let config = with_feed(
        "kind = 'sqs', queue = 'q'",
        "end.window = '59s'\ndead_letters = 'discard'",
    );
    let checked = Project::new(&config).run(&["check"]).await.exited(0);
    assert!(
        checked
            .stderr
            .contains("feedmill.toml:5:5: pipelines.p.end.window: SQS's counts can lag"),
        "{}",
        checked.stderr
    );
}

#[tokio::test]
async fn no_error_shows_a_secret() {
    let project = Project::new(
        "[feeds.a]
         kind = 'jetstream'
         url = ['nats://u:hunter2/x@h', 'hunter2', 'nats://u:${SECRET}@h:port', 'nats://u:hunter2${@h']
         pasword = 'hunter2'
         password = ['hunter2']
         token = 'hunter2${'
         stream = '${SECRET}'
         create = '${SECRET}'
         keep = '${SECRET}'",
    );
    let mut command = project.command(&["check"]);
    command.envs([("SECRET", "hunter2 !"), ("RUST_LOG", "trace")]);
    let refused = Process::spawn(&mut command).wait().await.exited(2);
    assert_eq!(
        refused.stderr.matches("feedmill.toml:").count(),
        10,
        "{}",
        refused.stderr
    );
    assert!(!refused.stderr.contains("hunter2"), "{}", refused.stderr);
}

#[tokio::test]
async fn check_looks_for_tls_and_credentials_files() {
    let feed = format!("{NATS}, stream = 's', creds = 'absent.creds', tls.ca = 'absent.pem'");
    let refused = Project::new(&with_feed(&feed, "dead_letters = 'discard'"))
        .run(&["check"])
        .await
        .exited(2);
    for text in ["feeds.in.creds: cannot read", "absent.pem"] {
        assert!(refused.stderr.contains(text), "{}", refused.stderr);
    }
}

#[tokio::test]
async fn every_example_passes_check_with_no_warning() {
    let project = Project::empty();
    let mut checked = 0;
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap() {
        let path = entry.unwrap().path();
        if path
            .extension()
            .is_some_and(|extension| extension == "toml")
        {
            let mut command = project.command(&["check", "-c", path.to_str().unwrap()]);
            let finished = Process::spawn(command.env("AMQP_PASSWORD", "p@ss/#%"))
                .wait()
                .await
                .exited(0);
            assert_eq!(finished.stderr, "", "{path:?}");
            checked += 1;
        }
    }
    assert!(checked >= 4);
}

#[tokio::test]
async fn every_starter_passes_check_with_no_warning() {
    for kind in ["local", "amqp-stream", "amqp-queue", "jetstream", "sqs"] {
        let project = Project::empty();
        project.run(&["init", kind]).await.exited(0);
        assert!(
            project
                .read("feedmill.toml")
                .contains(&format!("kind = \"{kind}\""))
        );
        assert_eq!(project.run(&["check"]).await.exited(0).stderr, "");
    }
}
