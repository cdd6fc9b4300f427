//! Steps with dead letters, redrives and parking.

use serde_json::Value;

use super::{WORK, counts, handled, json_lines, letters, project, project_with, publish, work};
use crate::support::Signal;

const SPLIT: &str = "transform = '.items[]'\nfilter = '. != \"skip\"'";

fn header<'a>(letter: &'a Value, name: &str) -> &'a str {
    letter["headers"][format!("feedmill-{name}")]
        .as_str()
        .unwrap()
}

#[tokio::test]
async fn the_handler_sees_each_output_with_its_own_id_and_its_sources_headers() {
    let handler = "handler = { kind = 'file', path = 'out', format = 'jsonl' }";
    let keys = "decode = 'base64'\ntransform = '.[] | [., $key, $headers.h]'\nfilter = '.[0] != 2'";
    let project = project_with(handler, keys);
    let unit = r#"{"body":"WzEsMiwzXQ==","key":"k","headers":{"h":"v"}}"#;
    let publish = ["publish", "in", "--format", "jsonl"];
    project.run_with_input(&publish, unit).await.exited(0);
    let source = json_lines(&project.run(&["peek", "in"]).await.stdout).remove(0);
    work(&project, 0).await;

    let seen = json_lines(&project.read("out"));
    assert_eq!(seen.len(), 2);
    for (unit, (place, body)) in seen
        .iter()
        .zip([(0, r#"[1,"k","v"]"#), (2, r#"[3,"k","v"]"#)])
    {
        assert_eq!(
            unit["id"],
            format!("{}#p.{place}", source["id"].as_str().unwrap())
        );
        assert_eq!(unit["body"], body);
        for same in ["key", "headers", "timestamp"] {
            assert_eq!(unit[same], source[same]);
        }
    }
    assert_eq!(counts(&project, ["handled", "filtered"]), [2, 1]);
}

#[tokio::test]
async fn a_letter_is_the_unit_as_its_stage_saw_it_and_a_redrive_goes_on_from_there() {
    let project = project(SPLIT);
    let broken = r#"{"items":"private"}"#;
    publish(
        &project,
        &format!("{broken}\n{{\"items\":[\"a\",\"bad\",\"skip\"]}}\n{{\"items\":[]}}"),
    )
    .await;
    let log = work(&project, 3).await.stderr;
    assert_eq!(
        counts(&project, ["handled", "filtered", "dead_lettered"]),
        [1, 2, 2]
    );
    assert!(
        log.contains("transform: the program failed") && !log.contains("private"),
        "{log}"
    );

    let dead = letters(&project).await;
    let stages = Vec::from_iter(
        dead.iter()
            .map(|it| (header(it, "stage"), it["body"].as_str().unwrap())),
    );
    assert_eq!(stages, [("steps", broken), ("handler", "bad")]);
    assert!(
        header(&dead[0], "reason").contains(r#"cannot use "private""#),
        "{dead:?}"
    );
    assert!(header(&dead[1], "id").ends_with(":1#p.1"), "{dead:?}");

    project.write("mended", "");
    project.run(&["redrive", "p"]).await.exited(3);
    assert_eq!(handled(&project), ["a", "bad"]);
    let mend = [
        "redrive",
        "p",
        "--transform",
        ".items |= [., \"skip\", \"z\"]",
    ];
    project.run(&mend).await.exited(0);
    assert_eq!(handled(&project), ["a", "bad", "private", "z"]);
    assert_eq!(letters(&project).await.len(), 0);
}

#[tokio::test]
async fn a_letter_that_a_redrives_transform_does_not_mend_stays_as_it_was() {
    let project = project("");
    publish(&project, r#"{"v":"bad"}"#).await;
    work(&project, 3).await;
    let before = letters(&project).await;
    for (program, code, said) in [
        ("empty", 3, "gave none"),
        ("1, 2", 3, "gave several"),
        (".v.x", 3, "--transform: the program failed"),
        (r#""still bad""#, 3, "65"),
        (".v |", 2, "column 5"),
    ] {
        let run = project.run(&["redrive", "p", "--transform", program]).await;
        let log = run.exited(code).stderr;
        assert!(log.contains(said), "{program}: {log}");
        assert_eq!(letters(&project).await, before, "{program}");
    }
    let mend = ["redrive", "p", "--transform", r#".v = "good""#];
    project.run(&mend).await.exited(0);
    assert_eq!(handled(&project), [r#"{"v":"good"}"#]);
}

#[tokio::test]
async fn a_parked_output_outlasts_a_kill_and_meets_neither_the_steps_nor_its_siblings_again() {
    let project = project(&format!("{SPLIT}\nretry.schedule = ['1h']"));
    publish(&project, r#"{"items":["a","later-1","b","later-2"]}"#).await;
    let worker = project.spawn(&WORK);
    crate::support::eventually("the source to be settled", async || {
        let status = json_lines(&project.run(&["status", "--json"]).await.stdout).pop()?;
        let pipeline = &status["pipelines"][0];
        (pipeline["parked"] == 2 && pipeline["in_flight"] == 0).then_some(())
    })
    .await;
    worker.stop(Signal::KILL).await;

    project.write("mended", "");
    project.run(&["parked", "p", "--retry"]).await.exited(0);
    work(&project, 0).await;
    assert_eq!(handled(&project), ["a", "b", "later-1", "later-2"]);
}
