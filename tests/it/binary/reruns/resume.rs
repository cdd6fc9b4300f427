//! `--resume` on one pipeline.

use super::{project, report, run, says, start, tried};
use crate::support::{Project, Signal, eventually, within};

const RESUME: &[&str] = &["--resume"];

#[tokio::test]
async fn only_the_mended_line_runs_and_its_old_letter_goes() {
    let project = project("");
    run(&project, "a bad c", &[]).await.exited(3);
    tried(&project);
    run(&project, "c b a", RESUME).await.exited(0);
    assert_eq!(
        (&*tried(&project), &report(&project)["resumed"]),
        ("b", &true.into())
    );
    assert_eq!(project.run(&["peek", "input-dead"]).await.stdout, "");
    run(&project, "a b c", RESUME).await.exited(0);
    assert_eq!(tried(&project), "");
}

#[tokio::test]
async fn a_mended_file_without_resume_runs_whole_and_warns() {
    let project = project("");
    run(&project, "a bad", &[]).await.exited(3);
    says(
        &run(&project, "a b", &[]).await.exited(3),
        &["input_rerun", "--resume"],
    );
    run(&project, "a b", RESUME).await.exited(0);
    assert_eq!(tried(&project), "a bad a b");
}

#[tokio::test]
async fn a_failure_is_tried_until_it_succeeds_and_has_one_letter() {
    let project = project("");
    for _ in 0..2 {
        run(&project, "a bad", RESUME).await.exited(3);
    }
    assert_eq!(
        project
            .run(&["peek", "input-dead"])
            .await
            .stdout
            .lines()
            .count(),
        1
    );
    project.write("mended", "");
    run(&project, "a bad", RESUME).await.exited(0);
    assert_eq!(tried(&project), "a bad bad bad");
}

#[tokio::test]
async fn twins_are_counted_and_a_success_is_kept_while_its_line_is_away() {
    let project = project("");
    for (units, runs) in [("a a b", "a a b"), ("a a a", "a"), ("b a c", "c")] {
        run(&project, units, RESUME).await.exited(0);
        assert_eq!(tried(&project), runs);
    }
    run(&project, "a", &["--restart"]).await.exited(0);
    run(&project, "a b", RESUME).await.exited(0);
    assert_eq!(tried(&project), "a b");
}

