//! The README's first commands and the tutorial, run as their pages show them.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{Finished, Process, Project, Signal, eventually, free_port};

const ORDERS: &str = include_str!("../../../examples/orders.jsonl");
const CONFIG: &str = "config/quickstart.toml";

fn clone_with(orders: &str) -> Project {
    let project = Project::empty();
    project.write(CONFIG, include_str!("../../../config/quickstart.toml"));
    project.write("examples/orders.jsonl", orders);
    let handler = include_str!("../../../examples/price_orders.sh");
    project.write("examples/price_orders.sh", handler);
    project
}

async fn quickstart(project: &Project) -> Finished {
    let arguments = ["run", "-c", CONFIG, "--input", "examples/orders.jsonl"];
    project.run(&arguments).await
}

/// The lines that begin with `start`, with single spaces between their words.
fn rows(table: &str, start: &str) -> Vec<String> {
    let squeezed = |row: &str| row.split_whitespace().collect::<Vec<_>>().join(" ");
    let rows = table.lines().filter(|row| row.starts_with(start));
    rows.map(squeezed).collect()
}

fn names(project: &Project, folder: &str) -> Vec<String> {
    let entries = project.path(folder).read_dir().unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[tokio::test]
async fn it_prices_every_order_each_time_and_leaves_only_what_git_ignores() {
    let project = clone_with(ORDERS);
    let table = quickstart(&project).await.exited(0).stdout;
    let orders = rows(&table, "A-");
    assert_eq!(orders.len(), ORDERS.lines().count());
    assert_eq!(
        orders[0],
        "A-1041 Sanne de Vries 2 Espresso beans 1kg 49.00 3.95 52.95"
    );
    assert_eq!(
        rows(&table, "TOTAL"),
        ["TOTAL 12 orders 608.24 65.55 673.79"]
    );
    assert_eq!(quickstart(&project).await.exited(0).stdout, table);

    assert_eq!(names(&project, "."), [".feedmill", "config", "examples"]);
    assert_eq!(names(&project, "config"), ["quickstart.toml"]);
    assert_eq!(names(&project, "examples").len(), 2);
    let mut ignored = include_str!("../../../.gitignore").lines();
    assert!(ignored.any(|line| line == "/.feedmill"));
}

#[tokio::test]
async fn a_bad_order_is_set_aside_and_the_configs_comments_say_how_to_go_on() {
    let project = clone_with(&ORDERS.replace(r#""quantity":6"#, r#""quantity":"six""#));
    let table = quickstart(&project).await.exited(3).stdout;
    assert_eq!(rows(&table, "A-").len(), 11);

    let dead = project.run(&["peek", "-c", CONFIG, "orders-dead"]).await;
    assert_eq!(dead.stdout.lines().count(), 1);
    assert!(dead.stdout.contains("its quantity is not a whole number"));

    let purge = ["purge", "-c", CONFIG, "orders-dead", "--yes"];
    project.run(&purge).await.exited(0);
    project.write("examples/orders.jsonl", ORDERS);
    let table = quickstart(&project).await.exited(0).stdout;
    assert_eq!(rows(&table, "A-").len(), 12);
}

/// Each fenced block of a page, as its language and its text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.map(|block| block.split_once('\n').unwrap())
}

/// Each command of a `console` block, and the lines that it is shown to print.
fn commands(block: &str) -> impl Iterator<Item = (&str, Vec<&str>)> {
    let steps = block.strip_prefix("$ ").unwrap().split("\n$ ");
    steps.map(|step| {
        let mut lines = step.lines();
        (lines.next().unwrap(), lines.collect())
    })
}

/// A `…` within a line stands for any text.
fn is_line(shown: &str, printed: &str) -> bool {
    let Some((start, rest)) = shown.split_once('…') else {
        return shown == printed;
    };
    printed.strip_prefix(start).is_some_and(|printed| {
        (0..=printed.len()).any(|at| printed.get(at..).is_some_and(|end| is_line(rest, end)))
    })
}

/// A line of only `…` stands for any number of lines.
fn are_lines(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        (["…", rest @ ..], _) => (0..=printed.len()).any(|at| are_lines(rest, &printed[at..])),
        ([first, rest @ ..], [line, later @ ..]) => is_line(first, line) && are_lines(rest, later),
        _ => shown.is_empty() && printed.is_empty(),
    }
}

/// Runs a line of shell on a terminal, since that is where a reader sees it. A dumb one gets no
/// colours and no progress bars. The error is the screen, if it is not as shown.
async fn type_in(project: &Project, line: &str, shown: &[&str]) -> Result<Finished, String> {
    let binaries = Path::new(env!("CARGO_BIN_EXE_feedmill")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), env::var("PATH").unwrap());
    let mut command = Command::new("script");
    command.args(["-qec", line, "/dev/null"]).env_clear();
    command.envs([("PATH", path.as_str()), ("TERM", "dumb")]);
    command.env("HOME", project.dir());
    command.current_dir(project.dir()).stdin(Stdio::null());
    let run = Process::spawn(&mut command).wait().await;
    if are_lines(shown, &Vec::from_iter(run.stdout.lines())) {
        Ok(run)
    } else {
        Err(format!("$ {line}\n{}", run.stdout))
    }
}

#[tokio::test]
async fn the_readme_shows_what_its_commands_print() {
    let project = clone_with(ORDERS);
    let readme = blocks(include_str!("../../../README.md"));
    let consoles = readme.filter(|(language, _)| *language == "console");
    let mut codes = Vec::new();
    for (line, shown) in consoles.flat_map(|(_, block)| commands(block)) {
        let run = type_in(&project, line, &shown).await;
        codes.push(run.unwrap_or_else(|screen| panic!("{screen}")).code);
    }
    assert_eq!(codes, [0, 0, 3, 0].map(Some));
}

#[tokio::test]
async fn the_tutorial_goes_as_its_page_says() {
    let page = include_str!("../../../docs/tutorial.md");
    let page = page.replace(":9464", &format!(":{}", free_port()));
    let project = Project::empty();
    let mut daemon = None;
    for (language, block) in blocks(&page) {
        match language {
            "console" => {
                for (line, shown) in commands(block) {
                    let run = async || type_in(&project, line, &shown).await;
                    // A reader is slower than the daemon, and this test may not be.
                    let run = if line.starts_with("feedmill health") {
                        eventually(line, async || run().await.ok()).await
                    } else {
                        run().await.unwrap_or_else(|screen| panic!("{screen}"))
                    };
                    run.exited(0);
                }
            }
            // The second terminal.
            "sh" => {
                let arguments = block.strip_prefix("feedmill ").unwrap().split_whitespace();
                daemon = Some(project.spawn(&Vec::from_iter(arguments)));
            }
            // A file, which its first line names.
            _ => {
                let name = block.lines().next().unwrap().strip_prefix("# ").unwrap();
                project.write(name, block);
            }
        }
    }
    daemon.unwrap().stop(Signal::INT).await.exited(0);
    assert_eq!(project.lines("invoices.txt").len(), 6);
}
