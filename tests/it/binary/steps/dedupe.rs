//! `dedupe`, across restarts and the commands that bypass or clear it.

use super::{counts, handled, letters, project, publish, work};

const BY_N: &str = "dedupe = { by = { json = '/n' }, window = '1h' }\nconcurrency = 4";

#[tokio::test]
async fn a_value_that_has_succeeded_is_dropped_by_later_runs_until_a_seek() {
    let project = project(BY_N);
    publish(
        &project,
        "{\"n\":1}\n{ \"n\": 1 }\n{\"n\":2}\nplain\nplain\n",
    )
    .await;
    work(&project, 0).await;
    assert_eq!(
        handled(&project),
        ["plain", "plain", r#"{"n":1}"#, r#"{"n":2}"#]
    );
    assert_eq!(counts(&project, ["handled", "duplicate"]), [4, 1]);

    publish(&project, "{\"n\":9}\n").await;
    project.run(&["purge", "in", "--yes"]).await.exited(0);
    publish(&project, "{\"n\":2}\n{\"n\":3}\n").await;
    work(&project, 0).await;
    assert_eq!(counts(&project, ["handled", "duplicate"]), [1, 1]);

    let before = handled(&project).len();
    project.run(&["replay", "p", "--from", "6"]).await.exited(0);
    assert_eq!(handled(&project).len(), before + 2);

    project.run(&["seek", "p", "6"]).await.exited(0);
    work(&project, 0).await;
    assert_eq!(counts(&project, ["handled", "duplicate"]), [2, 0]);
}

#[tokio::test]
async fn a_twin_runs_when_the_first_has_failed_and_then_makes_its_letter_a_duplicate() {
    let project = project(&format!("transform = '.[]'\n{BY_N}"));
    publish(
        &project,
        r#"[{"n":1,"v":"bad"},{"n":1,"v":"a"},{"n":1,"v":"b"}]"#,
    )
    .await;
    work(&project, 3).await;
    assert_eq!(
        counts(&project, ["handled", "duplicate", "dead_lettered"]),
        [1, 1, 1]
    );

    project.write("mended", "");
    project.run(&["redrive", "p"]).await.exited(0);
    assert_eq!(handled(&project), [r#"{"n":1,"v":"a"}"#]);
    assert_eq!(letters(&project).await.len(), 0);
}