#[tokio::test]
async fn twins_with_other_headers_are_other_units() {
    let project = project("");
    let unit = |to| format!(r#"{{"body":"hi","headers":{{"to":"{to}"}}}}"#);
    let flags = ["--resume", "--input-format", "jsonl"];
    run(&project, &unit("x"), &flags).await.exited(0);
    run(&project, &unit("y"), &flags).await.exited(0);
    run(&project, &unit("x"), &flags).await.exited(0);
    assert_eq!(tried(&project), "hi hi");
}

#[tokio::test]
async fn tonights_failure_is_not_excused_by_last_nights_success() {
    let project = project("");
    project.write("mended", "");
    run(&project, "x bad", &[]).await.exited(0);
    std::fs::remove_file(project.path("mended")).unwrap();
    run(&project, "y bad", &[]).await.exited(3);
    tried(&project);
    run(&project, "x y bad", RESUME).await.exited(3);
    assert_eq!(tried(&project), "bad");
}

#[tokio::test]
async fn a_line_that_was_removed_before_its_turn_does_not_run() {
    let project = project("");
    run(&project, "a b c d", &["--limit", "1"]).await.exited(4);
    run(&project, "e d b a", RESUME).await.exited(0);
    run(&project, "a b c d e", RESUME).await.exited(0);
    assert_eq!(tried(&project), "a b d e c");
}

#[tokio::test]
async fn a_parked_line_that_was_mended_leaves_the_store() {
    let project = project("retry.schedule = ['1h']");
    let first = start(&project, "a later", &[]);
    eventually("a parked unit", async || {
        let parked = project.run(&["parked", "work", "--json"]).await;
        parked.stdout.contains("exited").then_some(())
    })
    .await;
    first.stop(Signal::TERM).await.exited(4);
    run(&project, "a now", RESUME).await.exited(0);
    assert_eq!(tried(&project), "a later now");
}

#[tokio::test]
async fn an_id_makes_an_edited_unit_the_same_one() {
    let project = project("");
    let flags = ["--resume", "--id-from", "/id"];
    let first = r#"{"id":1,"v":"a"} {"id":2,"v":"bad"} {"id":123456789012345678901}"#;
    run(&project, first, &[]).await.exited(3);
    says(
        &run(&project, first, &flags).await.exited(3),
        &["--id-from"],
    );
    tried(&project);
    let edited = r#"{"v":"b","id":"1"} {"id":2} {"id":123456789012345678902}"#;
    run(&project, edited, &flags).await.exited(0);
    assert_eq!(tried(&project), r#"{"id":2} {"id":123456789012345678902}"#);
}

#[tokio::test]
async fn what_was_redriven_is_done_and_what_was_discarded_is_not() {
    let project = project("");
    run(&project, "bad1 bad2 c d", &["--limit", "3"])
        .await
        .exited(4);
    project.write("mended", "");
    project.run(&["redrive", "work", "-n", "1"]).await;
    project
        .run(&["purge", "input-dead", "--yes"])
        .await
        .exited(0);
    project.run(&["seek", "work", "next"]).await.exited(0);
    tried(&project);
    run(&project, "bad1 bad2 c d", RESUME).await.exited(0);
    assert_eq!(tried(&project), "bad2 d");
}

#[tokio::test]
async fn it_is_refused_where_a_failure_may_have_left_no_trace() {
    let refuses = async |project: &Project, why| {
        tried(project);
        says(
            &run(project, "a bad", RESUME).await.exited(2),
            &["cannot tell", why, "--restart"],
        );
        assert_eq!(tried(project), "");
    };
    let discarding = project("dead_letters = 'discard'");
    run(&discarding, "a bad", &[]).await.exited(3);
    refuses(&discarding, "discards").await;
    discarding.write("feedmill.toml", project("").read("feedmill.toml"));
    refuses(&discarding, "discards").await;

    let project = project("");
    for (lost, why) in [("input.feed", "made anew"), ("inputs", "no journal")] {
        run(&project, "a bad", &["--restart", "--limit", "1"])
            .await
            .exited(4);
        std::fs::remove_dir_all(project.path(".feedmill").join(lost)).unwrap();
        refuses(&project, why).await;
    }
    project.write(
        ".feedmill/inputs/input.journal/index.json",
        r#"{"version":2}"#,
    );
    refuses(&project, "version 2").await;
    run(&project, "a", &["--restart"]).await.exited(0);
}

#[tokio::test]
async fn a_journal_of_version_1_opens() {
    let project = project("");
    let index = r#"{"version":1,"config":"/gone.toml","run":"r","is_restarting":false,"restarted":null,
        "open_since":null,"letters_from":{},"end":1,"id_from":null,"doubt":null,"parts":[{"file":"p.units",
        "units":1,"crc":CRC,"is_confirmed":true,"first":0,"whole":null,"is_completed":true}]}"#;
    // The first half of the SHA-256 of `a`, no labels, no id, no offset, and not owed.
    let digest = 0xca97_8112_ca1b_bdca_fac2_31b3_9a23_dc4d_u128.to_be_bytes();
    let record = [&digest[..], &[0; 24], &[0xff; 8], &[0; 8]].concat();
    let index = index.replace("CRC", &crc32fast::hash(&record).to_string());
    project.write(".feedmill/inputs/input.journal/index.json", index);
    project.write(".feedmill/inputs/input.journal/p.units", &record[1..]);
    says(&run(&project, "a b", RESUME).await.exited(2), &["p.units"]);
    project.write(".feedmill/inputs/input.journal/p.units", record);
    run(&project, "a b", RESUME).await.exited(0);
    assert_eq!(tried(&project), "b");
}

#[tokio::test]
async fn a_kill_and_an_edit_leave_each_result_in_the_file_once() {
    let project = project("output = { file = 'out', order = 'input' }");
    let mut first = start(&project, "a bad b hang gone c", &[]);
    first
        .until("the hang", || project.path("hung").exists())
        .await;
    first.stop(Signal::KILL).await;
    project.write("mended", "");
    run(&project, "new c hang b bad a", RESUME).await.exited(0);
    let mut results = project.lines("out");
    results.sort();
    assert_eq!(results, ["a", "b", "bad", "c", "hang", "new"]);
}

#[tokio::test]
async fn a_kill_in_mid_publish_neither_skips_nor_repeats() {
    let project = Project::new(
        "feeds.input.kind = 'local'\n[pipelines.work]\nfeed = 'input'\nbatch.size = 5000\n\
         handler = { kind = 'file', path = 'out' }",
    );
    let units: Vec<_> = (0..20_000).map(|n| (n % 15_000).to_string()).collect();
    let mut first = start(&project, &units.join(" "), &[]);
    // Yielding, not sleeping: the publish does not last long.
    within("the first confirms", async {
        while !project
            .read(".feedmill/inputs/input.json")
            .ends_with("000}")
            && first.is_running()
        {
            tokio::task::yield_now().await;
        }
    })
    .await;
    first.stop(Signal::KILL).await;
    let early = project.lines("out").len();
    let mut wanted: Vec<_> = units.into_iter().skip(1).rev().collect();
    run(&project, &wanted.join(" "), RESUME).await.exited(0);
    let mut handled = project.lines("out");
    handled.sort();
    wanted.sort();
    // A kill that came late may have found a batch written and not yet settled.
    if early > 0 {
        handled.dedup();
        wanted.dedup();
    }
    assert!(handled == wanted, "{} were handled", handled.len());
}

#[tokio::test]
async fn a_publish_that_was_finished_by_a_second_start_counts_once() {
    let project = project("");
    run(&project, "a b c", &["--limit", "1"]).await.exited(4);
    // This is what a kill leaves between the last confirm and the marker.
    project.run(&["unseal", "input"]).await.exited(0);
    let note = project
        .read(".feedmill/inputs/input.json")
        .replace(":0}", ":2}");
    project.write(".feedmill/inputs/input.json", note);
    says(
        &run(&project, "a b c", &["--limit", "1"]).await.exited(4),
        &["going on after"],
    );
    run(&project, "a b c", RESUME).await.exited(0);
    assert!(tried(&project).starts_with("a b c"));
}

#[tokio::test]
async fn units_that_were_stored_and_not_yet_noted_are_not_published_again() {
    let project = project("output = { file = 'out', order = 'input' }");
    let mut first = start(&project, "hang b", &[]);
    first
        .until("the hang", || project.path("hung").exists())
        .await;
    first.stop(Signal::KILL).await;
    // This is what a kill leaves between the feed's commit and the note of it.
    project.run(&["unseal", "input"]).await.exited(0);
    let index = ".feedmill/inputs/input.journal/index.json";
    let unconfirmed = project
        .read(index)
        .replace(r#"confirmed":true"#, r#"confirmed":false"#);
    project.write(index, unconfirmed);
    project.write("mended", "");
    run(&project, "hang b", &[]).await.exited(0);
    assert_eq!(project.lines("out"), ["hang", "b"]);
}
