//! What a wrong config is told.

use super::{VALID, assert_refused, problems};
use crate::support::Project;

#[test]
fn independent_errors_come_together_in_file_order_with_the_nearest_key() {
    let config = "[feeds.orders]
kind = 'local'
kep = 'forever'

[pipelines.load]
feed = 'order'
batch = { sise = 5, wait = 100 }
handler = { kind = 'exec', comand = ['true'] }

[log]
level = 'warning'
";
    assert_eq!(
        problems(config),
        [
            "3:1: feeds.orders.kep: unknown key; did you mean `keep`?",
            r#"6:1: pipelines.load.feed: no feed is named "order"; did you mean `orders`?"#,
            "7:11: pipelines.load.batch.sise: unknown key; did you mean `size`?",
            r#"7:21: pipelines.load.batch.wait: expected a duration such as "200ms", "1m 30s" or "7d", found an integer"#,
            "8:28: pipelines.load.handler.comand: unknown key; did you mean `command`?",
            r#"11:1: log.level: unknown value "warning"; did you mean `warn`?"#,
        ]
    );
}

#[test]
fn a_key_in_the_wrong_table_is_told_where_it_belongs() {
    for (key, home) in [
        (
            "timeout = '1s'",
            "`timeout` belongs in [pipelines.NAME.handler], and",
        ),
        ("attempts = 3", "in [pipelines.NAME.retry]"),
        ("state_dir = 'x'", "above the first table"),
    ] {
        assert_refused(&format!("{VALID}{key}"), 5, home);
    }
    assert_refused(
        &VALID.replace("'-'", "'-', command = ['x']"),
        4,
        "another `kind`",
    );
}

#[test]
fn an_error_causes_no_second_one() {
    assert_refused(
        &VALID.replace("'local'", "'locale'"),
        1,
        "did you mean `local`?",
    );
    assert_refused(
        &VALID.replace("in.kind", "in.knd"),
        1,
        "did you mean `kind`?",
    );
    assert_refused(
        &VALID.replace("'file'", "'fiel'"),
        4,
        "did you mean `file`?",
    );
    assert_refused(
        &VALID.replace("'in'", "'${FEEDMILL_TEST_UNSET}'"),
        3,
        "`FEEDMILL_TEST_UNSET` is not set",
    );
    assert_refused(
        &VALID.replace("feeds.in.kind = 'local'", ""),
        1,
        "`feeds` is missing",
    );
}

