//! What a valid config means. What an invalid one says is tested from outside the crate.

use std::path::Path;
use std::time::Duration;

use super::feeds::FeedKind;
use super::handlers::HandlerConfig;
use super::keep::KeepConfig;
use super::{Config, Source};
use crate::feed::Start;
use crate::handler::ExecOptions;
use crate::pipeline::{BatchLimits, Breaker, Concurrency, OrderBy, Park, Retry, Settings, Until};

const LOCAL: &str = "feeds.in.kind = 'local'\n[pipelines.p]\nfeed = 'in'\n";
const TO_FILE: &str = "handler = { kind = 'file', path = 'out' }\n";

fn parse(text: &str, variables: &[(&str, &str)]) -> Config {
    let env = |name: &str| Some(variables.iter().find(|(known, _)| *known == name)?.1.into());
    Config::parse(
        Path::new("/srv/app/feedmill.toml"),
        &Source::new(text),
        &env,
    )
    .unwrap_or_else(|e| panic!("{e}"))
}

fn settings(keys: &str) -> Settings {
    parse(&format!("{LOCAL}{TO_FILE}{keys}"), &[("N", "7")])
        .pipelines
        .remove(0)
        .settings
}

#[test]
fn a_bare_pipeline_has_the_librarys_defaults_and_a_dead_letter_feed() {
    let config = parse(&format!("{LOCAL}{TO_FILE}"), &[]);
    assert_eq!(config.pipelines[0].settings, Settings::new("p"));
    assert_eq!(config.pipelines[0].dead_letters.as_deref(), Some("in-dead"));
    assert_eq!(config.feeds["in-dead"].kind(), "local");
    assert_eq!((config.admin, config.warnings.len()), (None, 0));
}

#[test]
fn every_tuning_key_reaches_its_setting() {
    let read = settings(
        "durable = 'd'\nstart = 2026-01-05T10:00:00Z\nlease = '1m 30s'\nrate = 0.5
         batch = { size = '${N}', bytes = '1KiB', wait = '0s' }
         concurrency = { min = 2, max = 9 }\nhold = { units = 70, bytes = 4096 }
         order_by = { json = '/a/b' }\nbreaker = false
         retry = { attempts = 3, backoff = '2s', max_backoff = '4s' }
         end = { when = 'empty', window = '5s', interval = '6s', unreachable_after = '7s', stall_after = '8s' }
         [shutdown]\ngrace = '9s'",
    );
    let seconds = Duration::from_secs;
    let mut expected = Settings::new("d");
    expected.durable.start = Start::Time("2026-01-05T10:00:00Z".parse().unwrap());
    expected.durable.lease = seconds(90);
    expected.grace = seconds(9);
    let rules = &mut expected.rules;
    rules.rate = Some(0.5);
    rules.batch = BatchLimits {
        size: 7,
        bytes: 1024,
        wait: Duration::ZERO,
    };
    rules.concurrency = Concurrency { min: 2, max: 9 };
    (rules.hold_units, rules.hold_bytes) = (Some(70), Some(4096));
    rules.order_by = Some(OrderBy::Json("/a/b".into()));
    rules.breaker = Breaker::Off;
    rules.retry = Retry {
        attempts: 3,
        backoff: seconds(2),
        max_backoff: seconds(4),
    };
    let end = &mut expected.end;
    (end.when, end.window, end.interval) = (Until::Empty, Some(seconds(5)), Some(seconds(6)));
    (end.unreachable_after, end.stall_after) = (seconds(7), Some(seconds(8)));
    assert_eq!(read, expected);
}

#[test]
fn the_keys_for_waiting_reach_their_settings() {
    let read = settings(
        "order_by = 'id'\nretry = { schedule = ['1s', '2s'], max_age = '3s' }
         breaker = { by = { header = 'tenant' }, give_up_after = '4s' }
         park = { after = '5s', units = 6, bytes = '7KiB' }",
    );
    let seconds = Duration::from_secs;
    let mut expected = Settings::new("p");
    let rules = &mut expected.rules;
    rules.order_by = Some(OrderBy::Id);
    (rules.schedule, rules.max_age) = (vec![seconds(1), seconds(2)], Some(seconds(3)));
    rules.breaker_by = Some(OrderBy::Header("tenant".into()));
    rules.give_up_after = Some(seconds(4));
    (rules.park.after, rules.park.units, rules.park.bytes) = (seconds(5), 6, 7 << 10);
    assert_eq!(read, expected);
    assert_eq!(settings("park = false").rules.park, Park::OFF);
}

#[test]
fn on_a_local_feed_the_keys_for_waiting_imply_the_local_store() {
    for (keys, is_implied) in [
        ("park = true", true),
        ("park = false", true),
        ("retry.schedule = ['1s']", true),
        ("breaker.by = 'key'", true),
        ("retry.max_age = '1s'\nbreaker.give_up_after = '1s'", false),
    ] {
        let config = parse(&format!("{LOCAL}{TO_FILE}{keys}"), &[]);
        assert_eq!(config.pipelines[0].store.is_some(), is_implied, "{keys}");
    }
}

