//! `kind = "lambda"`, with AWS's own runtime client and a Powertools function.

use std::env;

use feedmill::Unit;
use serde_json::Value;

use super::job::{Job, ONE_TRY, RUN, assert_says, pauses};
use crate::support::{Finished, Process};

/// `PATH`, with the Python that `tests/brokers install lambda` has prepared in front.
pub fn path_with_venv() -> String {
    let home = || env::var("HOME").unwrap() + "/.cache";
    let cache = env::var("XDG_CACHE_HOME").unwrap_or_else(|_| home());
    format!("{cache}/feedmill/venv/bin:{}", env::var("PATH").unwrap())
}

fn function(keys: &str, settings: &str, source: &str) -> Job {
    let command = "['python3', '-m', 'awslambdaric', 'app.handler']";
    let job = Job::new(
        &format!("kind = 'lambda', command = {command}{keys}"),
        settings,
    );
    job.write("app.py", source);
    job
}

fn powertools(keys: &str, settings: &str) -> Job {
    function(keys, settings, include_str!("powertools_function.py"))
}

fn start(job: &Job) -> Process {
    Process::spawn(job.command(&RUN).env("PATH", path_with_venv()))
}

/// The lines that Powertools' logger wrote.
fn handled(run: &Finished) -> Vec<Value> {
    let parse = |line: Value| serde_json::from_str(line["message"].as_str()?).ok();
    let lines = run.events("handler_stdout").into_iter().filter_map(parse);
    lines
        .filter(|it: &Value| it["message"] == "handled")
        .collect()
}

#[tokio::test]
#[ignore = "needs awslambdaric: use tests/run"]
async fn only_the_record_that_fails_comes_again_and_the_reason_is_the_functions_own() {
    let job = powertools(", env.AWS_LAMBDA_FUNCTION_MEMORY_SIZE = '512'", "");
    let traced = Unit::new("a").with_header("x-amzn-trace-id", "Root=1-a-b");
    job.publish_units(&[traced, Unit::new("raises"), Unit::new("b")])
        .await;
    let run = start(&job).wait().await.exited(3);
    let [a, b] = handled(&run).try_into().unwrap();
    assert!(
        a["body"] == "a" && b["body"] == "b" && a["trace"] == "Root=1-a-b",
        "{a}"
    );
    assert!(
        a["function_name"] == "work" && a["function_memory_size"] == "512",
        "{a}"
    );
    assert!((1..=300_000).contains(&a["millis_left"].as_u64().unwrap()));
    assert!(run.events("lambda_restarted").is_empty());
    for words in [
        "failed with BatchProcessingError",
        "ValueError: no such customer",
    ] {
        job.assert_dead(&[("raises", words)]).await;
    }
}

#[tokio::test]
#[ignore = "needs awslambdaric: use tests/run"]
async fn a_record_that_hangs_or_crashes_the_function_is_dead_lettered_alone() {
    for (bad, keys, words) in [
        ("hangs", ", timeout = '2s'", "timed out"),
        ("crashes", "", "exited with code 9 before it replied"),
    ] {
        let job = powertools(keys, "retry = { attempts = 1, backoff = '10ms' }");
        job.publish(["a", "b", "c", "d", "e", bad]).await;
        let run = start(&job).wait().await.exited(3);
        assert_eq!(run.events("pipeline_ended")[0]["handled"], 5);
        job.assert_dead(&[(bad, words)]).await;
    }
}

#[tokio::test]
#[ignore = "needs awslambdaric: use tests/run"]
async fn each_slot_has_a_process_of_its_own_and_all_end_with_the_job() {
    let job = powertools("", "batch.size = 1\nconcurrency = 2");
    job.publish(["meets a b", "meets b a"]).await;
    start(&job).wait().await.exited(0);
    assert_ne!(job.read("a"), job.read("b"));
    for pid in [job.read("a"), job.read("b")] {
        assert!(!std::path::Path::new("/proc").join(pid).exists());
    }
}

#[tokio::test]
#[ignore = "needs awslambdaric: use tests/run"]
async fn an_init_error_pauses_with_the_functions_words_and_costs_no_attempt() {
    let source = "import psycopg_absent\ndef handler(event, context): pass";
    let job = function("", "retry = { attempts = 1, backoff = '10ms' }", source);
    job.publish(["a", "b"]).await;
    let mut run = start(&job);
    pauses(
        &mut run,
        "Runtime.ImportModuleError: Unable to import module 'app'",
    )
    .await;
    job.write("psycopg_absent.py", "");
    run.wait().await.exited(0);
}

#[tokio::test]
#[ignore = "needs awslambdaric: use tests/run"]
async fn a_start_that_outlasts_the_timeout_costs_no_attempt_and_is_not_begun_again() {
    let source = "import os, time\nprint('importing')\n\
                  while os.path.exists('app.py') and not os.path.exists('go'): time.sleep(0.02)\n\
                  def handler(event, context): pass";
    let job = function(
        ", timeout = '3s'",
        "retry = { attempts = 1, backoff = '10ms' }",
        source,
    );
    job.publish(["a"]).await;
    let mut run = start(&job);
    pauses(&mut run, "still starting").await;
    job.write("go", "");
    assert_eq!(run.wait().await.exited(0).events("handler_stdout").len(), 1);
}

#[tokio::test]
#[ignore = "needs awslambdaric: use tests/run"]
async fn a_huge_error_or_response_fails_its_record_alone() {
    let source = "def handler(event, context):\n  body = event['Records'][0]['body']\n  \
                  if body == 'error': raise KeyError('x' * 700_000)\n  \
                  if body == 'response': return 'x' * (16 << 20)";
    let job = function("", &format!("batch.size = 1\n{ONE_TRY}"), source);
    job.publish(["error", "response", "fine"]).await;
    start(&job).wait().await.exited(3);
    job.assert_dead(&[("error", "KeyError: 'xxx"), ("response", "16 MiB")])
        .await;
}

#[tokio::test]
async fn a_runtime_that_answers_another_event_or_none_acknowledges_nothing() {
    let job = Job::new(
        "kind = 'lambda', command = ['node', 'runtime.mjs']",
        ONE_TRY,
    );
    job.write(
        "runtime.mjs",
        r#"const api = `http://${process.env.AWS_LAMBDA_RUNTIME_API}/2018-06-01/runtime/invocation`;
        await (await fetch(`${api}/next`)).text();
        console.log((await fetch(`${api}/other/response`, { method: "POST", body: "null" })).status);
        await fetch(`${api}/next`);"#,
    );
    job.publish(["a"]).await;
    assert_says(
        &job.ends(3).await.events("handler_stdout")[0]["message"],
        "400",
    );
    job.assert_dead(&[("a", "before it had answered")]).await;
}
