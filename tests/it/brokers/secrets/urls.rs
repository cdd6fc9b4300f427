//! Mistyped URLs, in which a parser would take a password for something that errors show.

use super::{copying, run};
use crate::support::{Project, closed_port};

/// A config for each kind of URL, with `url(scheme)` in it.
fn configs(url: impl Fn(&str) -> String) -> [String; 4] {
    let (amqp, nats, http) = (url("amqp"), url("nats"), url("http"));
    [
        copying(&format!("kind = 'amqp-queue'\nqueue = 'q'\nurl = '{amqp}'")),
        copying(&format!("kind = 'jetstream'\nstream = 's'\nurl = '{nats}'")),
        copying(&format!("kind = 'sqs'\nqueue = 'q'\nendpoint = '{http}'")),
        format!(
            "[feeds.in]\nkind = 'local'\n[pipelines.p]\nfeed = 'in'\nhandler = {{ kind = 'http', url = '{http}' }}"
        ),
    ]
}

#[tokio::test]
async fn joined_urls_are_refused_by_check_and_not_shown() {
    for separator in [";", ","] {
        let host = format!("127.0.0.1:{}", closed_port());
        for config in
            configs(|scheme| format!("{scheme}://{host}/{separator}{scheme}://u:hunter2@{host}/"))
        {
            let log = run(&Project::new(&config), &["check"])
                .await
                .exited(2)
                .stderr;
            assert!(log.contains("several URLs"), "{log}");
        }
    }
}

#[tokio::test]
async fn a_password_with_an_unescaped_slash_is_not_shown() {
    let port = closed_port();
    for config in &configs(|scheme| format!("{scheme}://127.0.0.1:{port}/hunter2@127.0.0.1"))[..3] {
        let run = run(&Project::new(config), &["check", "--connect"]).await;
        assert_ne!(run.code, Some(0));
        assert!(
            !(run.stdout + &run.stderr).contains(&format!(":{port}")),
            "{}",
            run.stderr
        );
    }
}
