//! Units that take a step past a limit, among good ones.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::{WORK, handled, letters, project, publish, work};
use crate::support::{Process, wrapped};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn each_bomb_alone_is_rejected_in_bounded_memory() {
    let project = project(
        r#"decode = ["base64", "gzip"]
        transform = '''
          if .text then .text | fromjson
          elif .outputs then repeat("x" * 1e6)
          elif .width then "x" * .width
          elif .depth then def f: 1 + f; f
          elif .copies then [range(.copies) | "x" * 1e7]
          else .good end'''"#,
    );
    let deep = "[".repeat(100_000);
    let bombs = [
        (
            gzip(&"0".repeat(1 << 20)).repeat(2000),
            "decode: the body is over 64 MiB",
        ),
        (gzip(&deep), "nested over 512"),
        (gzip(&format!(r#"{{"text":"{deep}"}}"#)), "nested over 512"),
        (
            gzip(r#"{"outputs":true}"#),
            "its outputs come to over 64 MiB",
        ),
        (gzip(r#"{"width":1e10}"#), "a string is over 64 MiB"),
        (gzip(r#"{"depth":true}"#), "recurses too deeply"),
        (gzip(r#"{"copies":1e9}"#), "over 256 MiB of memory"),
    ];
    let mut lines = String::new();
    for (number, (bomb, _)) in bombs.iter().enumerate() {
        for body in [bomb, &gzip(&format!(r#"{{"good":{number}}}"#))] {
            lines += &(BASE64_STANDARD.encode(body) + "\n");
        }
    }
    publish(&project, &lines).await;

    // The steps' stack of 256 MiB counts as data.
    let caps = [
        "prlimit",
        &format!("--data={}", 768 << 20),
        "--cpu=20",
        "--",
    ];
    let mut command = wrapped(&caps, &project.command(&WORK));
    let worker = Process::spawn(command.env("TOKIO_WORKER_THREADS", "2"));
    worker.wait().await.exited(3);
    assert_eq!(handled(&project), ["0", "1", "2", "3", "4", "5", "6"]);
    let dead = letters(&project).await;
    assert_eq!(dead.len(), bombs.len());
    for (letter, (bomb, expected)) in dead.iter().zip(&bombs) {
        let reason = letter["headers"]["feedmill-reason"].as_str().unwrap();
        assert!(reason.contains(expected), "{reason}");
        assert!(letter["body"] == BASE64_STANDARD.encode(bomb));
    }
}

#[tokio::test]
async fn a_program_that_outlasts_the_lease_loses_no_unit_to_another_worker() {
    let project = project("lease = '3s'\nstep_timeout = '4s'\nfilter = 'last(range(.)) > 0'");
    publish(&project, "2\n1e18\n3\n").await;
    let other = project.spawn(&["run", "--until", "empty"]);
    let log = work(&project, 3).await.stderr + &other.wait().await.exited(3).stderr;
    assert_eq!(handled(&project), ["2", "3"]);
    assert_eq!(letters(&project).await.len(), 1);
    assert!(log.contains("filter: it ran for over 4s"), "{log}");
}
