//! The form of the log, what stays out of it, and a stderr that does not work.

use std::fs::File;
use std::process::Stdio;

use serde_json::Value;

use super::{copying, numbers, publish, scripted};
use crate::support::{Finished, Process, Project, Signal, eventually};

const PASSWORD: &str = "hunter2@/:#%'\"$\\";
/// Survives any encoding of the password.
const TELLTALE: &str = "hunter2";
const BODY: &str = "card-4111";

fn spawn_at_trace(project: &Project, arguments: &[&str]) -> Process {
    Process::spawn(
        project
            .command(arguments)
            .env("RUST_LOG", "trace")
            .env("PASSWORD", PASSWORD),
    )
}

fn assert_sound(finished: &Finished) {
    let Finished { stdout, stderr, .. } = finished;
    assert!(!stderr.is_empty());
    assert!(
        !stdout.contains(TELLTALE) && !stderr.contains(TELLTALE) && !stderr.contains(BODY),
        "{stderr}"
    );
    for line in stderr.lines() {
        let object: serde_json::Map<_, _> = serde_json::from_str(line).expect(line);
        assert!(
            ["timestamp", "level", "message", "event"]
                .iter()
                .all(|key| object[*key].is_string()),
            "{line}"
        );
        assert!(
            object["event"] != "log" && !object.values().any(Value::is_object),
            "{line}"
        );
    }
}

#[tokio::test]
async fn every_line_is_a_flat_object_with_an_event_and_no_body() {
    let project = Project::new(&scripted("a", "printf 'said \\033[2J\\n' >&2; exit 65"));
    project.write("in.txt", BODY);
    let finished = spawn_at_trace(&project, &["run", "--input", "in.txt"])
        .wait()
        .await
        .exited(3);
    assert_sound(&finished);
    assert!(
        finished.stderr.contains("said ") && !finished.stderr.contains('\x1b'),
        "{}",
        finished.stderr
    );
}

#[tokio::test]
async fn the_config_sets_the_form_and_level_and_rust_log_overrides_it() {
    let config = format!(
        "log = {{ format = 'text', level = 'error' }}\n{}",
        scripted("a", "printf '\\033[2J' >&2")
    );
    let project = Project::new(&config);
    project.write("in.txt", "x");
    let arguments = ["run", "--input", "in.txt"];
    assert_eq!(project.run(&arguments).await.exited(0).stderr, "");
    let loud = Process::spawn(project.command(&arguments).env("RUST_LOG", "info"))
        .wait()
        .await
        .exited(0);
    assert!(
        loud.stderr
            .contains(" INFO feedmill is starting event=starting"),
        "{}",
        loud.stderr
    );
    assert!(!loud.stderr.contains('\x1b'));
}

#[tokio::test]
async fn a_closed_full_or_unread_stderr_does_not_stop_the_work() {
    let (_unread, blocked) = std::io::pipe().unwrap();
    let closed = std::io::pipe().unwrap().1;
    let full = File::options().write(true).open("/dev/full").unwrap();
    let run = async |stderr: Stdio| {
        // Each unit is far more log than a pipe holds.
        let project = Project::new(&scripted("a", r#"seq 1000 >&2; echo "$0" >>out.txt"#));
        publish(&project, "a", &numbers(5).join("\n")).await;
        let mut child = project
            .command(&["run", "--until", "sealed"])
            .stderr(stderr)
            .spawn()
            .unwrap();
        assert!(
            eventually("its end", async || child.try_wait().unwrap())
                .await
                .success()
        );
        assert_eq!(project.lines("out.txt"), numbers(5));
    };
    tokio::join!(run(blocked.into()), run(closed.into()), run(full.into()));
}

#[cfg(all(feature = "amqp", feature = "jetstream"))]
mod secrets {
    use super::*;
    use crate::daemon::Stream;
    use crate::support::{amqp_url, closed_port, nats_url};

    fn with_login(url: &str) -> String {
        let url = url::Url::parse(url).unwrap();
        let (scheme, port) = (url.scheme(), url.port().unwrap());
        format!(
            "{scheme}://worker:${{PASSWORD}}@{}:{port}{}",
            url.host_str().unwrap(),
            url.path()
        )
    }

    fn reading(keys: &str) -> Project {
        Project::new(&(copying("a").replace("kind = 'local'", keys) + "dead_letters = 'discard'"))
    }

    #[tokio::test]
    async fn stay_out_of_connection_and_config_errors() {
        let [amqp, nats] = ["amqp", "nats"]
            .map(|scheme| with_login(&format!("{scheme}://127.0.0.1:{}", closed_port())));
        for keys in [
            format!("kind = 'amqp-queue'\nqueue = 'q'\nurl = '{amqp}'"),
            Stream::new().keys(&nats),
        ] {
            let project = reading(&keys);
            let mut process = spawn_at_trace(&project, &["run"]);
            process
                .log_line("a complaint", |line| {
                    line["level"] == "warn" || line["level"] == "error"
                })
                .await;
            assert_sound(&process.stop(Signal::TERM).await.exited(0));

            let wrong = reading(&keys.replace("127.0.0.1:", "[not a host:"));
            let refused = spawn_at_trace(&wrong, &["run"]).wait().await;
            assert_ne!(refused.code, Some(0));
            assert_sound(&refused);
        }
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn stay_out_of_a_refused_login() {
        let project = reading(&format!(
            "kind = 'amqp-queue'\nqueue = 'q'\nurl = '{}'",
            with_login(&amqp_url())
        ));
        assert_sound(&spawn_at_trace(&project, &["run"]).wait().await.exited(1));
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn stay_out_of_a_working_log_and_the_handlers_environment() {
        let stream = Stream::new();
        let config =
            scripted("a", "env").replace("kind = 'local'", &stream.keys(&with_login(&nats_url())));
        let project = Project::new(&(config + "dead_letters = 'discard'"));
        project.write("in.txt", BODY);
        let finished = spawn_at_trace(&project, &["run", "--input", "in.txt"])
            .wait()
            .await
            .exited(0);
        assert!(
            finished.stdout.contains("RUST_LOG=trace")
                && finished.stdout.contains("FEEDMILL_PIPELINE=a")
        );
        assert_sound(&finished);
        stream.delete().await;
    }
}
