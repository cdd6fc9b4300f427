//! The README's first command, on a copy of the files that it uses.

use crate::support::{Finished, Project};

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
