//! `feedmill try` with the handlers that keep a process or a connection.

use serde_json::{Value, json};

use super::http::server::{Server, ok, status};
use super::job::{Job, assert_says, json_lines};

/// Tries `good`, `bad` and `good`, and returns what is said of the first two.
async fn tried(job: &Job, failure: &str) -> (Value, Value) {
    let run = job.run_with_input(&["try", "work", "--json"], "good\nbad\ngood\n");
    let [good, bad, again] = json_lines(&run.await.exited(3).stdout).try_into().unwrap();
    let outcomes = [&good, &bad, &again].map(|it| it["outcome"].as_str().unwrap());
    assert_eq!(outcomes, ["done", failure, "done"]);
    assert!(!job.path("state").exists() && !job.path("out").exists());
    (good, bad)
}

#[tokio::test]
async fn a_coprocess_is_started_once_and_its_results_are_shown() {
    let script = r#"echo >> starts
        while read -r line; do case $line in
            *bad*) echo "${line%%,*}"',"failed":[{"index":0,"verdict":"reject","reason":"no good"}]}' ;;
            *) echo "${line%%,*}"',"results":[{"index":0,"body":"made"}]}' ;;
        esac; done"#;
    let job = Job::script("kind = 'coprocess'", "", script);
    let (good, bad) = tried(&job, "rejected").await;
    assert_eq!(good["results"], json!([{"body": "made"}]));
    assert_eq!(bad["reason"], "no good");
    assert_eq!(job.read("starts"), "\n");
}

#[tokio::test]
async fn an_endpoint_gives_its_response_as_the_result() {
    let server = Server::new(|it| match it.text() {
        "good" => ok("made"),
        _ => status(422),
    })
    .await;
    let job = server.job("", "output.file = 'out'");
    let (good, bad) = tried(&job, "rejected").await;
    assert_eq!(good["results"], json!([{"body": "made"}]));
    assert_says(&bad["reason"], "422");
    assert_eq!(server.requests().len(), 3);
}

#[tokio::test]
async fn a_lambda_function_gives_its_own_error() {
    let job = Job::new("kind = 'lambda', command = ['python3', 'runtime.py']", "");
    job.write(
        "runtime.py",
        r#"import http.client, json, os
api = http.client.HTTPConnection(os.environ["AWS_LAMBDA_RUNTIME_API"])
while True:
    api.request("GET", "/2018-06-01/runtime/invocation/next")
    event = api.getresponse()
    path = "/2018-06-01/runtime/invocation/" + event.headers["Lambda-Runtime-Aws-Request-Id"]
    if json.load(event)["Records"][0]["body"] == "good":
        api.request("POST", path + "/response", "null")
    else:
        api.request("POST", path + "/error", '{"errorType":"KeyError","errorMessage":"total"}')
    api.getresponse().read()
"#,
    );
    let (_, bad) = tried(&job, "failed").await;
    assert_says(&bad["reason"], "KeyError: total");
}
