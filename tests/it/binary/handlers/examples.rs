//! Every handler in `examples/handlers`, with its own config, on the sample orders; and `examples/webhooks`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::job::{json_lines, pauses};
use super::lambda::path_with_venv;
use crate::support::{Finished, Process, Project, eventually};

const ORDERS: &str = include_str!("../../../../examples/orders.jsonl");
const NO_ORDER: &str = r#"{"note":"hello"}"#;

fn copy_of(folder: &str) -> Project {
    let project = Project::empty();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        if entry.path().is_file() {
            fs::copy(entry.path(), project.dir().join(entry.file_name())).unwrap();
        }
    }
    project
}

/// A copy of the folder, with `input`: the sample orders and these lines.
fn examples(more: &[&str]) -> Project {
    let project = copy_of("examples/handlers");
    project.write("input", ORDERS.to_owned() + &more.join("\n"));
    project
}

fn command(project: &Project, pipeline: &str) -> Command {
    project.command(&["run", "--pipeline", pipeline, "--input", "input"])
}

/// Runs a pipeline that must reject exactly one unit.
async fn rejecting_one(project: &Project, pipeline: &str) -> Finished {
    let run = Process::spawn(&mut command(project, pipeline)).wait().await;
    let [letter] = run.events("dead_lettered").try_into().expect(&run.stderr);
    super::job::assert_says(&letter["reason"], "not an order");
    assert_eq!(letter["attempts"], 1);
    run.exited(3)
}

/// Starts a Python server on a free port, and gives its URL too.
async fn serve(project: &Project, arguments: &[&str]) -> (Process, String) {
    let mut python = Command::new("python3");
    python.args(arguments).args(["--port", "0"]);
    let server = Process::spawn(python.current_dir(project.dir()));
    let url = eventually("the server's address", async || {
        let output = server.stdout();
        let url = output.strip_prefix("listening on ")?.strip_suffix('\n')?;
        Some(url.to_owned())
    })
    .await;
    (server, url)
}

fn saved(project: &Project, folder: &str) -> Vec<Value> {
    let files = project.path(folder).read_dir().unwrap();
    let read = |file: fs::DirEntry| serde_json::from_slice(&fs::read(file.path()).unwrap());
    let mut orders: Vec<Value> = files.map(|file| read(file.unwrap()).unwrap()).collect();
    orders.sort_by_key(|order| order["order"].to_string());
    orders
}

#[tokio::test]
async fn the_python_coprocess_loads_each_order_once() {
    let project = examples(&[NO_ORDER, ORDERS.lines().next().unwrap()]);
    rejecting_one(&project, "python-coprocess").await;
    let db = rusqlite::Connection::open(project.path("out/orders.db")).unwrap();
    let count = db.query_row("SELECT count(*) FROM orders", [], |row| row.get(0));
    assert_eq!(count, Ok(12));
}

#[tokio::test]
async fn the_node_coprocess_keeps_each_customers_latest_order() {
    let later = r#"{"order":"A-2000","customer":"Sanne de Vries"}"#;
    let project = examples(&[NO_ORDER, later]);
    rejecting_one(&project, "node-coprocess").await;
    let latest = json_lines(&format!("{ORDERS}{later}"));
    assert_eq!(saved(&project, "out/customers"), latest[1..]);
}

#[tokio::test]
async fn the_shell_coprocess_archives_every_order_once_it_can() {
    let project = examples(&[]);
    let in_the_way = project.write("out/archive", "");
    let mut run = Process::spawn(&mut command(&project, "shell-coprocess"));
    pauses(&mut run, "cannot write the archive").await;
    fs::remove_file(in_the_way).unwrap();
    run.wait().await.exited(0);

    let mut unzip = Command::new("sh");
    unzip.args(["-c", "gzip -dc out/archive/*"]);
    let unzipped = Process::spawn(unzip.current_dir(project.dir()))
        .wait()
        .await;
    let batches = json_lines(&unzipped.exited(0).stdout);
    let units = batches
        .iter()
        .flat_map(|it| it["units"].as_array().unwrap());
    let mut bodies: Vec<_> = units.map(|unit| unit["body"].as_str().unwrap()).collect();
    bodies.sort_unstable();
    assert_eq!(bodies, Vec::from_iter(ORDERS.lines()));
}

#[tokio::test]
async fn the_python_exec_prints_each_order_once_as_csv() {
    let run = rejecting_one(&examples(&[NO_ORDER]), "python-exec").await;
    assert!(
        run.stdout
            .starts_with("A-1041,Sanne de Vries,Espresso beans 1kg\n")
    );
    assert_eq!(run.stdout.lines().count(), 12);
}

#[tokio::test]
async fn the_node_exec_adds_each_orders_total() {
    let run = rejecting_one(&examples(&["not json"]), "node-exec").await;
    let orders = json_lines(&run.stdout);
    let totals = orders.iter().map(|it| it["total_cents"].as_u64().unwrap());
    assert_eq!((orders.len(), totals.sum()), (12, 60_824_u64));
}

#[tokio::test]
async fn the_shell_exec_saves_each_order_as_a_file() {
    let project = examples(&[NO_ORDER]);
    rejecting_one(&project, "shell-exec").await;
    assert_eq!(saved(&project, "out/inbox"), json_lines(ORDERS));
}

#[tokio::test]
#[ignore = "needs awslambdaric: use tests/run"]
async fn the_lambda_function_runs_with_its_failures_and_exceptions() {
    let project = examples(&[NO_ORDER, "not json, which the function does not catch"]);
    let run = Process::spawn(command(&project, "lambda").env("PATH", path_with_venv()));
    let run = run.wait().await.exited(3);
    let letters = run.events("dead_lettered");
    let mut reasons = Vec::from_iter(letters.iter().map(|it| it["reason"].as_str().unwrap()));
    reasons.sort_unstable();
    assert_eq!(
        reasons,
        [
            "the function failed with JSONDecodeError: Expecting value: line 1 column 1 (char 0)",
            "the function named it in `batchItemFailures`"
        ]
    );
    for order in json_lines(ORDERS) {
        let shipped = format!("lambda shipped {}", order["order"].as_str().unwrap());
        assert!(run.stderr.contains(&shipped), "{shipped}");
    }
}

#[tokio::test]
async fn the_webhooks_of_a_customer_that_is_down_wait_in_order_and_delay_no_others() {
    let project = copy_of("examples/webhooks");
    let (server, url) = serve(&project, &["endpoint.py"]).await;
    let got = |customer: &str| -> String {
        let (output, start) = (server.stdout(), format!("{customer} got "));
        let numbers = output
            .lines()
            .filter_map(|line| line.strip_prefix(&start)?.get(..1));
        numbers.collect()
    };
    let mut command = project.command(&["run", "--input", "events.jsonl"]);
    let mut job = Process::spawn(command.env("WEBHOOK_URL", url));
    job.until("the other customers' events", || {
        got("acme") == "123" && got("initech") == "123"
    })
    .await;
    eventually("the parked events", async || {
        let table = project.run(&["parked", "webhooks"]).await.exited(0).stdout;
        let cells: Vec<_> = table.lines().nth(1)?.split_whitespace().take(3).collect();
        (cells == ["globex", "3", "0"] && table.contains("answered 503")).then_some(())
    })
    .await;

    project.write("globex.up", "");
    let retry = ["parked", "webhooks", "--key", "globex", "--retry"];
    project.run(&retry).await.exited(0);
    job.wait().await.exited(0);
    assert_eq!(got("globex"), "123");
}
