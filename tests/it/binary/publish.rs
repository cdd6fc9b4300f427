//! `publish`, `seal` and `unseal`, through the binary.

use std::io::Write;
use std::process::Stdio;

use feedmill::Feed;
use feedmill::feed::{LocalFeed, LocalOptions};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{Process, Project, Signal, closed_port};

const CONFIG: &str = r#"
    feeds.in.kind = "local"
    [pipelines.copy]
    feed = "in"
    handler = { kind = "file", path = "out.jsonl", format = "jsonl" }
"#;

/// Takes the feed's units, as unit objects.
async fn drain(project: &Project) -> Vec<Value> {
    project.write("out.jsonl", "");
    project.run(&["run", "--until", "empty"]).await.exited(0);
    project
        .lines("out.jsonl")
        .iter()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

async fn bodies(project: &Project) -> Vec<String> {
    drain(project)
        .await
        .iter()
        .map(|unit| unit["body"].as_str().unwrap().to_owned())
        .collect()
}

async fn marker(project: &Project) -> Option<String> {
    let status = project.run(&["status", "--json"]).await.exited(0);
    let status: Value = serde_json::from_str(&status.stdout).unwrap();
    status["pipelines"][0]["marker"].as_str().map(String::from)
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[tokio::test]
async fn a_file_gives_the_same_units_however_it_was_saved() {
    let project = Project::new(CONFIG);
    let formats = [
        ("lines", " é1", "𝄞2 "),
        ("jsonl", r#"{"body":" é1"}"#, r#"{"body":"𝄞2 "}"#),
    ];
    for (format, a, b) in formats {
        let windows = format!("\u{feff}{a}\r\n{b}\r\n");
        let saved = [
            format!("{a}\n{b}\n").into_bytes(),
            format!("{a}\n{b}").into_bytes(),
            format!("\n{a}\n \t\r\n\n{b}\n\n").into_bytes(),
            format!("\u{feff}{a}\r\r\n\u{feff}{b}\r").into_bytes(),
            utf16(&windows, u16::to_le_bytes),
            utf16(&windows, u16::to_be_bytes),
            windows.into_bytes(),
        ];
        for bytes in &saved {
            project
                .run_with_input(&["publish", "in", "--format", format], bytes)
                .await
                .exited(0);
        }
        assert_eq!(
            bodies(&project).await,
            [" é1", "𝄞2 "].repeat(saved.len()),
            "{format}"
        );
    }
}

#[tokio::test]
async fn ambiguous_input_is_refused_with_its_line_and_not_sealed() {
    let project = Project::new(CONFIG);
    let cut_short = [
        utf16("\u{feff}one\ntwo", u16::to_le_bytes),
        vec![0x3d, 0xd8],
    ]
    .concat();
    let cases: [(&str, &[u8], &str, &str); 5] = [
        (
            "lines",
            b"one\n\ntwo\rthree\n",
            "line 3: it holds a carriage return",
            "1 unit confirmed",
        ),
        (
            "lines",
            &utf16("one\ntwo\n", u16::to_le_bytes),
            "line 1: it looks like UTF-16",
            "0 units",
        ),
        (
            "lines",
            &cut_short,
            "line 2: it is damaged UTF-16",
            "1 unit",
        ),
        (
            "lines",
            b"\x1f\x8b\x08\x00 more",
            "line 1: the input is compressed",
            "0 units",
        ),
        (
            "jsonl",
            b"{\"body\":\"one\"}\n{\"total\":12}\n",
            "line 2: a unit object has",
            "1 unit",
        ),
    ];
    for (format, input, cause, count) in cases {
        let arguments = ["publish", "in", "--seal", "--format", format];
        let stderr = project
            .run_with_input(&arguments, input)
            .await
            .exited(1)
            .stderr;
        assert!(stderr.contains(cause) && stderr.contains(count), "{stderr}");
        assert_eq!(marker(&project).await, None);
    }
    assert_eq!(bodies(&project).await, ["one"; 3]);
}

#[tokio::test]
async fn input_that_is_empty_or_one_document_gets_a_warning() {
    let project = Project::new(CONFIG);
    for (input, warnings) in [
        ("\n", 1),
        ("[\n1\n]", 1),
        ("```json\n1\n```", 1),
        ("[1]\n[\n", 0),
    ] {
        let published = project
            .run_with_input(&["publish", "in"], input)
            .await
            .exited(0);
        assert_eq!(
            published.events("input_doubtful").len(),
            warnings,
            "{input:?}"
        );
    }
}

#[tokio::test]
async fn raw_input_is_one_unit_byte_for_byte() {
    let project = Project::new(CONFIG);
    project
        .run_with_input(&["publish", "in", "--format", "raw"], b"\xff\xfea\r\n\nb\n")
        .await
        .exited(0);
    let units = drain(&project).await;
    assert_eq!(
        (units.len(), &units[0]["body_base64"]),
        (1, &json!("//5hDQoKYgo="))
    );
}

#[tokio::test]
async fn flags_give_headers_and_a_key_to_units_that_lack_them() {
    let project = Project::new(CONFIG);
    let input = r#"{"body":"a"}
                   {"body":"b","key":"own","headers":{"tenant":"own"}}"#;
    let arguments = [
        "publish",
        "in",
        "--format",
        "jsonl",
        "--key",
        "k",
        "--header",
        "tenant=x=1",
    ];
    project.run_with_input(&arguments, input).await.exited(0);
    let labels = drain(&project)
        .await
        .into_iter()
        .map(|unit| json!([unit["key"], unit["headers"]]));
    assert_eq!(
        labels.collect::<Value>(),
        json!([["k", {"tenant": "x=1"}], ["own", {"tenant": "own"}]])
    );
}

#[tokio::test]
async fn the_marker_says_when_it_was_sealed() {
    let project = Project::new(&format!("state_dir = 'state'\n{CONFIG}"));
    project.write("in.txt", "a");
    for command in [&["publish", "in", "in.txt", "--seal"][..], &["seal", "in"]] {
        let before = Timestamp::now();
        project.run(command).await.exited(0);
        let feed = LocalFeed::new("in", LocalOptions::new(project.path("state")));
        let sealed = feed.marker().await.unwrap().unwrap().sealed.unwrap();
        assert!((before..=Timestamp::now()).contains(&sealed), "{sealed}");
    }
}

#[tokio::test]
async fn many_chunks_arrive_once_and_in_order() {
    let project = Project::new(CONFIG);
    let lines: Vec<_> = (0..7_000).map(|n| format!("{n:0>40}")).collect();
    project.write("in.txt", lines.join("\n"));
    let published = project
        .run(&["publish", "in", "in.txt", "--seal", "--run", "r1"])
        .await
        .exited(0);
    assert_eq!(published.events("published")[0]["units"], 7_000);
    assert_eq!(marker(&project).await.as_deref(), Some("r1"));
    assert_eq!(bodies(&project).await, lines);
}

#[tokio::test]
async fn a_slow_producers_line_goes_out_at_once_and_a_signal_does_not_seal() {
    let project = Project::new(CONFIG);
    project.run(&["seal", "in", "--run", "old"]).await.exited(0);
    let (reader, mut writer) = std::io::pipe().unwrap();
    let publisher = Process::spawn(
        project
            .command(&["publish", "in", "--seal"])
            .stdin(Stdio::from(reader)),
    );
    let mut worker = project.spawn(&["run"]);
    writer.write_all(b"a\nhalf a li").unwrap();
    worker
        .until("the first line", || project.lines("out.jsonl").len() == 1)
        .await;

    let stopped = publisher.stop(Signal::TERM).await.exited(4);
    assert!(
        stopped.stderr.contains("1 unit confirmed"),
        "{}",
        stopped.stderr
    );
    worker.stop(Signal::TERM).await.exited(0);
    assert_eq!(marker(&project).await, None);
}

#[tokio::test]
async fn a_commands_output_is_sealed_only_if_it_exits_0() {
    let project = Project::new(CONFIG);
    let publish = async |script| {
        project
            .run(&["publish", "in", "--seal", "--", "sh", "-c", script])
            .await
    };
    publish("printf 'a\\nb'").await.exited(0);
    assert!(marker(&project).await.is_some());

    let failed = publish("printf 'c\\nhalf a li'; exit 7").await.exited(1);
    assert!(
        failed.stderr.contains("exit status: 7"),
        "{}",
        failed.stderr
    );
    assert_eq!(marker(&project).await, None);
    assert_eq!(bodies(&project).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn wrong_usage_leaves_the_marker_alone() {
    let project = Project::new(CONFIG);
    project.run(&["seal", "in", "--run", "r1"]).await.exited(0);
    let wrong: [&[&str]; 6] = [
        &["publish", "in", "missing.txt"],
        &["publish", "in", "."],
        &["publish", "in", "--", "./missing"],
        &["publish", "inn"],
        &["publish", "in", "--header", "no-value"],
        &["seal", "in", "--run", "two\nlines"],
    ];
    for arguments in wrong {
        project.run(arguments).await.exited(2);
    }
    assert_eq!(marker(&project).await.as_deref(), Some("r1"));
    project.run(&["unseal", "in"]).await.exited(0);
    assert_eq!(marker(&project).await, None);
}

#[cfg(feature = "jetstream")]
#[tokio::test]
async fn a_broker_that_stays_down_fails_the_publish() {
    let url = format!("nats://127.0.0.1:{}", closed_port());
    let project = Project::new(&format!(
        "feeds.in = {{ kind = 'jetstream', url = '{url}', stream = 's' }}"
    ));
    let failed = project
        .run_with_input(&["publish", "in", "--unreachable-after", "300ms"], "a\n")
        .await
        .exited(1);
    assert!(!failed.events("publish_retrying").is_empty());
    assert!(
        failed
            .stderr
            .contains("gave up after 300ms; 0 units confirmed"),
        "{}",
        failed.stderr
    );
}
