//! A copy of a recipe's folder, in which the commands of its README run.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::{Finished, Process, Project};

pub struct Recipe {
    project: Project,
    folder: String,
    variables: Vec<(&'static str, String)>,
}

impl Recipe {
    /// The copy has the Python SDK where the checkout has it.
    pub fn copy(name: &str) -> Self {
        let (project, folder) = (Project::empty(), format!("examples/{name}"));
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        for part in [folder.as_str(), "sdk/python/feedmill"] {
            let entries = walkdir::WalkDir::new(root.join(part)).into_iter();
            // Someone may have run the recipe in the checkout.
            let is_source = |name: &str| !matches!(name, "state" | "out" | ".feedmill");
            let sources = entries.filter_entry(|it| is_source(&it.file_name().to_string_lossy()));
            for file in sources.map(Result::unwrap).filter(|it| it.path().is_file()) {
                let name = file.path().strip_prefix(root).unwrap().to_str().unwrap();
                project.write(name, fs::read(file.path()).unwrap());
            }
        }
        Self {
            project,
            folder,
            variables: Vec::new(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.project.path(&self.folder).join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Sets a variable for the commands that follow.
    pub fn set(&mut self, name: &'static str, value: impl Into<String>) {
        self.variables.push((name, value.into()));
    }

    /// Starts a line of shell in the folder, with the built binary on its `PATH` and as bare
    /// an environment as cron gives.
    pub fn start(&self, line: &str) -> Process {
        let binaries = Path::new(env!("CARGO_BIN_EXE_feedmill")).parent().unwrap();
        let path = format!("{}:{}", binaries.display(), env::var("PATH").unwrap());
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(self.path(""));
        command.env_clear().env("PATH", path);
        command.env("HOME", self.project.dir());
        command.envs(self.variables.iter().cloned());
        Process::spawn(command.stdin(Stdio::null()))
    }

    pub async fn run(&self, line: &str) -> Finished {
        self.start(line).wait().await
    }

    /// Runs each command of the README's `console` blocks. It must succeed, and print what is shown.
    pub async fn follow_readme(&self) -> Vec<Finished> {
        let readme = self.read("README.md");
        let blocks = readme.split("```console").skip(1);
        let blocks = blocks.map(|rest| rest.split_once("\n```").unwrap().0);
        let mut runs = Vec::new();
        for step in blocks.flat_map(|block| block.split("\n$ ").skip(1)) {
            let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
            let run = self.run(line).await;
            let found = (run.code, run.stdout.trim_end());
            assert_eq!(found, (Some(0), shown), "$ {line}\n{}", run.stderr);
            runs.push(run);
        }
        assert!(runs.len() > 1, "the README has too few commands");
        runs
    }
}
