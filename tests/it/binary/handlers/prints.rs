//! What a process prints besides its answer: stray lines on stdout, and errors on stderr.

use feedmill::Unit;

use super::job::{Job, ONE_TRY, assert_says, json_lines};

const COPROCESS: &str = "kind = 'coprocess'";
const BY_FD: &str = "kind = 'coprocess', reply = 'fd'";
const COUNTS: &str = r#"echo '{"ok":3,"failed":0}'"#;

/// A loop that runs `prints` for each batch, and then replies with this redirection.
fn serving(prints: &str, redirect: &str) -> String {
    format!(
        r#"while read -r line; do
            printf '%s\n' "$line" >> batches; {prints}; echo "${{line%%,*}}}}" {redirect}
        done"#
    )
}

#[tokio::test]
async fn with_a_reply_descriptor_all_of_stdout_is_log() {
    let prints = format!(r#"{COUNTS}; echo '{{"batch":1,"error":"no"}}'; printf unfinished"#);
    let script = serving(&prints, r#">&"$FEEDMILL_REPLY_FD""#);
    let job = Job::script(BY_FD, &format!("batch.size = 1\n{ONE_TRY}"), &script);
    job.publish(["a", "b"]).await;
    let run = job.ends(0).await;
    assert_eq!(job.lines("batches").len(), 2);
    let logged = run.events("handler_stdout");
    assert_eq!(logged[0]["message"], r#"{"ok":3,"failed":0}"#);
}

#[tokio::test]
async fn on_the_reply_descriptor_nonsense_and_an_exit_acknowledge_nothing() {
    let script = r#"read -r line; case $line in *nonsense*) echo hello >&3; hold never ;; esac"#;
    let job = Job::script(BY_FD, &format!("batch.size = 1\n{ONE_TRY}"), script);
    job.publish(["nonsense", "exit"]).await;
    job.ends(3).await;
    job.assert_dead(&[("nonsense", "not valid"), ("exit", "before it replied")])
        .await;
}

#[tokio::test]
async fn a_print_that_spoils_a_reply_names_the_cure() {
    for (prints, timeout) in [(COUNTS, "5m"), ("printf unfinished", "300ms")] {
        let handler = format!("{COPROCESS}, timeout = '{timeout}'");
        let job = Job::script(&handler, ONE_TRY, &serving(prints, ""));
        job.publish(["a"]).await;
        job.ends(3).await;
        job.assert_dead(&[("a", r#"`reply = "fd"`"#)]).await;
    }
}

#[tokio::test]
async fn what_a_process_prints_before_it_says_that_it_is_ready_is_log() {
    let start = format!(r#"{COUNTS}; {COUNTS}; printf 'half\n{{"feedmill":"ready"}}\n'"#);
    let script = format!("{start}; {}", serving(":", ""));
    let settings = format!("batch.size = 1\nconcurrency = 4\n{ONE_TRY}");
    let job = Job::script(COPROCESS, &settings, &script);
    // The last does not fit in a pipe, so its process prints while the batch is being written.
    job.publish(["a", "b", "c", &"d".repeat(1 << 20)]).await;
    let run = job.ends(0).await;
    assert!(run.events("coprocess_restarted").is_empty());
    assert_says(&run.events("handler_stdout")[0]["message"], "failed");
}

#[tokio::test]
async fn a_first_reply_is_known_by_its_number_wherever_that_stands() {
    // A line that is taken for a print is given up once the process says that it is ready.
    let script = r#"read -r line; echo '{"failed":[],"batch":1}'; echo '{"feedmill":"ready"}'"#;
    let job = Job::script(COPROCESS, ONE_TRY, script);
    job.publish(["a"]).await;
    assert!(job.ends(0).await.events("handler_stdout").is_empty());
}

#[tokio::test]
async fn under_order_a_batch_says_which_units_share_a_key() {
    let job = Job::script(COPROCESS, "order_by.json = '/k'", &serving(":", ""));
    let keys = ["7", "8", "7", "9", "8"].map(|key| Unit::new(format!(r#"{{"k":{key}}}"#)));
    job.publish_units(&keys).await;
    job.ends(0).await;
    let order = &json_lines(&job.read("batches"))[0]["order"];
    assert_eq!(order.to_string(), "[0,1,0,3,1]");
}

#[tokio::test]
async fn the_reason_of_a_node_handler_that_throws_is_the_errors_own_line() {
    let job = Job::new(
        "kind = 'exec', command = ['node', 'handler.js', '{}']",
        ONE_TRY,
    );
    job.write(
        "handler.js",
        r#"const how = process.argv[2];
        if (how === "throws") throw new TypeError("no total\nand more");
        if (how === "rejects") require("node:fs/promises").readFile("absent");
        if (how === "logs") { console.error(Object.assign(new Error("locked"), { code: 7 })); process.exit(1); }"#,
    );
    job.publish(["throws", "rejects", "logs"]).await;
    job.ends(3).await;
    job.assert_dead(&[
        ("throws", "code 1: TypeError: no total"),
        ("rejects", "Error: ENOENT"),
        ("logs", "code 1: Error: locked"),
    ])
    .await;
}
