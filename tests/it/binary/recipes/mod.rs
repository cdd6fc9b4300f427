//! The recipes in `examples/`. Each test follows the README, and then checks what its prose claims.

mod recipe;

use std::fs;
use std::path::Path;

use serde_json::Value;

use self::recipe::Recipe;
use crate::support::{Process, eventually};

/// The counts of each pipeline in a report.
fn pipelines(recipe: &Recipe, report: &str) -> Value {
    serde_json::from_str::<Value>(&recipe.read(report)).unwrap()["pipelines"].take()
}

#[test]
fn the_index_lists_every_recipe() {
    let index = include_str!("../../../../docs/recipes.md");
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    for entry in examples.read_dir().unwrap().map(Result::unwrap) {
        let link = format!("(../examples/{})", entry.file_name().display());
        assert!(entry.path().is_file() || index.contains(&link), "{link}");
    }
}

#[tokio::test]
async fn s3_notifications_become_rows() {
    let recipe = Recipe::copy("s3-to-database");
    recipe.follow_readme().await;

    let again = "feedmill run --input notifications.jsonl --report report";
    recipe.run(again).await.exited(0);
    let counts = &pipelines(&recipe, "report")[0];
    let counts = ["handled", "filtered", "duplicate"].map(|name| &counts[name]);
    assert_eq!(counts, [0, 3, 4]);
}

async fn api(recipe: &mut Recipe, options: &str) -> Process {
    let server = recipe.start(&format!("exec python3 api.py --port 0 {options}"));
    let url = eventually("the API's address", async || {
        let output = server.stdout();
        let url = output.strip_prefix("listening on ")?.strip_suffix('\n')?;
        Some(url.to_owned())
    });
    recipe.set("API_URL", url.await);
    server
}

#[tokio::test]
async fn each_record_is_looked_up_once() {
    let mut recipe = Recipe::copy("enrich-from-an-api");
    let server = api(&mut recipe, "").await;
    recipe.follow_readme().await;
    assert_eq!(server.stderr().matches("GET /cities").count(), 6);
}

#[tokio::test]
async fn an_api_with_a_lower_limit_gives_the_same_file() {
    let mut recipe = Recipe::copy("enrich-from-an-api");
    let _server = api(&mut recipe, "--limit 2").await;
    recipe.follow_readme().await;
}

#[tokio::test]
async fn three_stages_give_one_verdict() {
    Recipe::copy("split-transform-load").follow_readme().await;
}

#[tokio::test]
async fn a_folder_is_resumed_with_only_what_has_not_succeeded() {
    let recipe = Recipe::copy("folder-of-files");
    let first = recipe.follow_readme().await.remove(0).stderr;
    assert!(first.contains("tills/berlin.txt"), "{first}");
    assert!(first.contains("a line is not an amount"), "{first}");

    let afresh = "feedmill each tills/ --output totals.csv -- sh total.sh {} {/.}";
    recipe.run(afresh).await.exited(0);
    assert_eq!(
        recipe.read("totals.csv"),
        "amsterdam,15.70\nberlin,18.00\ncork,9.99\nmilton keynes,30.00\n"
    );
}

/// The command that follows the last `lead` in a scheduler's file, moved to the copy.
fn scheduled(recipe: &Recipe, file: &str, lead: &str) -> String {
    let text = recipe.read(file);
    let command = text.rsplit_once(lead).unwrap().1.trim_end();
    assert!(!command.contains('%'), "both schedulers would replace it");
    let folder = recipe.path("");
    let command = command.replace("/opt/nightly-job/", folder.to_str().unwrap());
    format!("cd / && {command}")
}

#[tokio::test]
async fn cron_is_silent_after_a_good_night_and_mails_the_log_of_a_bad_one() {
    let recipe = Recipe::copy("nightly-job");
    recipe.follow_readme().await;
    let night = scheduled(&recipe, "crontab", "0 2 * * * ");
    let good = recipe.run(&night).await;
    assert_eq!(good.stdout + &good.stderr, "");

    for export in ["true", "echo half; exit 1"] {
        recipe.write("export.sh", export);
        let mail = recipe.run(&night).await.stdout;
        assert!(mail.contains("error"), "{export}: {mail}");
    }
    assert_eq!(recipe.read("state/orders.jsonl").lines().count(), 9);
}

#[tokio::test]
async fn the_systemd_job_writes_only_to_its_state_directory() {
    let mut recipe = Recipe::copy("nightly-job");
    let state = recipe.path("var");
    fs::create_dir(&state).unwrap();
    recipe.set("STATE_DIRECTORY", state.to_str().unwrap());
    recipe.set("FEEDMILL_CONFIG", "/etc/feedmill/nightly.toml");
    let night = scheduled(&recipe, "override.conf", "ExecStart=");
    recipe.run(&night).await.exited(0);
    assert_eq!(pipelines(&recipe, "var/report.json")[0]["handled"], 3);
    assert_eq!(recipe.read("var/orders.jsonl").lines().count(), 3);
    assert!(!recipe.path("state").exists());
}

#[tokio::test]
async fn a_replay_does_its_range_and_leaves_the_live_pipeline_alone() {
    let recipe = Recipe::copy("replay-an-hour");
    recipe.follow_readme().await;
    let last_hour = r#"feedmill replay convert --from "1h ago" --output last-hour.txt"#;
    recipe.run(last_hour).await.exited(0);
    assert_eq!(recipe.read("last-hour.txt").lines().count(), 4);
    recipe.run("feedmill run --until caught-up").await.exited(0);
    assert_eq!(
        recipe.read("euros.txt"),
        "p1 90.00\np2 1800.00\np3 2700.00\np4 360.00\n"
    );
}
