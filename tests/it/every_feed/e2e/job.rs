//! A project with one pipeline, whose handler records its units and can be held up.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use serde_json::Value;

use crate::support::{Finished, Kind, Process, Project, Proxy, Site};

const RUN: [&str; 5] = ["run", "--until", "sealed", "--report", "report.json"];

/// moto slows to a crawl beyond a few hundred messages, so SQS gets the smaller size.
pub fn scaled<T>(kind: Kind, full: T, on_moto: T) -> T {
    match kind {
        Kind::Sqs | Kind::Fifo => on_moto,
        _ => full,
    }
}

/// Whether its broker takes a unit back after a time.
pub fn has_leases(kind: Kind) -> bool {
    !kind.is_rabbitmq_stream() && !matches!(kind, Kind::Quorum(_) | Kind::Classic(_))
}

pub struct Job {
    pub project: Project,
    pub site: Site,
    /// Between the binary and the feed's broker, if there is one.
    proxy: Option<Proxy>,
    dead: Site,
}

impl Job {
    /// A job with these further pipeline keys, which replace the defaults. Its dead letters are local.
    pub async fn new(kind: Kind, keys: &str) -> Self {
        Self::on(Site::new(kind).await, Site::new(Kind::Local).await, keys)
    }

    /// A job whose dead letters are of the same kind as its feed.
    pub async fn with_like_dead_letters(kind: Kind) -> Self {
        Self::on(Site::new(kind).await, Site::new(kind).await, "")
    }

    pub fn on(site: Site, dead: Site, keys: &str) -> Self {
        let (site, dead) = (site.strict(), dead.strict());
        let proxy = (site.kind != Kind::Local).then(|| site.proxy());
        let mut pipeline = format!("feed = '{}'\n{keys}\n", site.name);
        let mut defaults = vec![
            format!("dead_letters = '{}'", dead.name),
            "batch = { size = 10, wait = '20ms' }".into(),
            "handler = { kind = 'exec', format = 'lines', command = ['sh', 'handler.sh'] }".into(),
        ];
        defaults.retain(|default| {
            let key = default.split(' ').next().unwrap();
            !keys.lines().any(|line| line.trim().starts_with(key))
        });
        pipeline += &defaults.join("\n");
        // moto's counts never lag. RabbitMQ's do, but only after a restart.
        if site.feed().terms().lag.is_some() {
            pipeline += "\nend.window = '1s'\nend.interval = '1s'";
        }
        let project = Project::new(&format!(
            "state_dir = '{}'\n{}{}[pipelines.work]\n{pipeline}",
            site.state.path().display(),
            (proxy.as_ref()).map_or_else(|| site.toml(""), |proxy| site.toml_behind(proxy)),
            dead.toml(&dead.url),
        ));
        project.write("handler.sh", include_str!("handler.sh"));
        project.write("picky.awk", include_str!("picky.awk"));
        Self {
            project,
            site,
            proxy,
            dead,
        }
    }

    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("a feed with a broker")
    }

    pub async fn seal(&self) {
        self.project.run(&["seal", &self.site.name]).await.exited(0);
    }

    /// Publishes these bodies and seals the feed.
    pub async fn fill(&self, bodies: &[String]) {
        self.site.produce(bodies).await;
        self.seal().await;
    }

    /// Starts a worker that runs until the feed is sealed and drained.
    pub fn start(&self) -> Process {
        // In a process group of its own, as a shell would start it.
        Process::spawn(self.project.command(&RUN).process_group(0))
    }

    /// Like [`start`](Self::start), with a handler that takes this long over each batch.
    pub fn start_slow(&self, time: Duration) -> Process {
        let seconds = time.as_secs().to_string();
        Process::spawn(self.project.command(&RUN).env("HANDLER_SECONDS", seconds))
    }

    pub async fn run(&self) -> Finished {
        self.start().wait().await
    }

    /// Starts a worker, and returns once its handler has a batch, which it keeps until [`release`](Self::release).
    pub async fn start_and_hold(&self) -> Process {
        self.project.write("gate", "");
        let mut worker = self.start();
        worker.until("a batch", || !self.started().is_empty()).await;
        worker
    }

    pub fn release(&self) {
        std::fs::remove_file(self.project.path("gate")).unwrap();
    }

    /// The units that a handler was given, sorted.
    pub fn started(&self) -> Vec<String> {
        self.sorted("started")
    }

    /// The units that a handler finished, sorted.
    pub fn handled(&self) -> Vec<String> {
        self.sorted("handled")
    }

    /// The last run's report on the pipeline.
    pub fn report(&self) -> Value {
        let mut report: Value = serde_json::from_str(&self.project.read("report.json")).unwrap();
        report["pipelines"][0].take()
    }

    pub async fn dead_letters(&self) -> Vec<Value> {
        let peek = ["peek", &self.dead.name, "--all"];
        self.project
            .run(&peek)
            .await
            .exited(0)
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The bodies of the dead letters, sorted.
    pub async fn dead_bodies(&self) -> Vec<String> {
        let body = |letter: &Value| letter["body"].as_str().unwrap().to_owned();
        let mut bodies: Vec<_> = self.dead_letters().await.iter().map(body).collect();
        bodies.sort();
        bodies
    }

    fn sorted(&self, file: &str) -> Vec<String> {
        let mut lines = self.project.lines(file);
        lines.sort();
        lines
    }
}
