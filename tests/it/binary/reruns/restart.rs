//! `--restart`, and the warnings of a rerun without it.

use super::{project, report, run, says, tried};

const RESTART: &[&str] = &["--restart"];

#[tokio::test]
async fn a_nightly_run_that_would_do_nothing_warns() {
    let project = project("");
    run(&project, "a bad", &[]).await.exited(3);
    let first = report(&project);
    assert_eq!(first["resumed"], false);
    says(
        &run(&project, "a bad", &[]).await.exited(3),
        &["input_rerun", "--restart"],
    );
    let second = report(&project);
    assert_eq!(
        (&second["run"], &second["sealed_at"]),
        (&first["run"], &first["sealed_at"])
    );
    assert!(second["resumed"] == true && second["sealed_at"].is_string());

    project.write("mended", "");
    project.run(&["redrive", "work"]).await.exited(0);
    says(
        &run(&project, "a bad", &[]).await.exited(0),
        &["input_rerun", "--restart"],
    );
    assert_eq!(tried(&project), "a bad bad");
}

#[tokio::test]
async fn every_restart_does_all_and_old_letters_stay_without_counting() {
    let project = project("");
    run(&project, "a bad", RESTART).await.exited(3);
    project.write("mended", "");
    for _ in 0..2 {
        run(&project, "a bad", RESTART).await.exited(0);
        assert_eq!(report(&project)["resumed"], false);
    }
    assert_eq!(tried(&project), "a bad a bad a bad");
    let dead = project.run(&["peek", "input-dead"]).await;
    assert_eq!(dead.stdout.lines().count(), 1);
}

#[tokio::test]
async fn old_letters_do_not_count_when_the_restarted_run_goes_on() {
    let project = project("");
    run(&project, "bad", &[]).await.exited(3);
    for flags in [&[][..], &["--resume"]] {
        run(&project, "a b", &["--restart", "--limit", "1"])
            .await
            .exited(4);
        run(&project, "a b", flags).await.exited(0);
    }
    run(&project, "a bad2", RESTART).await.exited(3);
    run(&project, "a b", &["--resume"]).await.exited(0);
    run(&project, "a b", &["--restart", "--limit", "1"])
        .await
        .exited(4);
    project.run(&["run", "--until", "sealed"]).await.exited(0);
    assert_eq!(tried(&project), "bad a b a b a bad2 b a b");
}

#[tokio::test]
async fn a_restart_skips_and_counts_what_waits_or_is_parked() {
    let project = project("retry.schedule = ['1h']");
    run(&project, "later x y", &["--limit", "1"])
        .await
        .exited(4);
    let restarted = run(&project, "a", RESTART).await.exited(0);
    assert_eq!(restarted.events("input_restarted")[0]["skipped"], 3);
    assert_eq!(tried(&project), "later a");
}

#[tokio::test]
async fn a_restart_forgets_duplicates_and_replaces_only_its_own_output() {
    let project =
        project("dedupe = { by = { json = '/n' }, window = '1h' }\noutput = { file = 'out' }");
    for _ in 0..2 {
        run(&project, r#"{"n":1} {"n":1}"#, RESTART).await.exited(0);
        assert_eq!(project.read("out"), "{\"n\":1}\n");
    }
    assert_eq!(project.lines("done").len(), 2);
    project.write("out", "mine\n");
    run(&project, "a", RESTART).await.exited(2);
    assert_eq!(project.read("out"), "mine\n");
}
