//! The `keep` key, from a config through a job of the built binary.

use crate::support::Project;

async fn published(keep: &str) -> Project {
    let project = Project::new(&format!(
        "feeds.log = {{ kind = 'local', keep = {keep} }}
         pipelines.fast = {{ feed = 'log', handler = {{ kind = 'file', path = '-' }} }}
         pipelines.late = {{ feed = 'log', dead_letters = 'discard', handler = {{ kind = 'file', path = '-' }} }}"
    ));
    project
        .run_with_input(&["publish", "log", "--seal"], "a\nb\nc\nd\ne\n")
        .await
        .exited(0);
    project
}

fn job(pipeline: &str) -> [&str; 5] {
    ["run", "--until", "sealed", "--pipeline", pipeline]
}

async fn retained(project: &Project) -> usize {
    project
        .run(&["peek", "log", "-n", "9"])
        .await
        .exited(0)
        .stdout
        .lines()
        .count()
}

#[tokio::test]
async fn a_log_is_trimmed_once_every_pipeline_in_the_config_has_run() {
    let project = published("{ any = ['unconsumed', { last = 2 }] }").await;
    for (pipeline, left) in [("fast", 5), ("late", 2)] {
        assert_eq!(
            project.run(&job(pipeline)).await.exited(0).stdout,
            "a\nb\nc\nd\ne\n"
        );
        assert_eq!(retained(&project).await, left);
    }
}

#[tokio::test]
async fn dropping_unsettled_entries_is_logged_and_fails_that_durables_jobs_until_a_seek() {
    let project = published("{ last = 2 }").await;
    let fast = project.run(&job("fast")).await;
    let losses = fast.events("retention_dropped_unsettled");
    assert!(
        losses
            .iter()
            .any(|line| line["durable"] == "late" && line["entries"] == 3),
        "{}",
        fast.stderr
    );

    for _ in 0..2 {
        project.run(&job("late")).await.exited(1);
    }
    project.run(&["seek", "late", "first"]).await.exited(0);
    assert_eq!(project.run(&job("late")).await.exited(0).stdout, "d\ne\n");
}