#[test]
fn a_value_that_makes_no_sense_is_refused_on_its_line() {
    for (key, text) in [
        ("batch.size = 0", "from 1 to"),
        (
            "batch.size = 99999999999999999999999999999999999999999",
            "from 1 to",
        ),
        ("batch.size = '5'", "expected an integer, found a string"),
        ("batch.bytes = '0MiB'", "from 1 byte"),
        ("batch.bytes = '900PB'", "to 1TiB"),
        ("batch.bytes = 'lots'", "is not a size"),
        ("batch.wait = '5'", "is not a duration"),
        ("batch = 5", "expected a table"),
        ("lease = '0s'", "at least 100ms"),
        ("end.stall_after = '99999999years'", "at most 365d"),
        ("end.interval = '0s'", "at least 1ms"),
        ("concurrency = -1", "from 1 to"),
        ("concurrency = { min = 3, max = 2 }", "above `max`"),
        ("concurrency = { min = 3 }", "`max` is missing"),
        ("rate = 0", "from 0.00001"),
        ("rate = nan", "from 0.00001"),
        ("retry.attempts = 0", "from 1 to"),
        (
            "retry = { backoff = '2s', max_backoff = '1s' }",
            "below `backoff`",
        ),
        ("retry.schedule = []", "must not be empty"),
        ("retry.schedule = '5s'", "expected a list"),
        (
            "retry.schedule = ['5s', 7]",
            "schedule[1]: expected a duration",
        ),
        (
            "retry = { schedule = ['5s'], attempts = 2 }",
            "remove one of the two",
        ),
        (
            "retry = { schedule = ['5s'], backoff = '1s' }",
            "remove one of the two",
        ),
        ("breaker.by = 'feed'", "the whole feed is paused already"),
        ("breaker.by = 'tenant'", "unknown value"),
        ("park = 'yes'", "`true` or `false`"),
        ("park.units = 0", "from 1 to"),
        ("[store]", "it is one of `local`, `postgres`"),
        ("hold.units = 5\nbatch.size = 6", "below `batch.size`"),
        ("hold.bytes = 5\nbatch.bytes = 6", "below `batch.bytes`"),
        ("order_by = { json = 'customer.id' }", "JSON pointer"),
        ("order_by = { json = '/a', header = 'b' }", "exactly one of"),
        ("start = 'last'", r#"is not "first", "next""#),
        ("start = 10:00:00", "a date"),
        ("durable = '../x'", "is not a name"),
        ("subjects = ['a']", "only a `jetstream` feed"),
        ("checkpoint = 'local'", "only an `amqp-stream` feed"),
        ("dead_letters = 'in'", "the feed that this pipeline reads"),
        (
            "[pipelines.'a b']\nfeed = 'in-dead'\nhandler = { kind = 'file', path = '-' }",
            "needs a name",
        ),
        ("[feeds.'../up']\nkind = 'local'", "a feed's name"),
        ("[feeds.discard]\nkind = 'local'", "reserved"),
    ] {
        assert_refused(&format!("{VALID}{key}"), 5, text);
    }
}

#[test]
fn a_policy_that_makes_no_sense_is_refused_on_its_line() {
    for (keep, text) in [
        ("{ last = -1 }", "from 1 to"),
        ("{ all = [] }", "must not be empty"),
        ("{}", "exactly one of"),
        ("{ last = 1, newer_than = '1d' }", "exactly one of"),
        (
            "{ any = ['forever', { not = { lats = 1 } }] }",
            "did you mean `last`?",
        ),
        ("5", "found an integer"),
    ] {
        assert_refused(
            &format!("[feeds.in]\nkind = 'local'\nkeep = {keep}"),
            3,
            text,
        );
    }
}

#[test]
fn a_handler_that_makes_no_sense_is_refused_on_its_line() {
    for (handler, text) in [
        ("kind = 'exec', command = 'ls -l' }", "no shell reads it"),
        ("kind = 'exec', command = [] }", "must not be empty"),
        (
            "kind = 'exec', command = ['x'], env = { 'A=B' = '' } }",
            "a variable's name",
        ),
        (
            "kind = 'exec', command = ['x'], timeout = '0s' }",
            "at least 1ms",
        ),
        (
            "kind = 'http', url = 'localhost:80' }",
            "must begin with `http://`",
        ),
        (
            "kind = 'http', url = 'http://h', headers.A = \"a\\nb\" }",
            "line break",
        ),
        (
            "kind = 'http', url = 'http://h', status = { done = [409], reject = [409] } }",
            "listed twice",
        ),
        (
            "kind = 'http', url = 'https://h', tls.cert = 'c.pem' }",
            "`key` is missing",
        ),
        (
            "kind = 'forward', to = 'in' }",
            "the feed that this pipeline reads",
        ),
        (
            "kind = 'forward', to = 'in-dead' }",
            "also takes this pipeline's dead letters",
        ),
        ("path = '-' }", "`kind` is missing"),
    ] {
        assert_refused(
            &VALID.replace("kind = 'file', path = '-' }", handler),
            4,
            text,
        );
    }
    let raw = VALID.replace("'file', path = '-'", "'exec', command = ['x']");
    assert_refused(&format!("{raw}batch.size = 2"), 5, "one unit at a time");
}

#[test]
fn two_pipelines_cannot_share_a_dead_letter_feed() {
    let second = "[pipelines.q]\nfeed = 'in'\nhandler = { kind = 'file', path = '-' }";
    assert_refused(
        &format!("{VALID}{second}"),
        5,
        "`p` already sends its dead letters to `in-dead`",
    );
}

#[tokio::test]
async fn a_circle_is_an_error_among_jobs_and_a_warning_among_daemons() {
    let circle = |when: &str| {
        format!(
            "feeds = {{ a.kind = 'local', b.kind = 'local' }}
             pipelines.ab = {{ feed = 'a', end.when = 'sealed', handler = {{ kind = 'forward', to = 'b' }} }}
             pipelines.ba = {{ feed = 'b', end.when = '{when}', handler = {{ kind = 'forward', to = 'a' }} }}"
        )
    };
    assert_refused(&circle("sealed"), 2, "`ab` feeds `ba` feeds `ab`");
    let checked = Project::new(&circle("never"))
        .run(&["check"])
        .await
        .exited(0);
    assert!(
        checked.stderr.contains("go round for ever"),
        "{}",
        checked.stderr
    );
}

#[test]
fn a_syntax_error_has_its_line_and_does_not_quote_it() {
    let found =
        problems("[feeds.a]\npassword = hunter2\nkind = 'local'\ntoken = \"hunter2\nkind = 1");
    let lines: Vec<_> = found
        .iter()
        .map(|it| it.split(':').next().unwrap())
        .collect();
    assert_eq!(lines, ["2", "4", "5"], "{found:#?}");
    assert!(!found.concat().contains("hunter2"), "{found:#?}");
}

#[test]
fn endless_nesting_is_refused() {
    let nested = format!(
        "feeds.a = {{ kind = 'local', keep = {} }}",
        "{ not = ".repeat(100_000)
    );
    assert!(problems(nested)[0].contains("not valid TOML"));
    let dotted = format!("feeds.a.keep{} = 'forever'", ".not".repeat(100_000));
    assert!(problems(dotted)[0].contains("not valid TOML"));
}
