//! Workers on one feed, each behind a proxy of its own, whose every exit is checked against the ledger.

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::ledger::Ledger;
use super::producer::Producer;
use super::{PATIENCE, POLL};
use crate::support::{Finished, Kind, Process, Project, Proxy, Signal, Site, unique, wrapped};

/// Under this, a file size limit fails a write as a full disk does, and spares the log.
const LIMITABLE: [&str; 4] = [
    "bash",
    "-c",
    r#"trap '' XFSZ; exec "$@" 2> >(cat >&2)"#,
    "bash",
];

/// For counts that are known not to lag: moto's, and those of a RabbitMQ that is not restarted.
const SHORT_WINDOW: &str = "end.window = '1s'\nend.interval = '250ms'";

/// The file to which all workers' scripts write, where order is checked.
const EFFECTS: &str = "effects";
/// A unit that fails is parked until its next try.
const ORDERED: &str = "
    order_by = 'key'
    retry = { attempts = 100, backoff = '2s', max_backoff = '2s' }
    park.after = '500ms'";

#[derive(Clone, Copy)]
pub enum Handler {
    /// A shell script that takes this many seconds over a batch.
    Script(f32),
    File,
}

pub struct Crew<'a> {
    workers: Vec<Option<Process>>,
    proxies: Vec<Proxy>,
    project: Project,
    ledger: Rc<RefCell<Ledger>>,
    /// The id of the job in hand.
    run: String,
    sealed: bool,
    /// The slot of a worker that has been told to stop.
    dismissed: Option<usize>,
    /// The table of a store, where order is checked.
    store: Option<String>,
    pub site: &'a Site,
    /// For the workers that start from now on, as is `handler`.
    pub keys: String,
    pub handler: Handler,
    /// How many workers have reported Completed, each of them truly.
    pub completions: usize,
}

impl<'a> Crew<'a> {
    /// Room for `size` workers, none of them started.
    pub fn new(site: &'a Site, size: usize) -> Self {
        let project = Project::empty();
        project.write("handler.sh", include_str!("handler.sh"));
        let mut ledger = Ledger::default();
        (0..size).for_each(|slot| ledger.add_output(project.path(&output(slot))));
        let proxies = if site.kind == Kind::Local { 0 } else { size };
        Self {
            workers: (0..size).map(|_| None).collect(),
            proxies: (0..proxies).map(|_| site.proxy()).collect(),
            project,
            ledger: Rc::new(RefCell::new(ledger)),
            run: unique("run"),
            sealed: false,
            dismissed: None,
            store: None,
            site,
            keys: site.feed().terms().lag.map_or("", |_| SHORT_WINDOW).into(),
            handler: Handler::Script(0.0),
            completions: 0,
        }
    }

    /// Sets the lease, on the feeds that have one.
    pub fn lease(&mut self, lease: &str) {
        if matches!(
            self.site.kind,
            Kind::Local | Kind::JetStream | Kind::CurrentJetStream | Kind::Sqs
        ) {
            self.keys += &format!("\nlease = '{lease}'");
        }
    }

    /// Has the workers keep each key in order, and park in this store. Each job's end checks the order.
    pub fn keep_order(&mut self, store: &str) {
        self.keys += ORDERED;
        self.store = Some(format!("[store]\n{store}\n"));
    }

    pub fn producer(&self) -> Producer {
        let ledger = Rc::clone(&self.ledger);
        Producer::new(self.site.creating_feed(), ledger, self.store.is_some())
    }

