//! The config, and the files that it names.

use super::{LOCAL, assert_refused, capped, nested};
use crate::support::Project;

#[tokio::test]
async fn an_endless_config_is_refused() {
    let run = capped(&Project::empty(), &["check", "-c", "/dev/zero"]).await;
    assert_refused(run, 2, "larger than 4.0 MiB");
}

#[tokio::test]
async fn a_bottomless_config_is_refused() {
    for config in [
        format!("state_dir = {}", nested(100_000)),
        format!("{}b = 1", "a.".repeat(100_000)),
    ] {
        let run = capped(&Project::new(&config), &["check"]).await;
        assert_refused(run, 2, "recurs");
    }
}

#[tokio::test]
async fn substitutions_nest_8_deep_and_no_more() {
    let check = async |levels| {
        let value = "${UNSET:-".repeat(levels) + "state" + &"}".repeat(levels);
        let project = Project::new(&format!("state_dir = '{value}'\n{LOCAL}"));
        capped(&project, &["check", "--connect"]).await
    };
    check(8).await.exited(0);
    for levels in [9, 100_000] {
        assert_refused(check(levels).await, 2, "nest more than 8 deep");
    }
}

#[tokio::test]
async fn an_endless_secret_file_is_refused() {
    let project = Project::new(&format!("state_dir = '${{file:/dev/zero}}'\n{LOCAL}"));
    let run = capped(&project, &["check"]).await;
    assert_refused(run, 2, "larger than 1.0 MiB");
}

#[tokio::test]
async fn an_endless_marker_file_is_refused() {
    // The marker is read first, so nothing connects.
    let project = Project::new(&format!(
        "[feeds.units]
        kind = 'amqp-queue'
        url = 'amqp://127.0.0.1:{}'
        queue = 'units'
        marker = {{ file = '/dev/zero' }}",
        crate::support::closed_port()
    ));
    let run = capped(&project, &["check", "--connect"]).await;
    assert_refused(run, 1, "larger than 64 KiB");
}
