//! `coprocess`: the batch object, the reply object, and the life of the processes.

use std::time::{Duration, Instant};

use feedmill::Unit;
use serde_json::{Value, json};

use super::job::{Job, assert_says, json_lines, pauses, sorted};
use crate::support::{Signal, bodies};

const KIND: &str = "kind = 'coprocess'";

/// A script that notes each batch in `batches` and then runs `answer`,
/// in which `reply FIELDS` prints a reply to that batch.
fn serving(answer: &str) -> String {
    format!(
        r#"echo $$ >> started
        reply() {{ printf '%s%s}}\n' "${{line%%,*}}" "${{1:+,$1}}"; }}
        while IFS= read -r line; do
            printf '%s\n' "$line" >> batches
            {answer}
        done"#
    )
}

/// Each batch as `body:attempt`, with spaces between its units.
fn batches(job: &Job) -> Vec<String> {
    let unit = |unit: &Value| format!("{}:{}", unit["body"].as_str().unwrap(), unit["attempt"]);
    let batch = |batch: &Value| {
        let units: Vec<_> = batch["units"]
            .as_array()
            .unwrap()
            .iter()
            .map(unit)
            .collect();
        units.join(" ")
    };
    json_lines(&job.read("batches")).iter().map(batch).collect()
}

#[tokio::test]
async fn one_process_takes_every_batch_and_is_told_of_the_end_by_its_stdin() {
    let script = serving("reply") + "; touch goodbye";
    let job = Job::script(KIND, "batch.size = 2", &script);
    job.publish(["a", "b", "c", "d", "e"]).await;
    assert_eq!(job.ends(0).await.stdout, "");
    assert_eq!(batches(&job), ["a:1 b:1", "c:1 d:1", "e:1"]);
    let second = &json_lines(&job.read("batches"))[1];
    assert!(second["batch"] == 2 && second["pipeline"] == "work");
    assert_eq!(second["units"][1]["index"], 1);
    assert_eq!(job.lines("started").len(), 1);
    assert!(job.path("goodbye").exists());
}

#[tokio::test]
async fn the_first_process_starts_before_any_unit_and_each_slot_gets_its_own() {
    let meet = r#"[ "$(wc -l < batches)" -ge 3 ] && touch met; hold met; reply"#;
    let job = Job::script(KIND, "batch.size = 1\nconcurrency = 3", &serving(meet));
    let mut run = job.spawn(&["run", "--until", "sealed"]);
    run.until("the first process", || job.lines("started").len() == 1)
        .await;
    job.publish(bodies(12)).await;
    job.run(&["seal", "units"]).await.exited(0);
    run.wait().await.exited(0);
    assert_eq!((job.lines("started").len(), batches(&job).len()), (3, 12));
}

