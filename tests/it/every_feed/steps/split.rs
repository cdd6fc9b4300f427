//! One job that uses each step, through a killed worker and a redrive.

use std::io::Write;

use crate::every_feed::e2e::job::{Job, has_leases};
use crate::support::{Kind, Signal};

const STEPS: &str = r#"decode = ["sns"]
transform = '.[]'
filter = '. != 0'
dedupe = { by = { json = "/n" }, window = "1h" }"#;

pub async fn units_are_split_filtered_and_deduplicated_and_a_redrive_mends_the_rest(kind: Kind) {
    let lease = if has_leases(kind) { "lease = '3s'" } else { "" };
    let job = Job::new(kind, &format!("{STEPS}\n{lease}")).await;
    let config = std::fs::File::options()
        .append(true)
        .open(job.project.path("feedmill.toml"));
    writeln!(config.unwrap(), "\n[store]\nkind = 'local'").unwrap();
    let bodies = [
        r#"{"Type":"Notification","TopicArn":"arn","Message":"[{\"n\":1},0,{\"n\":2}]"}"#,
        r#"[{"n":2},"poison",{"n":3}]"#,
        "[]",
        "4",
    ];
    job.fill(&bodies.map(String::from)).await;
    job.start_and_hold().await.stop(Signal::KILL).await;
    job.release();
    job.run().await.exited(3);
    assert_eq!(job.handled(), [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#]);
    let mut dead = job.dead_bodies().await;
    // The kill may come between a letter and the settlement of its source.
    dead.dedup();
    assert_eq!(dead, ["4", "poison"]);

    let mend = r#"if . == 4 then [{n: 4}] else {n: 5} end"#;
    job.project
        .run(&["redrive", "work", "--transform", mend])
        .await
        .exited(0);
    assert_eq!(job.handled()[3..], [r#"{"n":4}"#, r#"{"n":5}"#]);
}
