//! Reruns where a unit is split, is read twice, or passes through several pipelines.

use super::{EXEC, project, report, run, tried};
use crate::support::Project;

const RESUME: &[&str] = &["--resume"];

/// The pipeline `split` cuts each unit at its commas for `work`, which comes first in the file.
fn chain() -> Project {
    project(
        "output = { file = 'out' }\n\
         [feeds.raw]\nkind = 'local'\n\
         [pipelines.split]\nfeed = 'raw'\noutput = 'input'\n\
         handler = { kind = 'exec', command = ['tr', ',', \"\\n\"] }",
    )
}

#[tokio::test]
async fn input_and_a_limit_go_to_the_head_of_a_chain() {
    let project = chain();
    run(&project, "a,b c,d", &["--limit", "1"]).await.exited(4);
    assert_eq!(tried(&project), "a b");
    project
        .run(&["run", "--until", "caught-up"])
        .await
        .exited(0);
    assert_eq!(tried(&project), "c d");
    run(&project, "e,f", &["--feed", "input", "--pipeline", "work"])
        .await
        .exited(0);
    assert_eq!(tried(&project), "e,f");
}

#[tokio::test]
async fn a_limit_on_daemons_lets_the_later_stage_finish() {
    let project = chain();
    let published = project.run_with_input(&["publish", "raw"], "a,b,c\nd\n");
    published.await.exited(0);
    project.run(&["run", "--limit", "1"]).await.exited(4);
    assert_eq!(tried(&project), "a b c");
}

#[tokio::test]
async fn only_the_part_that_failed_runs_again() {
    let transform = project("transform = 'split(\",\")[]'\noutput = { file = 'out' }");
    for project in [transform, chain()] {
        run(&project, "a,bad1 bad2,b", &[]).await.exited(3);
        tried(&project);
        run(&project, "a,bad1 c", RESUME).await.exited(3);
        assert_eq!(tried(&project), "bad1 c");
        project.write("mended", "");
        run(&project, "a,bad1 c", RESUME).await.exited(0);
        assert_eq!(report(&project)["handled"], 1);
        assert_eq!(project.lines("out"), ["a", "b", "c", "bad1"]);
    }
}

#[tokio::test]
async fn a_decoded_unit_is_traced_to_its_line() {
    let project = project("decode = ['base64']");
    run(&project, "YQ== YmFk", &[]).await.exited(3);
    run(&project, "YQ== Yg==", RESUME).await.exited(0);
    assert_eq!(tried(&project), "a bad b");
}

#[tokio::test]
async fn a_second_reader_does_not_repeat_what_only_the_first_failed() {
    let copy = EXEC.replace(
        "'exec', command = ['sh', 'handler.sh', '{}']",
        "'file', path = 'copy'",
    );
    let project = project(&format!(
        "[feeds.other]\nkind = 'local'\n[pipelines.copy]\nfeed = 'input'\ndead_letters = 'other'\n{copy}"
    ));
    run(&project, "a bad", &[]).await.exited(3);
    project.write("mended", "");
    run(&project, "a bad", RESUME).await.exited(0);
    assert_eq!(tried(&project), "a bad bad");
    assert_eq!(project.lines("copy"), ["a", "bad"]);
}

#[tokio::test]
async fn a_restart_covers_every_stage() {
    let project = chain();
    run(&project, "bad", &[]).await.exited(3);
    run(&project, "x,y", &["--pipeline", "split"])
        .await
        .exited(0);
    run(&project, "a,b", &["--restart"]).await.exited(0);
    assert_eq!(project.lines("out"), ["a", "b"]);
}
