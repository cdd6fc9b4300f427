//! The ways to get an SDK: `pip install`, `npm install` and `feedmill init`.

use super::{in_repository, succeed};
use crate::support::{Process, Project};

/// The first block of code in this language in the SDK's README.
fn readme(sdk: &str, language: &str) -> String {
    let text = std::fs::read_to_string(in_repository(&format!("sdk/{sdk}/README.md"))).unwrap();
    let (_, rest) = text.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}

async fn the_readmes_handler_runs(project: &Project, sdk: &str) {
    let pipeline = "feeds.in.kind = 'local'\n[pipelines.load]\nfeed = 'in'\n";
    project.write("feedmill.toml", pipeline.to_owned() + &readme(sdk, "toml"));
    project.write("input", "one\n");
    let mut command = project.command(&["run", "--input", "input"]);
    let run = Process::spawn(command.env("PYTHONPATH", "site")).wait();
    let log = run.await.exited(0).stderr;
    assert!(log.contains("loading one"), "{log}");
}

#[tokio::test]
async fn the_python_sdk_passes_its_own_tests() {
    let words = ["python3", "-m", "unittest", "discover", "-s", "tests"];
    let report = succeed(&in_repository("sdk/python"), &words).await.stderr;
    assert!(!report.contains("Ran 0 tests"), "{report}");
}

#[tokio::test]
async fn the_node_sdk_passes_its_own_tests() {
    let words = ["node", "--test", "test/feedmill.test.mjs"];
    succeed(&in_repository("sdk/node"), &words).await;
}

#[tokio::test]
#[ignore = "needs pip and its registry, for the build backend: use tests/run"]
async fn pip_installs_the_python_sdk_with_its_types() {
    let project = Project::empty();
    let sdk = in_repository("sdk/python");
    let install = ["python3", "-m", "pip", "install", "--target", "site"];
    let words = [&install[..], &[sdk.to_str().unwrap()]].concat();
    succeed(project.dir(), &words).await;
    assert!(project.path("site/feedmill/py.typed").exists());
    project.write("handler.py", readme("python", "python"));
    the_readmes_handler_runs(&project, "python").await;
}

#[tokio::test]
#[ignore = "needs npm: use tests/run"]
async fn npm_installs_the_node_sdk_with_its_types() {
    let project = Project::empty();
    project.write("package.json", "{}");
    let sdk = in_repository("sdk/node");
    let install = ["npm", "install", "--install-links", "--offline"];
    let words = [&install[..], &[sdk.to_str().unwrap()]].concat();
    succeed(project.dir(), &words).await;
    let installed = project.path("node_modules/feedmill");
    assert!(installed.join("feedmill.d.mts").exists() && !installed.join("test").exists());
    project.write("handler.mjs", readme("node", "js"));
    the_readmes_handler_runs(&project, "node").await;
}

#[tokio::test]
async fn init_starts_a_project_whose_job_and_test_run_with_nothing_installed() {
    for (language, test) in [
        ("python", &["python3", "-m", "unittest"][..]),
        ("node", &["node", "--test"]),
    ] {
        let project = Project::empty();
        let init = ["init", "--lang", language];
        let printed = project.run(&init).await.exited(0).stdout;
        let next: Vec<_> = printed.lines().last().unwrap().split_whitespace().collect();
        let log = project.run(&next[1..]).await.exited(0).stderr;
        assert_eq!(log.matches("handled order 100").count(), 3, "{log}");
        let tested = succeed(project.dir(), test).await;
        assert!(tested.stdout.contains("handled order 1"), "{tested:#?}");
    }
}
