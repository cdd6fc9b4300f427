//! What ends the process, with which exit code and which report.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, kill_process_group};
use serde_json::json;

use super::{copying, numbers, publish, report, scripted};
use crate::support::{Process, Project, Signal, eventually};

const JOB: [&str; 5] = ["run", "--until", "sealed", "--report", "report.json"];
const DAEMON: [&str; 3] = ["run", "--report", "report.json"];

#[tokio::test]
async fn the_worst_verdict_of_several_jobs_is_the_exit_code() {
    let project =
        Project::new(&(copying("good") + &scripted("picky", r#"[ "$0" = a ] || exit 65"#)));
    publish(&project, "good", "a\nb\nc").await;
    publish(&project, "picky", "a\nb").await;
    project.run(&JOB).await.exited(3);
    let mut written = report(&project);
    assert_eq!(written["outcome"], "stalled");
    assert!(written["pipelines"][0]["seconds"].take().is_f64());
    for field in ["run", "sealed_at"] {
        assert!(written["pipelines"][0][field].take().is_string(), "{field}");
    }
    let good = json!({"name": "good", "outcome": "completed", "handled": 3, "retried": 0,
                      "dead_lettered": 0, "seconds": null, "error": null,
                      "run": null, "sealed_at": null, "resumed": false});
    assert_eq!(written["pipelines"][0], good);
    assert_eq!(written["pipelines"][1]["dead_lettered"], 1);

    project
        .run(&[&JOB[..], &["--pipeline", "good"]].concat())
        .await
        .exited(0);
    assert_eq!(report(&project)["outcome"], "completed");
}

#[tokio::test]
async fn a_signal_is_exit_4_for_a_job_and_0_for_a_daemon() {
    let project = Project::new(&copying("a"));
    for (arguments, signal, code) in [(&JOB[..], Signal::TERM, 4), (&DAEMON, Signal::INT, 0)] {
        let mut process = project.spawn(arguments);
        process.event("starting").await;
        assert!(
            !project.path("report.json").exists(),
            "an old report outlived its run"
        );
        process.stop(signal).await.exited(code);
        assert_eq!(report(&project)["outcome"], "stopped");
    }
}

#[tokio::test]
async fn ctrl_c_to_the_process_group_lets_the_running_batch_finish() {
    let script = r#"touch began; until [ -e go ]; do sleep 0.05; done; echo "$0" >>out.txt"#;
    let project = Project::new(&format!("shutdown.grace = '1h'\n{}", scripted("a", script)));
    publish(&project, "a", "x\ny").await;
    let mut process = Process::spawn(project.command(&JOB).process_group(0));
    process
        .until("the handler", || project.path("began").exists())
        .await;
    let group = Pid::from_raw(process.id() as i32).unwrap();
    kill_process_group(group, Signal::INT).unwrap();
    process.event("pipeline_stopping").await;
    project.write("go", "");
    assert!(
        process
            .wait()
            .await
            .exited(4)
            .events("batch_failed")
            .is_empty()
    );
    assert_eq!(project.read("out.txt"), "x\n");

    project.run(&JOB).await.exited(0);
    assert_eq!(project.read("out.txt"), "x\ny\n");
}

#[tokio::test]
async fn a_second_signal_ends_the_grace_and_gives_the_unit_back() {
    let config = format!(
        "shutdown.grace = '1h'\n{}",
        scripted("a", "touch began; [ -e mended ] || sleep 600")
    );
    let project = Project::new(&config);
    publish(&project, "a", "x").await;
    let mut process = project.spawn(&JOB);
    process
        .until("the handler", || project.path("began").exists())
        .await;
    process.signal(Signal::TERM);
    process.event("signal_received").await;
    process.stop(Signal::INT).await.exited(4);

    project.write("mended", "");
    project.run(&JOB).await.exited(0);
    assert_eq!(report(&project)["pipelines"][0]["handled"], 1);
}

#[tokio::test]
async fn wrong_usage_is_exit_2_and_consumes_nothing() {
    let project = Project::new(&copying("a"));
    publish(&project, "a", "x").await;
    project.write("typo.toml", copying("a") + "concurency = 2");
    project.write(
        "no-program.toml",
        copying("a") + &scripted("b", "").replace("'sh'", "'./missing'"),
    );
    project.write("only-feeds.toml", "feeds.a.kind = 'local'");
    let wrong: [(&[&str], &str); 6] = [
        (&["-c", "typo.toml"], "typo.toml:6"),
        (&["-c", "no-program.toml"], "missing"),
        (&["-c", "only-feeds.toml"], "nothing under [pipelines]"),
        (&["--pipeline", "b"], "no pipeline is named `b`"),
        (&["--run", "r1"], "--until sealed"),
        (&["--input", "missing.txt"], "missing.txt"),
    ];
    for (arguments, cause) in wrong {
        let refused = project
            .run(&[&DAEMON[..], arguments].concat())
            .await
            .exited(2);
        assert!(refused.stderr.contains(cause), "{}", refused.stderr);
        assert_eq!(report(&project)["outcome"], "failed");
        assert!(report(&project)["error"].as_str().unwrap().contains(cause));
    }
    project
        .run(&["run", "--report", "missing/report.json"])
        .await
        .exited(2);
    assert_eq!(project.read("a.txt"), "");
}

#[tokio::test]
async fn a_daemon_goes_on_after_the_jobs_beside_it_and_keeps_their_verdict() {
    let project =
        Project::new(&(copying("a") + &scripted("job", "exit 65") + "end.when = 'sealed'"));
    publish(&project, "job", "x").await;
    let mut process = project.spawn(&DAEMON);
    process
        .log_line("the verdict", |line| line["outcome"] == "stalled")
        .await;
    publish(&project, "a", "later").await;
    process
        .until("the later unit", || project.read("a.txt") == "later\n")
        .await;
    process.stop(Signal::TERM).await.exited(3);
}

const CHAIN: &str = "
    feeds.first.kind = 'local'
    feeds.second.kind = 'local'
    [pipelines.load]
    feed = 'second'
    handler = { kind = 'file', path = 'out.txt' }
    [pipelines.relay]
    feed = 'first'
    handler = { kind = 'forward', to = 'second', seal = true }
";

#[tokio::test]
async fn a_chained_job_waits_for_the_one_that_feeds_it_despite_an_old_marker() {
    let project = Project::new(CHAIN);
    project.run(&["seal", "second"]).await.exited(0);
    project
        .run_with_input(&["publish", "first"], "early")
        .await
        .exited(0);
    let mut process = project.spawn(&JOB);
    process
        .until("the early unit", || project.read("out.txt") == "early\n")
        .await;
    publish(&project, "first", &numbers(500).join("\n")).await;
    process.wait().await.exited(0);
    assert_eq!(project.lines("out.txt")[1..], numbers(500));
}

#[tokio::test]
async fn a_runs_id_holds_along_a_chain_of_processes() {
    let project = Project::new(CHAIN);
    project
        .run(&["seal", "second", "--run", "r0"])
        .await
        .exited(0);
    let job = |name| {
        project.spawn(&[
            "run",
            "--until",
            "sealed",
            "--run",
            "r1",
            "--pipeline",
            name,
        ])
    };
    let mut load = job("load");
    load.event("starting").await;
    project
        .run_with_input(&["publish", "first", "--seal", "--run", "r1"], "a\nb")
        .await
        .exited(0);
    job("relay").wait().await.exited(0);
    load.wait().await.exited(0);
    assert_eq!(project.read("out.txt"), "a\nb\n");
}

#[tokio::test]
async fn a_feed_that_is_only_forwarded_to_is_trimmed() {
    let config = CHAIN.replace(
        "feeds.second.kind = 'local'",
        "feeds.second = { kind = 'local', keep = { last = 10 } }",
    );
    let project = Project::new(&config);
    publish(&project, "first", &numbers(3000).join("\n")).await;
    project
        .run(&[&JOB[..], &["--pipeline", "relay"]].concat())
        .await
        .exited(0);
    let kept = project
        .run(&["peek", "second", "-n", "5000"])
        .await
        .exited(0);
    assert_eq!(kept.stdout.lines().count(), 10);
}

#[tokio::test]
async fn output_into_a_closed_pipe_stops_the_run_and_loses_nothing() {
    let project = Project::new(&copying("a").replace("a.txt", "-"));
    publish(&project, "a", "x\ny").await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut child = project
        .command(&JOB)
        .stdout(writer)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let status = eventually("its end", async || child.try_wait().unwrap()).await;
    assert_eq!(status.code(), Some(4));
    assert_eq!(project.run(&JOB).await.exited(0).stdout, "x\ny\n");
}

#[cfg(feature = "jetstream")]
#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_missing_stream_at_start_up_ends_the_whole_daemon_with_exit_1() {
    let (url, stream) = (
        crate::support::nats_url(),
        crate::support::unique("missing"),
    );
    let missing = format!("kind = 'jetstream'\nurl = '{url}'\nstream = '{stream}'");
    let bad = copying("bad").replace("kind = 'local'", &missing) + "dead_letters = 'discard'";
    let project = Project::new(&(copying("a") + &bad));
    project.run(&DAEMON).await.exited(1);
    let written = report(&project);
    assert_eq!(written["outcome"], "failed");
    assert_eq!(written["pipelines"][0]["outcome"], "stopped");
    assert!(
        written["pipelines"][1]["error"]
            .as_str()
            .unwrap()
            .contains("feed `bad`")
    );
}