    pub fn ledger(&self) -> Ref<'_, Ledger> {
        self.ledger.borrow()
    }

    pub fn slots(&self) -> std::ops::Range<usize> {
        0..self.workers.len()
    }

    pub fn proxy(&self, slot: usize) -> &Proxy {
        &self.proxies[slot]
    }

    /// Whether no worker is still starting up.
    pub fn is_up(&self) -> bool {
        let is_up =
            |slot: usize| self.workers[slot].is_none() || self.logged(slot, "pipeline_started") > 0;
        self.slots().all(is_up)
    }

    /// Whether the job is sealed and all its units are handled.
    pub fn is_done(&self) -> bool {
        self.sealed && self.ledger().owed().is_empty()
    }

    pub fn start(&mut self, slot: usize) {
        let (site, output) = (self.site, output(slot));
        let effects = self.store.as_ref().map_or("", |_| EFFECTS);
        let handler = match self.handler {
            Handler::File => format!("kind = 'file', path = '{output}'"),
            Handler::Script(seconds) => format!(
                "kind = 'exec', format = 'lines', command = ['sh', 'handler.sh', '{output}', '{seconds}', '{effects}']"
            ),
        };
        let config = format!(
            "state_dir = '{state}'\n{store}{feed}
            [feeds.dead]
            kind = 'local'
            [pipelines.work]
            feed = '{name}'
            dead_letters = 'dead'
            batch = {{ size = 10, wait = '400ms' }}
            handler = {{ {handler} }}
            end.unreachable_after = '10m'
            {keys}",
            state = site.state.path().display(),
            store = self.store.as_deref().unwrap_or_default(),
            feed =
                (self.proxies.get(slot)).map_or_else(|| site.toml(""), |it| site.toml_behind(it)),
            name = site.name,
            keys = self.keys,
        );
        let file = format!("worker-{slot}.toml");
        self.project.write(&file, config);
        let arguments = ["run", "-c", &file, "--until", "sealed", "--run", &self.run];
        let mut command = wrapped(&LIMITABLE, &self.project.command(&arguments));
        self.workers[slot] = Some(Process::spawn(&mut command));
    }

    pub fn start_all(&mut self) {
        self.slots().for_each(|slot| self.start(slot));
    }

    /// Signals a worker, unless it has ended.
    pub fn signal(&self, slot: usize, signal: Signal) {
        if let Some(pid) = self.pid(slot) {
            rustix::process::kill_process(pid, signal).unwrap();
        }
    }

    pub fn kill(&mut self, slot: usize) {
        self.workers[slot] = None;
    }

    /// Stops a worker cleanly, before its job has a verdict.
    pub async fn stop(&mut self, slot: usize) {
        let worker = self.workers[slot].take().expect("a worker");
        worker.stop(Signal::TERM).await.exited(4);
        self.ledger.borrow_mut().read();
    }

    /// Stops a worker cleanly, unless it Completes first.
    pub async fn dismiss(&mut self, slot: usize) {
        // Any sooner, and the signal would kill it.
        self.until("the workers to start", Self::is_up).await;
        self.dismissed = Some(slot);
        self.signal(slot, Signal::TERM);
        self.until("a clean stop", |crew| crew.workers[slot].is_none())
            .await;
        self.dismissed = None;
    }

    /// Fails a worker's writes beyond this offset of any file.
    pub fn limit_files(&self, slot: usize, size: Option<u64>) {
        let limit = Rlimit {
            current: size,
            maximum: None,
        };
        if let Some(pid) = self.pid(slot) {
            prlimit(Some(pid), Resource::Fsize, limit).unwrap();
        }
    }

    pub fn output_size(&self, slot: usize) -> u64 {
        self.project.path(&output(slot)).metadata().unwrap().len()
    }

    /// Makes a worker's script keep its batch until the gate is opened.
    pub fn close_gate(&self, slot: usize) {
        self.project.write(&(output(slot) + ".gate"), "");
    }

    pub fn open_gate(&self, slot: usize) {
        std::fs::remove_file(self.project.path(&(output(slot) + ".gate"))).unwrap();
    }

    /// Whether a worker's script has a batch.
    pub fn is_busy(&self, slot: usize) -> bool {
        self.project.path(&(output(slot) + ".busy")).exists()
    }

    /// How often a running worker has logged this event.
    pub fn logged(&self, slot: usize, event: &str) -> usize {
        let log = self.workers[slot].as_ref().map(Process::stderr);
        let field = format!(r#""event":"{event}""#);
        log.unwrap_or_default().matches(&field).count()
    }

    /// The end of each running worker's log.
    pub fn last_words(&self) -> String {
        let running = self.workers.iter().enumerate();
        let words = running.filter_map(|(slot, worker)| {
            let log = last_lines(&worker.as_ref()?.stderr(), 3);
            Some(format!("worker {slot}:\n{log}\n"))
        });
        words.collect()
    }

    pub async fn seal(&mut self, producer: &Producer) {
        self.sealed = true;
        producer.set_marker(Some(&self.run)).await;
    }

    /// Waits for every worker to Complete, and readies the next job.
    pub async fn finish(&mut self) {
        let has_ended = |crew: &Self| crew.workers.iter().all(Option::is_none);
        self.until("every worker to complete", has_ended).await;
        assert!(self.is_done(), "lost: {:?}", self.ledger().owed());
        if let Some((unit, by)) = self.ledger().overtaken(&self.project.read(EFFECTS)) {
            panic!("unit {unit} was overtaken by unit {by} of its key");
        }
        (self.run, self.sealed) = (unique("run"), false);
    }

    /// Watches the workers until `condition` holds.
    pub async fn until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.inspect().await;
            if condition(self) {
                return;
            }
            assert!(
                Instant::now() < deadline,
                "{:?}: gave up waiting for {what}; not handled: {:?}",
                self.site.kind,
                self.ledger().owed()
            );
            tokio::time::sleep(POLL).await;
        }
    }

    /// Watches the workers for this long.
    pub async fn watch(&mut self, time: Duration) {
        let end = Instant::now() + time;
        self.until("time to pass", |_| Instant::now() >= end).await;
    }

    async fn inspect(&mut self) {
        for slot in self.slots() {
            if let Some(worker) = self.workers[slot].take_if(|worker| !worker.is_running()) {
                self.ledger.borrow_mut().read();
                let Finished { code, stderr, .. } = worker.wait().await;
                if code == Some(4) && self.dismissed == Some(slot) {
                    continue;
                }
                let log = last_lines(&stderr, 8);
                assert!(
                    code == Some(0),
                    "worker {slot} exited with {code:?}:\n{log}"
                );
                assert!(self.sealed, "Completed before the marker:\n{log}");
                let owed = self.ledger().owed().clone();
                assert!(owed.is_empty(), "Completed without {owed:?}:\n{log}");
                self.completions += 1;
            }
        }
        self.ledger.borrow_mut().read();
    }

    /// A worker is reaped only as it leaves its slot, so this names no other process.
    fn pid(&self, slot: usize) -> Option<Pid> {
        Pid::from_raw(self.workers[slot].as_ref()?.id().cast_signed())
    }
}

fn output(slot: usize) -> String {
    format!("handled-{slot}")
}

fn last_lines(log: &str, count: usize) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
