//! The keys that go with `partitions`. Nothing here connects.

use crate::binary::config::assert_refused;
use crate::support::Project;

const NATS: &str = "kind = 'jetstream', url = 'nats://127.0.0.1', stream = 's'";
const AMQP: &str = "kind = 'amqp-stream', url = 'amqp://127.0.0.1', stream = 't'";

/// The feed `in` is on line 1, and `keys` begin on line 6.
fn config(feed: &str, other: &str, keys: &str) -> String {
    let dead = match keys.contains("dead_letters") {
        true => "",
        false => "dead_letters = 'discard'",
    };
    format!(
        "feeds.in = {{ {feed} }}\nfeeds.other = {{ {other} }}\n[pipelines.p]\nfeed = 'in'\n\
         handler = {{ kind = 'exec', command = ['cat'] }}\n{keys}\n{dead}"
    )
}

#[test]
fn a_subject_must_suit_the_count_of_partitions() {
    for (keys, text) in [
        ("subject = 'a.{partition}'", "needs the key `partitions`"),
        (
            "partitions = 2, subject = 'a'",
            "2 partitions need a subject each",
        ),
        (
            "partitions = 2, subject = 'a.p{partition}'",
            "as a whole word",
        ),
        (
            "partitions = 2, subject = '{partition}.{partition}'",
            "may appear once",
        ),
        ("partitions = 1, subject = 'a.>'", "a wildcard only beside"),
        (
            "partitions = 0, subject = 'a.{partition}'",
            "feeds.in.partitions",
        ),
    ] {
        assert_refused(&config(&format!("{NATS}, {keys}"), AMQP, ""), 1, text);
    }
}

#[test]
fn a_pipeline_must_suit_the_partitions_of_its_feeds() {
    let nats = format!("{NATS}, partitions = 2");
    let amqp = format!("{AMQP}, partitions = 2");
    let wild = format!("{nats}, subject = 's.{{partition}}.>'");
    let narrow = format!("{nats}, subject = 's.{{partition}}.new'");
    for (feed, other, key, text) in [
        (
            &nats,
            &amqp,
            "output = { file = 'o', order = 'input' }",
            "no single order",
        ),
        (
            &nats,
            &amqp,
            "dead_letters = 'other'",
            "`other` has `partitions`",
        ),
        (
            &nats,
            &amqp,
            "subjects = 's.1'",
            "the feed's `subject` chooses",
        ),
        (&amqp, &nats, "start = 41", "--partition N"),
        (&amqp, &nats, "checkpoint = 'local'", "kept in the broker"),
        (&amqp, &wild, "output = 'other'", "it can only be read"),
        (
            &wild,
            &narrow,
            "output = 'other'",
            "would come back for ever",
        ),
    ] {
        assert_refused(&config(feed, other, key), 6, text);
    }
}

#[tokio::test]
async fn a_feed_with_wildcards_can_be_read_and_not_published_to() {
    let feed = |subject| format!("{NATS}, partitions = 2, subject = '{subject}'");
    let (read, written) = (feed("in.{partition}.>"), feed("out.{partition}"));
    let project = Project::new(&config(&read, &written, "start = 41\noutput = 'other'"));
    project.run(&["check"]).await.exited(0);
    project.write("lines", "a\n");
    for command in [["publish", "in", "lines"], ["run", "--input", "lines"]] {
        let refused = project.run(&command).await.exited(2);
        assert!(refused.stderr.contains("it can only be read"));
    }
}
