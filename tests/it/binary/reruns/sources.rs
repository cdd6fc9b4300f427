//! Where `--input` comes from, and whose it is.

use super::{project, run, says, tried};

#[tokio::test]
async fn several_files_of_a_format_are_one_run() {
    let project = project("");
    project.write("a.csv", "n\n1\n");
    project.write("b.csv", "n\n2\n");
    let both = ["run", "--input", "a.csv", "b.csv", "--input-format", "csv"];
    project.run(&both).await.exited(0);
    assert_eq!(tried(&project), r#"{"n":"1"} {"n":"2"}"#);
    says(
        &project.run(&both[..3]).await.exited(0),
        &["--input-format csv"],
    );
}

#[tokio::test]
async fn input_that_is_short_or_cut_off_is_not_published() {
    let project = project("");
    let from = async |script| {
        project
            .run(&["run", "--input-from", "--", "sh", "-c", script])
            .await
    };
    from("echo a; exit 3").await.exited(2);
    run(&project, "a b", &["--min-units", "3"]).await.exited(2);
    from("echo c").await.exited(0);
    assert_eq!(tried(&project), "c");
}

#[tokio::test]
async fn flags_that_make_no_sense_together_are_refused() {
    let project = project("");
    for flags in [
        &["--resume"][..],
        &["--restart"],
        &["--input-from"],
        &["--", "true"],
    ] {
        project.run(&[&["run"], flags].concat()).await.exited(2);
    }
    run(&project, "a", &["--resume", "--restart"])
        .await
        .exited(2);
    says(
        &run(&project, "a", &["--feed", "inptu"]).await.exited(2),
        &["`inptu`", "`input`"],
    );
    says(
        &run(&project, "a", &["--id-from", "/id"]).await.exited(2),
        &["in.txt, line 1", "/id"],
    );
    assert_eq!(tried(&project), "");
}

#[tokio::test]
async fn two_configs_never_handle_each_others_input() {
    let project = project("");
    let other = project
        .read("feedmill.toml")
        .replace("pipelines.work", "pipelines.other");
    project.write("other.toml", &other);
    run(&project, "a b", &["--limit", "1"]).await.exited(4);
    let names = ["feedmill.toml", "other.toml", "state_dir"];
    says(
        &run(&project, "x", &["-c", "other.toml"]).await.exited(2),
        &names,
    );
    says(
        &project.run(&["run", "-c", "other.toml"]).await.exited(2),
        &names,
    );

    project.write("other.toml", format!("state_dir = 'other'\n{other}"));
    run(&project, "x", &["-c", "other.toml"]).await.exited(0);
    std::fs::rename(project.path("feedmill.toml"), project.path("renamed.toml")).unwrap();
    run(&project, "a b", &["-c", "renamed.toml", "--resume"])
        .await
        .exited(0);
    assert_eq!(tried(&project), "a x b");
}