#[tokio::test]
async fn body_picks_the_form_in_which_a_body_comes() {
    let pretty = "{\n\"n\": 12345678901234567890.10}";
    for (form, expected, code) in [
        (
            "text",
            [r#""body":"{\n\"n\": 1234"#, r#""body_base64":"/w==""#],
            0,
        ),
        (
            "base64",
            [r#""body_base64":"ewoibiI6"#, r#""body_base64":"/w==""#],
            0,
        ),
        ("json", [r#""body":{ "n": 12345678901234567890.10}"#; 2], 3),
    ] {
        let job = Job::script(&format!("{KIND}, body = '{form}'"), "", &serving("reply"));
        job.publish([pretty.as_bytes(), b"\xff"]).await;
        job.ends(code).await;
        let [batch] = job.lines("batches").try_into().unwrap();
        assert!(expected.iter().all(|it| batch.contains(it)), "{batch}");
        if form == "json" {
            job.assert_dead(&[("\u{fffd}", "not JSON")]).await;
        }
    }
}

#[tokio::test]
async fn a_reply_names_the_units_that_failed_and_the_rest_are_done() {
    let answer = r#"case $line in
        '{"batch":1,'*) reply '"failed":[{"index":3,"verdict":"reject","reason":"no such customer"},{"index":1}]' ;;
        *) reply '"failed":[{"index":0,"verdict":"retry","reason":"row locked"}]' ;;
        esac"#;
    let job = Job::script(KIND, "", &serving(answer));
    job.publish(["a", "b", "c", "d"]).await;
    job.ends(3).await;
    assert_eq!(batches(&job), ["a:1 b:1 c:1 d:1", "b:2"]);
    job.assert_dead(&[("b", "row locked"), ("d", "no such customer")])
        .await;
}

#[tokio::test]
async fn after_takes_the_place_of_the_backoff() {
    for fields in [
        r#""failed":[{"index":0,"after":"1s"}]"#,
        r#""unavailable":"busy","after":"1s""#,
    ] {
        let answer = format!("if [ -e once ]; then reply; else touch once; reply '{fields}'; fi");
        let job = Job::script(KIND, "", &serving(&answer));
        job.publish(["a"]).await;
        let began = Instant::now();
        job.ends(0).await;
        assert!(began.elapsed() >= Duration::from_secs(1));
        assert_eq!(batches(&job).len(), 2);
    }
}

#[tokio::test]
async fn error_splits_the_batch_and_keeps_the_process() {
    let answer = r#"case $line in *'"bad"'*) reply '"error":"deadlock"' ;; *) reply ;; esac"#;
    let job = Job::script(KIND, "", &serving(answer));
    job.publish(["a", "b", "bad", "c"]).await;
    job.ends(3).await;
    assert_eq!(
        sorted(&batches(&job).join("\n")),
        [
            "a:1 b:1",
            "a:1 b:1 bad:1 c:1",
            "bad:1",
            "bad:1 c:1",
            "bad:2",
            "c:1"
        ]
    );
    job.assert_dead(&[("bad", "deadlock")]).await;
    assert_eq!(job.lines("started").len(), 1);
}

#[tokio::test]
async fn unavailable_pauses_the_pipeline_and_counts_no_attempt() {
    let answer = r#"if [ -e mended ]; then reply; else reply '"unavailable":"db is down"'; fi"#;
    let job = Job::script(KIND, "", &serving(answer));
    job.publish(["a"]).await;
    let mut run = job.start();
    pauses(&mut run, "db is down").await;
    run.until("some probes", || job.lines("batches").len() > 3)
        .await;
    job.write("mended", "");
    run.wait().await.exited(0);
    assert!(batches(&job).iter().all(|batch| batch == "a:1"));
}

#[tokio::test]
async fn a_reply_that_makes_no_sense_acknowledges_nothing() {
    let cases = [
        (r#"reply '"faild":[]'"#, "unknown field"),
        (
            r#"reply '"failed":[{"index":1}]'"#,
            "index 1 in a batch of 1",
        ),
        (r#"reply '"failed":[{"index":-1}]'"#, "invalid value"),
        (r#"reply '"failed":[{"index":0},{"index":0}]'"#, "twice"),
        (
            r#"reply '"failed":[{"index":0,"verdict":"done"}]'"#,
            "unknown variant",
        ),
        (
            r#"reply '"failed":[{"index":0,"after":"soon"}]'"#,
            "not a duration",
        ),
        (r#"reply '"failed":[0]'"#, "an object with `index`"),
        (r#"reply '"failed":[{"index":0'"#, "EOF"),
        (r#"echo '{"batch":999}'"#, "for batch 999"),
        (r#"echo '{"batch":"1"}'"#, "invalid type"),
        (r#"echo '{"failed":[]}'"#, "no `batch`"),
        (r#"printf '%s' "${line%%,*}"; exit"#, "EOF"),
        (
            r#"printf '%s,"error":"' "${line%%,*}"; head -c 17000000 /dev/zero"#,
            "16 MiB",
        ),
    ];
    let arms = cases.iter().enumerate();
    let arms = arms.map(|(n, (answer, _))| format!("*unit-{n:04}*) {answer} ;;\n"));
    let script = serving(&format!("case $line in {} esac", String::from_iter(arms)));
    let settings = "batch.size = 1\nbreaker = false\nretry = { attempts = 1 }";
    let job = Job::script(KIND, settings, &script);
    let units = bodies(cases.len());
    job.publish(&units).await;
    job.ends(3).await;
    let dead = units
        .iter()
        .zip(cases)
        .map(|(unit, (_, why))| (&**unit, why));
    job.assert_dead(&dead.collect::<Vec<_>>()).await;
    // A process that has lost track of the protocol is not used again.
    assert_eq!(job.lines("started").len(), cases.len());
}

#[tokio::test]
async fn a_second_reply_is_never_taken_for_the_next_batchs() {
    let answer = r#"case $line in
        *'"a"'*) reply; reply ;;
        *) reply '"failed":[{"index":0,"verdict":"reject","reason":"its own reply"}]' ;;
        esac"#;
    let job = Job::script(KIND, "batch.size = 1", &serving(answer));
    job.publish(["a", "b"]).await;
    job.ends(3).await;
    job.assert_dead(&[("b", "its own reply")]).await;
}

#[tokio::test]
async fn other_output_is_logged_and_a_reply_may_have_a_mark_and_crlf() {
    let answer = r#"echo loading; echo '{"level":"info"}'; echo careful >&2
        printf '\357\273\277%s}\r\n' "${line%%,*}""#;
    let job = Job::script(KIND, "", &serving(answer));
    job.publish(["a"]).await;
    let run = job.ends(0).await;
    let messages = |event| {
        let lines = run.events(event).into_iter();
        Value::from_iter(lines.map(|line| line["message"].clone()))
    };
    assert_eq!(
        messages("handler_stdout"),
        json!(["loading", r#"{"level":"info"}"#])
    );
    assert_eq!(messages("handler_stderr"), json!(["careful"]));
}

#[tokio::test]
async fn only_the_units_that_crash_the_process_are_dead_lettered() {
    let answer = r#"case $line in
        *unit-0005*) echo 'out of memory' >&2; kill -KILL $$ ;;
        *unit-0030*) exit 0 ;;
        *) reply ;;
        esac"#;
    let job = Job::script(KIND, "", &serving(answer));
    job.publish(bodies(40)).await;
    assert_eq!(job.ends(3).await.events("pipeline_ended")[0]["handled"], 38);
    job.assert_dead(&[
        ("unit-0005", "signal 9 before it replied: out of memory"),
        ("unit-0030", "code 0 before it replied"),
    ])
    .await;
}

#[tokio::test]
async fn a_process_that_exits_between_batches_is_replaced_and_no_unit_is_blamed() {
    let settings = "batch.size = 1\nretry = { attempts = 1 }";
    let job = Job::script(KIND, settings, &serving("reply; exit"));
    job.publish(["a", "b", "c"]).await;
    let run = job.ends(0).await;
    assert_eq!(batches(&job), ["a:1", "b:1", "c:1"]);
    assert_eq!(run.events("coprocess_restarted").len(), 2);
}

#[tokio::test]
async fn a_program_that_dies_as_it_starts_fails_the_job_and_no_unit_is_blamed() {
    let script = "echo 'No module named psycopg' >&2; exit 1";
    // Fewer units than would open the breaker by their failures alone.
    let job = Job::script(KIND, "breaker.fail_after = '2s'", script);
    job.publish(bodies(3)).await;
    let run = job.ends(1).await;
    assert_says(&run.events("pipeline_ended")[0]["message"], "psycopg");
    assert_eq!(job.left().await, 3);
    job.assert_dead(&[]).await;
}

#[tokio::test]
async fn a_reply_before_the_batch_was_read_acknowledges_nothing() {
    let script = r#"head -c 1 > /dev/null; echo '{"batch":1}'; hold never"#;
    let job = Job::script(KIND, "retry = { attempts = 1 }", script);
    let body = "x".repeat(2 << 20);
    job.publish([&body]).await;
    job.ends(3).await;
    job.assert_dead(&[(&body, "before it had read the batch")])
        .await;
}

#[tokio::test]
async fn under_order_the_units_behind_a_failure_come_again_after_it() {
    let answer =
        r#"case $line in '{"batch":1,'*) reply '"failed":[{"index":1}]' ;; *) reply ;; esac"#;
    let job = Job::script(KIND, "order_by = 'key'", &serving(answer));
    let unit = |body: &'static str| Unit::new(body).with_key(&body[..1]);
    job.publish_units(&["a1", "a2", "b1", "a3"].map(unit)).await;
    job.ends(0).await;
    let batches = batches(&job);
    assert_eq!(batches[0], "a1:1 a2:1 b1:1 a3:1");
    assert_eq!(batches[1..].join(" "), "a2:2 a3:1");
}

#[tokio::test]
async fn a_stop_lets_the_running_batch_finish() {
    let job = Job::script(KIND, "[shutdown]\ngrace = '5m'", &serving("hold go; reply"));
    job.publish(["a", "b"]).await;
    let mut run = job.spawn(&["run"]);
    run.until("the batch", || job.path("batches").exists())
        .await;
    run.signal(Signal::TERM);
    run.event("pipeline_stopping").await;
    job.write("go", "");
    run.wait().await.exited(0);
    assert_eq!(job.left().await, 0);
}
