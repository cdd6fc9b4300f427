//! The same handlers in both languages, under the binary.

use std::fs;

use serde_json::Value;

use super::in_repository;
use crate::support::{Finished, Project};

#[derive(Clone, Copy, Debug)]
enum Sdk {
    Python,
    Node,
}

/// Runs `code` on the lines. `handler` and `pipeline` are further keys of those tables.
async fn run(
    sdk: Sdk,
    code: &str,
    (handler, pipeline): (&str, &str),
    lines: &str,
) -> (Project, Finished) {
    let (program, script, source, copy) = match sdk {
        Sdk::Python => (
            "python3",
            "h.py",
            "python/feedmill/__init__.py",
            "feedmill.py",
        ),
        Sdk::Node => ("node", "h.mjs", "node/feedmill.mjs", "feedmill.mjs"),
    };
    let project = Project::new(&format!(
        "feeds.in.kind = 'local'
         [pipelines.load]
         feed = 'in'
         retry = {{ attempts = 2, backoff = '10ms' }}
         {pipeline}
         [pipelines.load.handler]
         kind = 'coprocess'
         command = ['{program}', '{script}']
         {handler}"
    ));
    fs::copy(in_repository("sdk").join(source), project.path(copy)).unwrap();
    project.write(script, code);
    project.write("input", lines);
    let finished = project.run(&["run", "--input", "input"]).await;
    (project, finished)
}

/// The reason and the attempts of each dead letter, sorted.
fn letters(run: &Finished) -> Vec<String> {
    let show = |it: &Value| format!("{} ({})", it["reason"].as_str().unwrap(), it["attempts"]);
    let mut letters = Vec::from_iter(run.events("dead_lettered").iter().map(show));
    letters.sort();
    letters
}

const PYTHON_NOISE: &str = r#"
import ctypes, os, feedmill
print('{"ok":3,"failed":0}', flush=True)
print("at import", end="", flush=True)
libc = ctypes.CDLL(None)

def handle(unit):
    print('{"batch":1}')
    libc.puts(b'{"failed":0}')
    libc.fflush(None)
    os.system("""echo '{"batch":999}'; printf child""")
    with open("handled", "a") as handled:
        print(unit.body, file=handled)

feedmill.serve(handle)
"#;

const NODE_NOISE: &str = r#"
import { appendFileSync, writeSync } from "node:fs";
import { execSync } from "node:child_process";
import feedmill from "./feedmill.mjs";
console.log('{"ok":3,"failed":0}');
process.stdout.write("at import");

feedmill.serve((unit) => {
  console.log('{"batch":1}');
  writeSync(1, '{"failed":0}\n');
  execSync(`echo '{"batch":999}'; printf child`, { stdio: "inherit" });
  appendFileSync("handled", `${unit.body}\n`);
});
"#;

