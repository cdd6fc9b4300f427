//! A project with one pipeline, whose handler records its units and can be held up.

use std::time::Duration;

use serde_json::Value;

use crate::support::{Finished, Kind, Process, Project, Proxy, Site};

const RUN: [&str; 5] = ["run", "--until", "sealed", "--report", "report.json"];

pub struct Job {
    pub project: Project,
    pub site: Site,
    /// Between the binary and the feed's broker, if there is one.
    proxy: Option<Proxy>,
    dead: Site,
}

impl Job {
    /// A job with these further pipeline keys, whose dead letters are local.
    pub async fn new(kind: Kind, keys: &str) -> Self {
        Self::on(Site::new(kind).await, Site::new(Kind::Local).await, keys)
    }

    /// A job whose dead letters are of the same kind as its feed.
    pub async fn with_like_dead_letters(kind: Kind) -> Self {
        Self::on(Site::new(kind).await, Site::new(kind).await, "")
    }

    pub fn on(site: Site, dead: Site, keys: &str) -> Self {
        let proxy = (site.kind != Kind::Local).then(|| Proxy::to(&site.url));
        // moto's counts never lag. RabbitMQ's do, but only after a restart.
        let window = match site.feed().terms().lag {
            Some(_) => "end.window = '1s'\nend.interval = '250ms'",
            None => "",
        };
        let project = Project::new(&format!(
            "state_dir = '{state}'\n{feed}{dead_feed}
            [pipelines.work]
            feed = '{name}'
            dead_letters = '{dead_name}'
            batch = {{ size = 10, wait = '20ms' }}
            handler = {{ kind = 'exec', format = 'lines', command = ['sh', 'handler.sh'] }}
            {window}\n{keys}",
            state = site.state.path().display(),
            feed = site.toml(&proxy.as_ref().map(Proxy::url).unwrap_or_default()),
            dead_feed = dead.toml(&dead.url),
            name = site.name,
            dead_name = dead.name,
        ));
        project.write("handler.sh", include_str!("handler.sh"));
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

    /// Starts a worker that runs until the feed is sealed and drained.
    pub fn start(&self) -> Process {
        self.project.spawn(&RUN)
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
        let peek = self.project.run(&["peek", &self.dead.name]).await.exited(0);
        peek.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn sorted(&self, file: &str) -> Vec<String> {
        let mut lines = self.project.lines(file);
        lines.sort();
        lines
    }
}