#[test]
#[cfg(feature = "postgres")]
fn the_variables_in_the_stores_login_are_hidden_from_handlers_and_from_debug() {
    let text = format!(
        "store = {{ kind = 'postgres', url = 'postgres://u:${{A}}@h/db', password = '${{B}}' }}
         {LOCAL}handler = {{ kind = 'coprocess', command = ['x'] }}"
    );
    let config = parse(&text, &[("A", "hunter/1"), ("B", "hunter2")]);
    let HandlerConfig::Coprocess(coprocess) = &config.pipelines[0].handler else {
        panic!("not a coprocess")
    };
    assert_eq!(coprocess.program.hidden_env, ["A", "B"]);
    assert!(!format!("{config:?}").contains("hunter"));
}

#[test]
fn a_default_gives_way_to_a_value_that_was_written() {
    let batch = settings("hold = { units = 10, bytes = 500 }").rules.batch;
    assert_eq!((batch.size, batch.bytes), (10, 500));
    assert_eq!(
        settings("retry.backoff = '5m'").rules.retry.max_backoff,
        Duration::from_secs(300)
    );
    assert_eq!(
        settings("retry.max_backoff = '10ms'").rules.retry.backoff,
        Duration::from_millis(10)
    );
}

#[test]
fn a_raw_handler_gets_batches_of_one_and_its_command_as_written() {
    let text =
        format!("{LOCAL}handler = {{ kind = 'exec', command = ['sh', '-c', 'echo ${{X}} $${{'] }}");
    let pipeline = parse(&text, &[]).pipelines.remove(0);
    assert_eq!(pipeline.settings.rules.batch.size, 1);
    let HandlerConfig::Exec(ExecOptions { program, .. }) = pipeline.handler else {
        panic!("not exec")
    };
    assert_eq!(program.command[2], "echo ${X} $${");
    assert_eq!(program.cwd, Path::new("/srv/app"));
}

#[test]
fn the_state_dir_is_the_files_else_systemds_else_in_the_current_directory() {
    let state_dir =
        |key: &str, variables| parse(&format!("{key}\n{LOCAL}{TO_FILE}"), variables).state_dir;
    let systemd = &[("STATE_DIRECTORY", "/var/lib/a:/var/lib/b")];
    assert_eq!(
        state_dir("state_dir = 'state'", systemd),
        Path::new("/srv/app/state")
    );
    assert_eq!(state_dir("", systemd), Path::new("/var/lib/a"));
    assert_eq!(
        state_dir("", &[]),
        std::env::current_dir().unwrap().join(".feedmill")
    );
}

#[test]
fn a_log_knows_every_durable_that_the_config_names_on_it() {
    let second = "[pipelines.a]\nfeed = 'in'\ndurable = 'other'\ndead_letters = 'discard'\n";
    let config = parse(&format!("{LOCAL}{TO_FILE}{second}{TO_FILE}"), &[]);
    let names = |feed: &str| {
        config.feeds[feed]
            .durables
            .iter()
            .map(|it| &*it.name)
            .collect::<Vec<_>>()
    };
    assert_eq!(names("in"), ["p", "other"]);
    assert_eq!(names("in-dead"), ["redrive"]);
}

#[test]
fn policies_nest() {
    use KeepConfig::{All, Any, Forever, Last, NewerThan, Not, Unconsumed};
    let keep = "{ any = ['unconsumed', { all = [{ last = 5 }, { not = { newer_than = '1s' } }, 'forever'] }] }";
    let config = parse(
        &format!("feeds.in = {{ kind = 'local', keep = {keep} }}"),
        &[],
    );
    let old = Not(Box::new(NewerThan(Duration::from_secs(1))));
    assert_eq!(
        config.feeds["in"].keep,
        Some(Any(vec![Unconsumed, All(vec![Last(5), old, Forever])]))
    );
}

#[test]
fn moving_a_line_changes_no_pipeline_and_no_feed() {
    let before = parse(&format!("{LOCAL}{TO_FILE}rate = 5"), &[]);
    let after = parse(&format!("# a comment\n{LOCAL}\nrate = 5\n{TO_FILE}"), &[]);
    assert_eq!(
        (&before.pipelines, &before.feeds),
        (&after.pipelines, &after.feeds)
    );
    assert_ne!(
        before.pipelines,
        parse(&format!("{LOCAL}{TO_FILE}rate = 6"), &[]).pipelines
    );
}

#[test]
#[cfg(feature = "jetstream")]
fn the_variables_in_a_feeds_login_are_hidden_from_handlers_and_from_debug() {
    let text = format!(
        "feeds.n = {{ kind = 'jetstream', url = 'nats://u:${{A}}@h', token = '${{X:-${{B}}}}', stream = '${{C}}' }}
         {LOCAL}handler = {{ kind = 'coprocess', command = ['x'], env.KEY = '${{D}}' }}"
    );
    let config = parse(
        &text,
        &[
            ("A", "hunter/1"),
            ("B", "hunter2"),
            ("C", "s"),
            ("D", "hunter3"),
        ],
    );
    let HandlerConfig::Coprocess(coprocess) = &config.pipelines[0].handler else {
        panic!("not a coprocess")
    };
    assert_eq!(coprocess.program.hidden_env, ["A", "B"]);
    assert!(!format!("{config:?}").contains("hunter"));
    let FeedKind::JetStream { server, .. } = &config.feeds["n"].kind else {
        panic!("not JetStream")
    };
    assert_eq!(server.urls[0].render().unwrap(), "nats://u:hunter%2F1@h");
}