#[tokio::test]
async fn no_print_is_taken_for_a_reply_and_each_reaches_the_log() {
    for (sdk, code) in [(Sdk::Python, PYTHON_NOISE), (Sdk::Node, NODE_NOISE)] {
        for reply in ["", "reply = 'fd'"] {
            let (project, run) = run(sdk, code, (reply, "batch.size = 2"), "a\nb\nc\n").await;
            let log = run.exited(0).stderr;
            assert_eq!(project.read("handled"), "a\nb\nc\n", "{sdk:?} {reply}");
            assert!(!log.contains(r#""level":"warn""#), "{log}");
            assert!(log.contains("at import") && log.contains(":999}"), "{log}");
        }
    }
}

const PYTHON_ANSWERS: &str = r#"
import asyncio, feedmill
seen = set()

async def handle(unit):
    await asyncio.sleep(0)
    is_new = unit.id not in seen
    seen.add(unit.id)
    if unit.body == "bad": raise feedmill.Reject("never")
    if unit.body == "bug": raise TypeError("oops")
    if unit.body == "down" and is_new: raise feedmill.Unavailable("no database", after=0.01)
    if unit.body == "later" and is_new: raise feedmill.Retry("locked", after=0.01)
    return {"got": unit.body, "first": is_new}

async def handle_all(units):
    return await asyncio.gather(*map(handle, units), return_exceptions=True)
"#;

const NODE_ANSWERS: &str = r#"
import feedmill from "./feedmill.mjs";
const seen = new Set();

async function handle(unit) {
  const isNew = !seen.has(unit.id);
  seen.add(unit.id);
  if (unit.body === "bad") throw new feedmill.Reject("never");
  if (unit.body === "bug") throw new TypeError("oops");
  if (unit.body === "down" && isNew) throw new feedmill.Unavailable("no database", { after: 0.01 });
  if (unit.body === "later" && isNew) throw new feedmill.Retry("locked", { after: 0.01 });
  return { got: unit.body, first: isNew };
}

const handle_all = (units) => units.map(handle);
"#;

#[tokio::test]
async fn exceptions_are_answers_and_returned_values_are_results() {
    let output = "output = { file = 'out', order = 'input' }";
    for (sdk, code) in [(Sdk::Python, PYTHON_ANSWERS), (Sdk::Node, NODE_ANSWERS)] {
        for (form, pipeline) in [
            ("serve(handle)", ""),
            ("serve(handle)", output),
            ("serve_batch(handle_all)", output),
        ] {
            let code = format!("{code}\nfeedmill.{form}");
            let lines = "é\nbad\nlater\nbug\ndown\n";
            let (project, run) = run(sdk, &code, ("", pipeline), lines).await;
            assert_eq!(
                letters(&run.exited(3)),
                ["TypeError: oops (2)", "never (1)"]
            );
            let results = [
                r#"{"got":"é","first":true}"#,
                r#"{"got":"later","first":false}"#,
                r#"{"got":"down","first":false}"#,
            ];
            let count = if pipeline.is_empty() { 0 } else { 3 };
            assert_eq!(project.lines("out"), results[..count], "{sdk:?} {form}");
        }
    }
}

const PYTHON_ORDER: &str = r#"
import feedmill

def handle(unit):
    with open("calls", "a") as calls:
        print(unit.body["name"], file=calls)
    if unit.body["name"] == "a1" and unit.attempt == 1:
        raise OSError("not yet")

feedmill.serve(handle)
"#;

const NODE_ORDER: &str = r#"
import { appendFileSync } from "node:fs";
import { serve } from "./feedmill.mjs";

serve(({ body, attempt }) => {
  appendFileSync("calls", `${body.name}\n`);
  if (body.name === "a1" && attempt === 1) throw new Error("not yet");
});
"#;

#[tokio::test]
async fn the_rest_of_a_failed_key_is_skipped_only_under_order_by() {
    let line = |name: &str| format!("{{\"key\":\"{}\",\"name\":\"{name}\"}}\n", &name[..1]);
    let lines = ["a1", "b1", "a2", "b2"].map(line).concat();
    for (sdk, code) in [(Sdk::Python, PYTHON_ORDER), (Sdk::Node, NODE_ORDER)] {
        for (order, of_a) in [
            ("order_by = { json = '/key' }", ["a1", "a1", "a2"]),
            ("", ["a1", "a2", "a1"]),
        ] {
            let pipeline = format!("batch = {{ size = 4, wait = '1s' }}\n{order}");
            let (project, run) = run(sdk, code, ("body = 'json'", &pipeline), &lines).await;
            run.exited(0);
            let calls = project.lines("calls").into_iter();
            let (a, b): (Vec<_>, Vec<_>) = calls.partition(|name| name.starts_with('a'));
            assert_eq!(a, of_a, "{sdk:?} {order}");
            assert_eq!(b, ["b1", "b2"]);
        }
    }
}

const PYTHON_ALL_OR_NOTHING: &str = r#"
import feedmill

def load(units):
    if any(unit.body == "bad" for unit in units):
        raise feedmill.Reject("never")
    with open("loaded", "a") as loaded:
        loaded.writelines(unit.body + "\n" for unit in units)

feedmill.serve_batch(load)
"#;

const NODE_ALL_OR_NOTHING: &str = r#"
import { appendFileSync } from "node:fs";
import { Reject, serveBatch } from "./feedmill.mjs";

serveBatch((units) => {
  if (units.some((unit) => unit.body === "bad")) throw new Reject("never");
  appendFileSync("loaded", units.map((unit) => `${unit.body}\n`).join(""));
});
"#;

#[tokio::test]
async fn a_batch_that_is_rejected_whole_loses_only_the_unit_at_fault() {
    for (sdk, code) in [
        (Sdk::Python, PYTHON_ALL_OR_NOTHING),
        (Sdk::Node, NODE_ALL_OR_NOTHING),
    ] {
        let (project, run) = run(sdk, code, ("", ""), "a\nb\nbad\nc\nd\n").await;
        assert_eq!(letters(&run.exited(3)), ["never (1)"]);
        let mut loaded = project.lines("loaded");
        loaded.sort();
        assert_eq!(loaded, ["a", "b", "c", "d"]);
    }
}
